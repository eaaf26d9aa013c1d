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
sed -i 's/BUCKETS = 16384/BUCKETS = 2048/' repo/words.c
commit "Use less memory" "Thank the testers" "Update the changelog" "Add a badge" "Release 1.1"
say "Eight more arrive, and the nightly run measures only the last."
show sweepd run words.toml

say "It looks slow, so sweepd compares it with the last good build, bisects, and profiles."
# Each of those is a run of its own, which starts a moment after the one before it ends.
last_run() { sweepd list --limit 1 | awk 'NR == 2 { print $1 }'; }
seen=''
until [ "$seen" = "$(last_run)" ]; do
    seen=$(last_run)
    sweepd wait "$seen" >/dev/null || true
    sleep 2
done
show sweepd list --limit 3
show sweepd changes words
sweepd changes words --json | grep -q "\"culprit\": \"$(git -C repo rev-parse ':/Use less memory')"
