# What runs on a host: in each session's shell, and ahead of the launcher in each batch's script.
#
# Names start with swh_, apart from those of the launcher and of the environment.
#
# The work folder holds `inputs`, what the launcher's keeping.sh describes, and a folder for each
# batch:
#   lane.sh      these functions, as a program
#   job.sh       these functions and the launcher's script
#   made         as old as the folder, whose inputs have all been used since
#   boot         made by whoever starts the batch, with the id of the boot
#   NAME.pid     a process that works for the batch, and its job if it is a launcher
#   JOB.out      the job's stream. Whoever creates it decides whether the job runs
#   JOB.stop     the job is to stop; `stop` says so of all
#   events       lines of `JOB begun`, `JOB skipped` and `JOB STATUS`

# swh_enter FOLDER
swh_enter() {
    for swh_tool in cat head mkdir mv rm sleep tail touch wc; do
        command -v "$swh_tool" >/dev/null || { echo "it has no $swh_tool program" && return 1; }
    done
    (umask 077 && mkdir -p -- "$1/inputs") && CDPATH='' cd -- "$1" || return
    [ -w . ] || { echo "$1 is not writable; set work_dir" && return 1; }
    swh_read_boot
    sw_home=$(pwd -P)
}

swh_read_boot() {
    read -r swh_boot 2>/dev/null </proc/sys/kernel/random/boot_id ||
        swh_boot=$(sysctl -n kern.bootsessionuuid 2>/dev/null) || swh_boot=unknown
    # A run's checkouts are never synced, so a power cut may leave their files empty. Each boot has
    # its own, and so has each of several hosts that share a home folder.
    sw_boot=.${swh_boot%%-*}
}

# swh_identify PID: sets swh_birth to when it began, since ids are reused. False if it has ended.
swh_identify() {
    if [ -r /proc/self/stat ]; then
        read -r swh_birth 2>/dev/null <"/proc/$1/stat" || return 1
        # shellcheck disable=SC2086
        set -- ${swh_birth##*) }
        swh_birth=${20}
        [ "$1" != Z ]
    else
        swh_birth=$(LC_ALL=C TZ=UTC ps -o lstart= -p "$1" | tr -d ' ') && [ -n "$swh_birth" ]
    fi
}

# swh_sign NAME [JOB]
swh_sign() { swh_identify $$ && echo "$$ $swh_birth ${2-}" >"$1.pid"; }

# swh_lives FILE: sets swh_pid and swh_its_job.
swh_lives() {
    read -r swh_pid swh_born swh_its_job 2>/dev/null <"$1" &&
        swh_identify "$swh_pid" && [ "$swh_birth" = "$swh_born" ]
}

# swh_look BATCH: sets swh_state to absent, rebooted, alive or dead.
swh_look() {
    swh_state=absent
    read -r swh_then 2>/dev/null <"$1/boot" || [ -e "$1/boot" ] || return 0
    swh_state=rebooted
    [ "${swh_then:-$swh_boot}" = "$swh_boot" ] || return 0
    swh_state=alive
    for swh_file in "$1"/*.pid; do
        ! swh_lives "$swh_file" || return 0
    done
    swh_state=dead
}

# swh_make BATCH
swh_make() { [ -d "$1" ] || { mkdir -m 700 "$1" && true >"$1/made"; }; }

# swh_create FILE: true for one caller only.
swh_create() {
    set -C
    true 2>/dev/null >"$1"
    set -- $?
    set +C
    return "$1"
}

# swh_start WIDTH JOBS: in the batch's folder, once.
swh_start() {
    swh_sign "start$$" || return
    swh_create boot || { [ -e boot ] && return; } || return
    swh_read_boot
    echo "$swh_boot" >boot || return
    swh_setsid='' swh_lane=0
    ! command -v setsid >/dev/null || swh_setsid=setsid
    while [ "$swh_lane" -lt "$1" ]; do
        # What `&` starts ignores INT and QUIT for good, and items must not. So a lane starts in
        # the foreground, and lets this shell go on by killing the subshell between them.
        { ($swh_setsid sh lane.sh swh_run_lane "$swh_lane" "$2" && :) >/dev/null; } 2>/dev/null
        swh_lane=$((swh_lane + 1))
    done
}

# swh_run_lane LANE JOBS: runs, in turn, the jobs that no other lane has taken.
swh_run_lane() {
    swh_sign "lane$1"
    kill -KILL "$PPID"
    swh_next=0
    while [ "$swh_next" -lt "$2" ] && [ ! -e stop ]; do
        if swh_create "$swh_next.out"; then
            echo "$swh_next begun" >>events
            sh job.sh "$swh_next" "$1" >>"$swh_next.out" 2>&1
            echo "$swh_next $?" >>events
        fi
        swh_next=$((swh_next + 1))
    done
}

# swh_announce JOB LANE: in the launcher's process. It signs before it looks, and swh_stop does
# the two the other way round, so one of them sees the other.
swh_announce() {
    swh_sign "launcher$2" "$1"
    swh_read_boot
    sw_may_linger=1
    [ ! -e "$1.stop" ] && [ ! -e stop ] || exit 143
}

# swh_report BATCH: the state comes first, so that the events of a dead batch are all there.
swh_report() {
    swh_look "$1"
    echo "$swh_state"
    cat "$1/events" 2>/dev/null || :
}

# swh_read FILE OFFSET
swh_read() { [ ! -s "$1" ] || tail -c "+$(($2 + 1))" "$1" 2>/dev/null; }

# swh_stop BATCH JOB...
swh_stop() {
    swh_batch=$1
    shift
    # A start may still be on its way, from a session that was cut off.
    swh_make "$swh_batch" || return
    for swh_job; do
        true >"$swh_batch/$swh_job.stop"
        ! swh_create "$swh_batch/$swh_job.out" || echo "$swh_job skipped" >>"$swh_batch/events"
    done
    swh_signal TERM "$swh_batch" " $* "
}

# swh_signal SIGNAL BATCH [JOBS]
swh_signal() {
    swh_look "$2"
    [ "$swh_state" = alive ] || return 0
    for swh_file in "$2"/launcher*.pid; do
        swh_lives "$swh_file" || continue
        case ${3- $swh_its_job } in *" $swh_its_job "*) kill "-$1" "$swh_pid" 2>/dev/null ;; esac
    done
    return 0
}

# swh_remove BATCH PATTERN
swh_remove() {
    [ -d "$1" ] || return 0
    true >"$1/stop"
    swh_signal TERM "$1"
    swh_turn=0
    while swh_look "$1" && [ "$swh_state" = alive ] && [ $((swh_turn += 1)) -le 40 ]; do
        if [ "$swh_turn" -le 10 ]; then sleep 0.02 2>/dev/null || sleep 1; else sleep 1; fi
    done
    # The launcher's ticker then kills the item.
    swh_signal KILL "$1"
    # shellcheck disable=SC2086
    rm -rf "${TMPDIR:-/tmp}"/$2 2>/dev/null
    rm -rf "$1" || [ ! -e "$1/job.sh" ]
}

# swh_sizes NAME...: of those inputs that are here, which then count as used.
swh_sizes() { (cd inputs && touch -c "$@" && { wc -c "$@" 2>/dev/null || :; }); }

# swh_cut BUNDLE OFFSET SIZE NAME
swh_cut() {
    tail -c "+$(($2 + 1))" "$1" 2>/dev/null | head -c "$3" >"$1.part"
    [ "$(($(wc -c <"$1.part")))" = "$3" ] && mv -f "$1.part" "inputs/$4"
}

swh_prune() { find inputs -type f -mtime +"$1" -exec rm -f {} + 2>/dev/null || :; }
