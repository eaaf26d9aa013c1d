#!/bin/sh
# Makes ./repo: a main branch with a commit that does not build and one that slows lookup.py,
# and a harmless branch, `docs`, that left main before the slowdown.
set -eu
cd "$(dirname "$0")"
mkdir repo
cp lookup.py repo
cd repo

commit() {
    echo "$1" >> NEWS
    git add NEWS lookup.py
    git -c user.name=example -c user.email=example@example.org -c commit.gpgsign=false \
        commit --quiet --message "$1"
}

git init --quiet --initial-branch=main
commit "Add the lookup"
git update-ref refs/tags/v1 HEAD
sed -i 's/^import sys/import sys,/' lookup.py
commit "Tidy the imports"
sed -i 's/^import sys,/import sys/' lookup.py
commit "Fix the imports"
git switch --quiet --create docs
commit "Explain the lookup"
git switch --quiet main
commit "Plan the next release"
sed -i 's|(low + high) // 2|low + (high - low) // 8|' lookup.py
commit "Favour small keys"
commit "Announce the release"
git --no-pager log --oneline --graph --all
