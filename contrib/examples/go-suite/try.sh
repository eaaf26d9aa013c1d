#!/bin/sh
# Makes a repository of this project in ./words, slows one function down, and compares that with
# main. It needs git and Go. The exit status is 3: something got slower.
set -eu
cd "$(dirname "$0")"
rm -rf words
git init --quiet --initial-branch=main words
cp go.mod words.go words_test.go words
cd words
git add .
git -c user.name=example -c user.email=example@example.org -c commit.gpgsign=false \
    commit --quiet --message "Count words"

sed -i 's/len(word) > len(longest)/len([]rune(word)) > len([]rune(longest))/' words.go
sweepd compare main
