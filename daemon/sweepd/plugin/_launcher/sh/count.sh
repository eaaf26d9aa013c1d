# A script of its own: COUNTER FOLDER COMMAND... counts the instructions of a process tree, and
# writes "COUNTER TOTAL" to FOLDER/total. COUNTER may be `any`. With no more arguments, it prints
# the one that would be used, or fails.

sw_counter=$1
if [ "$sw_counter" = any ]; then
    if perf stat -x ';' -e instructions:u -- true 2>&1 | grep -q '^[1-9][0-9]*;'; then
        sw_counter=hardware
    elif command -v valgrind >/dev/null; then
        sw_counter=valgrind
    else
        exit 1
    fi
fi
[ $# != 1 ] || { echo "$sw_counter" && exit 0; }
sw_folder=$2 sw_total=0
shift 2
mkdir "$sw_folder" || exit 125
# Python's work depends on the order of its sets.
export PYTHONHASHSEED="${PYTHONHASHSEED-0}"

sw_give_up() {
    echo "sweepd: $1" >&2
    exit 125
}

if [ "$sw_counter" = hardware ]; then
    # perf exits with 0 if a signal ends the command, and at times if it fails at once.
    # shellcheck disable=SC2016
    perf stat -x ';' --no-scale -e instructions:u -o "$sw_folder/stat" -- \
        sh -c '(exec "$@"); echo $? >"$0"' "$sw_folder/status" "$@" || exit
    read -r sw_status <"$sw_folder/status" || sw_give_up "perf did not run the command to its end"
    [ "$sw_status" = 0 ] || exit "$sw_status"
    # Each kind of core has a line, with its share of the time in percent, to two decimals. They
    # are added up in hundredths. The leading 1 keeps 08 from being read as octal.
    sw_covered=0
    while IFS=';' read -r sw_count sw_rest sw_rest sw_rest sw_share sw_rest; do
        case $sw_count in '' | *[!0-9]*) continue ;; esac
        sw_total=$((sw_total + sw_count))
        sw_covered=$((sw_covered + ${sw_share%%[.,]*} * 100 + 1${sw_share##*[.,]} - 100))
    done <"$sw_folder/stat"
    [ "$sw_covered" -ge 9900 ] || sw_give_up "another program had the counters part of the time"
else
    # A forked child repeats its parent's count, and an exec loses it, unless it is written out
    # first. Callgrind can do that, and the faster cachegrind cannot.
    sw_pattern='' sw_rest=$sw_folder/%
    while [ -n "$sw_rest" ]; do
        sw_pattern=$sw_pattern${sw_rest%%\%*}%% sw_rest=${sw_rest#*\%}
    done
    valgrind --quiet --tool=callgrind --trace-children=yes --vgdb=no --dump-before=fork \
        --dump-before=_Fork --dump-before=vfork '--dump-before=posix_spawn*' --dump-before=execve \
        --callgrind-out-file="${sw_pattern%\%\%}%p" -- "$@" || exit
    for sw_count in $(grep -rh '^totals: ' "$sw_folder"); do
        [ "$sw_count" = totals: ] || sw_total=$((sw_total + sw_count))
    done
fi
[ "$sw_total" != 0 ] || sw_give_up "$sw_counter counted no instructions; is the disk full?"
echo "$sw_counter $sw_total" >"$sw_folder/total"
