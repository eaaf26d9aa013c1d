# A job: its work folder, its clocks, and its tasks in turn.
#
# Every name starts with sw_, because assigning to a variable that the image exports would change
# what items see. Only this process writes frames. Helpers leave their news in files, and wake it
# with a newline on descriptor 3.

sw_begin_job() {
    sw_start=$PWD sw_stopping='' sw_ends='' sw_server='' sw_position=-1 sw_extras=''
    sw_spent='' sw_originals=''
    trap 'sw_stopping=1' TERM INT HUP
    sw_require base64 cat env grep head md5sum mkdir mkfifo mv rm sleep tail wc
    for sw_root in "${TMPDIR:-/tmp}" /tmp /dev/shm "$sw_start" ''; do
        [ -n "$sw_root" ] || sw_fatal "no folder is writable; mount one at /tmp"
        case $sw_root in /*) ;; *) continue ;; esac
        sw_root=$sw_root/sweepd-$sw_tag-$sw_job-$$
        # A restarted container can find its own leavings, under the same process id.
        [ ! -e "$sw_root" ] || sw_remove "$sw_root"
        mkdir -m 700 "$sw_root" 2>/dev/null && break
    done
    mkfifo "$sw_root/wake" || sw_fatal "cannot make a named pipe in $sw_root"
    exec 3<>"$sw_root/wake"
    trap 'sw_stopping=1; echo >&3' TERM INT HUP
    sw_probe_tools
    sw_probe_machine
    sw_copy_stream
    sw_start_ticker
    sw_write_scripts
}

sw_end_job() {
    # A log that has lost its start still tells how every task ended.
    printf '%s' "$sw_ends"
    [ -n "$sw_stopping" ] || sw_frame "-1 complete"
    sw_keep_stream
    # bash would announce the ticker's death.
    exec 2>/dev/null
    kill -KILL "$sw_ticker" "-$sw_ticker"
    cd / && sw_remove "$sw_root"
    [ -z "$sw_stopping" ] || exit 143
    exit 0
}

sw_require() {
    for sw_tool; do
        sw_has "$sw_tool" || sw_fatal "the image has no $sw_tool program; add it, or busybox"
    done
}

sw_has() { command -v "$1" >/dev/null 2>&1; }

sw_fatal() {
    sw_frame "-1 fatal $1"
    sw_keep_stream
    exit 125
}

sw_remove() {
    rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1" && rm -rf "$1"; } 2>/dev/null
}

sw_probe_tools() {
    sw_setsid='' sw_wrap='' sw_fine_date='' sw_oom_file='' sw_grep_nul=''
    if sw_has setsid; then
        sw_setsid=setsid
    elif [ ! -r /proc/loadavg ]; then
        # As on macOS. Only a process group can then find a step's children, and sh makes none.
        sw_has perl || sw_fatal "with no /proc, the host needs setsid or perl to end an item"
        sw_setsid='env PERL_BADLANG=0 perl -e setpgrp;exec(@ARGV);exit(127)'
    fi
    # By a clock of whole seconds, a limit would seem to have passed up to a second early.
    sw_grain=0
    [ -r /proc/uptime ] || sw_grain=100
    # Long lines make for less overhead in a backend's log.
    base64 -w 2048 </dev/null >/dev/null 2>&1 && sw_wrap='-w 2048'
    # A grep without -z ends a line at NUL by itself, and some that have it see no further.
    grep -z x </dev/null 2>/dev/null
    [ $? != 1 ] || sw_grep_nul=-z
    if [ -z "${EPOCHREALTIME-}" ]; then
        case $(date +%N 2>/dev/null) in '' | *[!0-9]*) ;; *) sw_fine_date=1 ;; esac
    fi
    if sw_has bash; then
        sw_shell='bash -euo pipefail'
    elif sh -o pipefail -c : 2>/dev/null; then
        sw_shell='sh -eu -o pipefail'
    else
        sw_shell='sh -eu'
    fi
    for sw_file in $sw_oom_files; do
        [ ! -r "$sw_file" ] || sw_oom_file=$sw_file
    done
}

# sw_machine: CORES,KERNEL,WORD,WORD... as one word of a frame. The words name the CPU.
sw_probe_machine() {
    sw_kernel='' sw_machine=''
    { read -r sw_kernel </proc/sys/kernel/osrelease; } 2>/dev/null
    set -f
    for sw_key in 'model name' 'CPU implementer' 'CPU part'; do
        sw_value=$(grep "^$sw_key" /proc/cpuinfo 2>/dev/null | head -n 1)
        for sw_word in ${sw_value#*:}; do sw_machine=$sw_machine,$sw_word; done
    done
    set +f
    sw_value=$(grep -c ^processor /proc/cpuinfo 2>/dev/null)
    sw_machine=${sw_value:-0},$sw_kernel$sw_machine
    case $sw_machine in *'|'*) sw_machine='' ;; esac
}

# The ticker also clears up after a launcher that was killed outright, where no container does.
sw_start_ticker() {
    # shellcheck disable=SC2016
    $sw_setsid sh -c '
        trap "" TERM INT HUP
        while kill -0 "$1"; do
            sleep "$3" || sleep 1
            echo >&3
        done
        for file in "$2"/*/*.pid; do
            read -r pid rest <"$file" && kill -KILL "-$pid"
        done
        # The helpers of a step write their last files when it dies.
        sleep 1
        rm -rf "$2"' sweepd-ticker "$$" "$sw_root" "$sw_tick" >/dev/null 2>&1 </dev/null &
    sw_ticker=$!
}

# sw_now: hundredths of a second, from a clock that is never set if there is one.
sw_clock() {
    if [ -r /proc/uptime ] && read -r sw_now sw_rest </proc/uptime; then
        sw_now=$((${sw_now%.*} * 100 + 1${sw_now#*.} - 100))
    else
        sw_now=$(($(date +%s) * 100))
    fi
}

# sw_stamp: the finest wall clock and the steady one, either of which may be empty.
sw_timestamp() {
    sw_stamp=${EPOCHREALTIME-} sw_uptime=''
    [ -z "$sw_fine_date" ] || sw_stamp=$(date +%s.%N)
    [ ! -r /proc/uptime ] || read -r sw_uptime sw_rest </proc/uptime
    [ -n "$sw_stamp$sw_uptime" ] || sw_stamp=$(date +%s)
    sw_stamp=$sw_stamp/$sw_uptime
}

sw_count_oom_kills() {
    sw_oom_kills=0
    [ -n "$sw_oom_file" ] || return 0
    while read -r sw_key sw_value; do
        [ "$sw_key" != oom_kill ] || sw_oom_kills=$sw_value
    done <"$sw_oom_file"
}

# sw_make_folders POSITION...: one mkdir and one rm serve many quick tasks.
sw_make_folders() {
    # shellcheck disable=SC2086
    [ -z "$sw_spent" ] || (cd "$sw_root" && exec rm -rf $sw_spent)
    sw_spent='' sw_value=''
    for sw_key; do sw_value="$sw_value $sw_key/work $sw_key/out $sw_key/tmp"; done
    # shellcheck disable=SC2086
    (cd "$sw_root" && exec mkdir -p $sw_value)
}

# sw_task POSITION COMMAND...; the caller has defined sw_stage, sw_exec and sw_send.
sw_task() {
    [ -z "$sw_stopping" ] || return 0
    sw_begin_task "$@"
    shift
    if sw_may_go_on; then
        sw_step command measured 1 "$@"
        sw_note_command
    fi
    sw_end_task
}

# All that comes before the measured execution. sw_extras lists other executions, as NAME:STRETCH.
sw_begin_task() {
    sw_position=$1 sw_dir=$sw_root/$1
    shift
    sw_fault='' sw_facts='' sw_server='' sw_cut=0 sw_room=$sw_log_limit sw_originals=''
    sw_log_frames=0 sw_json_frames=0 sw_tar_frames=0 sw_is_staged='' sw_needs_after=''
    sw_frame "$sw_position start"
    if ! { { [ -d "$sw_dir/tmp" ] || sw_make_folders "$sw_position"; } && cd "$sw_dir/work" &&
        sw_stage >"$sw_dir/stage.log" 2>&1 </dev/null; }; then
        sw_fail stage stage
        sw_flush log "$sw_dir/stage.log" 0
        return 0
    fi
    sw_is_staged=1
    for sw_extra in $sw_extras; do
        sw_open "$@"
        ! sw_may_go_on || "sw_run_${sw_extra%:*}" "${sw_extra#*:}" "$@"
        sw_close
        sw_may_go_on || return 0
        for sw_file in "$sw_dir/out" "$sw_dir/tmp"; do
            sw_remove "$sw_file" && mkdir "$sw_file"
        done
        rm -f "$sw_dir"/before.* "$sw_dir"/warmup*.* "$sw_dir"/after.*
    done
    sw_open "$@"
}

sw_open() {
    sw_needs_after=1 sw_round=0
    # shellcheck disable=SC2086
    [ ! -f "$sw_root/before" ] || sw_step before log 1 $sw_shell "$sw_root/before"
    while [ "$sw_round" -lt "$sw_warmup" ] && sw_may_go_on; do
        sw_round=$((sw_round + 1))
        sw_step "warmup$sw_round" log 1 "$@"
        sw_remove "$sw_dir/out" && mkdir "$sw_dir/out"
    done
}

sw_close() {
    [ -n "$sw_needs_after" ] || return 0
    # shellcheck disable=SC2086
    [ ! -f "$sw_root/after" ] || sw_step after after 1 $sw_shell "$sw_root/after"
    [ -z "$sw_server" ] || sw_close_step before log "$sw_server" "$sw_server_offset"
    sw_needs_after='' sw_server=''
}

sw_note_command() {
    sw_facts="$sw_facts code=$sw_code began=$sw_began ended=$sw_ended cpu=$sw_cpu"
}

sw_end_task() {
    sw_close
    [ -z "$sw_originals" ] || sw_check_originals
    sw_report_task
    cd "$sw_root" || return
    # A folder that takes no room can wait.
    set -- "$sw_dir"/*/* "$sw_dir"/*/.[!.]* "$sw_dir"/*/..?* "$sw_dir"/*.tar
    for sw_file; do
        [ ! -e "$sw_file" ] || break
        sw_file=''
    done
    if [ -z "$sw_file" ] && [ "$sw_log_frames" -le 1 ] && [ "$sw_cut" = 0 ]; then
        sw_spent="$sw_spent $sw_position"
    else
        sw_remove "$sw_dir"
    fi
}

sw_report_task() {
    [ -z "$sw_is_staged" ] || sw_hand_back_outputs
    sw_frame "$sw_position end $sw_fault $sw_facts cut=$sw_cut log=$sw_log_frames \
json=$sw_json_frames tar=$sw_tar_frames machine=$sw_machine"
    sw_ends="$sw_ends$sw_line
"
}

sw_may_go_on() {
    [ -z "$sw_stopping" ] || sw_fail stopped command
    [ -z "$sw_fault" ]
}

# sw_fail FAULT STEP [STATUS]: the first fault is the one that counts.
sw_fail() { sw_fault=${sw_fault:-fault=$1 step=$2 status=${3-}}; }
