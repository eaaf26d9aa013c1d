#!/bin/sh
# Makes a repository with one slow commit, here or in the folder $1, and has sweepd find it.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
for program in git cc; do
    command -v "$program" >/dev/null || { echo "This example needs $program." >&2 && exit 1; }
done
cd "${1:-.}"
rm -rf repo
git init --quiet --initial-branch=main repo
cp "$here/words.c" repo

if perf stat true 2>/dev/null; then profiler=perf; else profiler=callgrind; fi
echo "profiler = \"$profiler\"" | cat - "$here/bench.toml" >words.toml

commit() {
    for subject; do
        echo "$subject" >>repo/NEWS
        git -C repo add .
        git -C repo -c user.name=example -c user.email=example@example.org \
            -c commit.gpgsign=false commit --quiet --message "$subject"
    done
}
say() { printf '\n== %s\n' "$*"; }
show() { echo "\$ $*" && "$@"; }

commit "Count words" "Add a licence" "Describe the output" "Add a changelog" "Release 1.0"
say "Five commits of a C program give a history."
show sweepd run words.toml --builds ..main 2>progress.log

commit "Plan 1.1" "Fix a typo" "Reword the usage"
# Several times slower, since on a busy machine noise alone can double a build's time.
sed -i 's/BUCKETS = 16384/BUCKETS = 512/' repo/words.c
commit "Use less memory" "Thank the testers" "Update the changelog" "Add a badge" "Release 1.1"
say "Eight more arrive, and the nightly run measures only the last."
show sweepd run words.toml

say "It looks slow, so sweepd compares it with the last good build, bisects, and profiles."
slow=$(git -C repo rev-parse ':/Use less memory')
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
