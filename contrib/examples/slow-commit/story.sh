#!/bin/sh
# Makes a repository with one slow commit, here or in the folder $1, and has sweepd find it.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
for program in git pytest py-spy; do
    command -v "$program" >/dev/null || { echo "This example needs $program." >&2 && exit 1; }
done
cd "${1:-.}"
rm -rf words
git init --quiet --initial-branch=main words
cp "$here"/../pytest-suite/*.py words
cp "$here/bench.toml" words/sweepd.toml
cd words

commit() {
    for subject; do
        echo "$subject" >>NEWS
        git add .
        git -c user.name=example -c user.email=example@example.org \
            -c commit.gpgsign=false commit --quiet --message "$subject"
    done
}
say() { printf '\n== %s\n' "$*"; }
show() { echo "\$ $*" && "$@"; }

commit "Count words" "Add a licence" "Describe the output" "Add a changelog" "Release 1.0"
say "Five commits of a project with four pytest benchmarks give a history."
show sweepd run --builds ..main 2>../progress.log

commit "Plan 1.1" "Fix a typo" "Reword the usage"
# This makes one benchmark about a fifth slower.
sed -i '/^def count_stems/,/return/ s/text.split()/strip_marks(&)/' words.py
cat >>words.py <<'PYTHON'


def strip_marks(words):
    stripped = []
    for word in words:
        stripped.append(word.strip(".,;:!?"))
    return stripped
PYTHON
commit "Ignore punctuation" "Thank the testers" "Update the changelog" "Add a badge" "Release 1.1"
say "Eight more arrive, and the nightly run measures only the last."
show sweepd run

say "It looks slow, so sweepd compares it with the last good build, bisects, and profiles."
slow=$(git rev-parse ':/Ignore punctuation')
is_found() { sweepd changes words --json | grep -q "\"culprit\": \"$slow"; }
# Each of those is a run that the daemon starts by itself, after any check of an earlier build.
idle=0
until is_found || [ "$idle" = 10 ]; do
    run=$(sweepd list --sweep words | awk '/ (queued|initializing|running) / { print $1 }' | tail -n 1)
    if [ -n "$run" ]; then
        sweepd wait "$run" >/dev/null || true
        idle=0
    else
        sleep 1
        idle=$((idle + 1))
    fi
done
show sweepd list --limit 3
show sweepd changes words
is_found
