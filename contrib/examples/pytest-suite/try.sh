#!/bin/sh
# Makes a repository of this project in ./words, slows one function down, and compares that with
# main. It needs git, and a python3 that has pytest-benchmark. It exits with 3, for slower.
set -eu
cd "$(dirname "$0")"
rm -rf words
git init --quiet --initial-branch=main words
cp words.py test_words.py words
cd words
git add .
git -c user.name=example -c user.email=example@example.org -c commit.gpgsign=false \
    commit --quiet --message "Count words"

sed -i 's/max(text.split(), key=len)/sorted(text.split(), key=lambda word: -len(word))[0]/' words.py
sweepd compare main
