# One step of a task: running it, watching it, and ending all that it started.

# sw_step NAME PART STRETCH COMMAND...; its time limits are multiplied by STRETCH.
sw_step() {
    sw_begin_step "$@"
    sw_end_step
}

sw_begin_step() {
    sw_name=$1 sw_part=$2 sw_stretch=$3 sw_base=$sw_dir/$1
    shift 3
    sw_count_oom_kills
    sw_kills_before=$sw_oom_kills sw_offset=0 sw_cause=''
    : >"$sw_base.log"
    sw_spawn "$@" 2>/dev/null
    sw_clock
    sw_since=$sw_now
}

sw_end_step() {
    sw_watch
    sw_read_result
    sw_count_oom_kills
    if [ "$sw_oom_kills" != "$sw_kills_before" ]; then
        sw_cause=oom
    elif [ "$sw_code" != 0 ] && [ -z "$sw_cause" ]; then
        # A machine that shuts down signals the item and the launcher at once.
        sw_cause=${sw_stopping:+stopped}
        sw_cause=${sw_cause:-exit}
    fi
    [ -z "$sw_cause" ] || sw_fail "$sw_cause" "$sw_name" "$sw_code"
    if [ "$sw_name" = before ]; then
        sw_await_capture
        sw_pump log "$sw_base.log" ''
        sw_server=${sw_pid:-0} sw_server_offset=$sw_offset
    else
        sw_close_step "$sw_name" "$sw_part" "${sw_pid:-0}" "$sw_offset"
    fi
}

# What `&` starts ignores INT and QUIT for good in dash and busybox, and an item must not. So the
# step starts in the foreground, and lets the launcher go on by killing the subshell between them.
sw_spawn() {
    (
        sw_own_pid
        sw_run_and_time "$@" | { kill -KILL "$sw_self" && sw_capture; } >/dev/null
        :
    )
}

# A shell's one thread has the shell's id. Reading `stat` would take a system call for each byte.
sw_own_pid() {
    set -- /proc/self/task/*
    sw_self=${1##*/}
    [ $# = 1 ] && [ -e "$1" ] || sw_self=$(exec sh -c 'echo "$PPID"')
}

sw_run_and_time() {
    trap : TERM INT HUP
    (
        exec 2>&1 3>&- </dev/null
        case $sw_name in before | after) ;; *) [ -z "$sw_discards" ] || exec >/dev/null ;; esac
        sw_own_pid
        sw_timestamp
        echo "$sw_self $sw_stamp" >"$sw_base.pid"
        sw_exec "$@"
    )
    sw_code=$?
    sw_timestamp
    { echo "$sw_code $sw_stamp" && times; } >"$sw_base.result"
    : >"$sw_base.exited"
    echo >&3
}

sw_enter() { exec $sw_setsid "$@"; }

# The item writes to a pipe, because `>/dev/stderr` would empty a file.
sw_capture() {
    trap '' TERM INT HUP XFSZ
    if ! (
        ulimit -f "$sw_log_blocks"
        [ "$sw_name" != before ] || { sw_own_pid && echo "$sw_self" >"$sw_base.cat"; }
        exec cat >>"$sw_base.log"
    ); then
        : >"$sw_base.log.cut"
        # What is thrown away still counts against idle_timeout.
        while [ "$sw_idle_timeout" != 0 ] && [ "$(dd bs=65536 count=1 | wc -c)" -gt 0 ]; do
            : >"$sw_base.active"
        done
        cat
    fi
    : >"$sw_base.closed"
    echo >&3
}

# A server may hold the pipe of `before` open, so its end cannot be awaited. But `cat` sleeps only
# when it has copied all there is.
sw_await_capture() {
    sw_clock
    sw_deadline=$((sw_now + 500))
    until [ -e "$sw_base.closed" ] || [ "$sw_now" -ge "$sw_deadline" ]; do
        if read -r sw_rest <"$sw_base.cat"; then
            read -r sw_rest <"/proc/$sw_rest/stat" || return 0
            case ${sw_rest##*) } in S*) return 0 ;; esac
        fi
        sleep 0.01 || sleep 1
        sw_clock
    done
} 2>/dev/null

sw_watch() {
    sw_clock
    sw_heard=$sw_now sw_pumped=$sw_now sw_known_size=0
    # `closed` with no `exited` means that the timing subshell was killed.
    until [ -e "$sw_base.exited" ] || [ -e "$sw_base.closed" ]; do
        sw_clock
        sw_find_cause
        if [ -n "$sw_cause" ] && read -r sw_pid sw_rest 2>/dev/null <"$sw_base.pid"; then
            sw_end_family "$sw_name" "$sw_pid" "$sw_pid"
        elif [ $((sw_now - sw_pumped)) -ge 50 ]; then
            sw_pumped=$sw_now
            sw_pump "$sw_part" "$sw_base.log" ''
        fi
        read -r sw_rest <&3
    done
}

sw_find_cause() {
    [ -z "$sw_cause" ] || return 0
    if [ "$sw_idle_timeout" != 0 ] && [ $((sw_now - sw_heard)) -ge 10 ]; then
        sw_measure "$sw_base.log"
        if [ "$sw_size" != "$sw_known_size" ] || rm "$sw_base.active" 2>/dev/null; then
            sw_heard=$sw_now sw_known_size=$sw_size
            # A backend that watches for silence must hear of a log that is no longer sent.
            [ "$sw_room" -gt 0 ] || echo
        elif [ $((sw_now - sw_heard - sw_grain)) -ge $((sw_idle_timeout * sw_stretch)) ]; then
            sw_cause=idle
        fi
    fi
    if [ "$sw_timeout" != 0 ] &&
        [ $((sw_now - sw_since - sw_grain)) -ge $((sw_timeout * sw_stretch)) ]; then
        sw_cause=timeout
    elif [ -n "$sw_stopping" ] && [ "$sw_name" != after ]; then
        sw_cause=stopped
    fi
}

sw_read_result() {
    sw_pid='' sw_began='' sw_code='' sw_ended='' sw_user='' sw_system=''
    {
        read -r sw_pid sw_began <"$sw_base.pid"
        { read -r sw_code sw_ended && read -r sw_rest && read -r sw_user sw_system; } \
            <"$sw_base.result"
    } 2>/dev/null
    sw_cpu=$sw_user/$sw_system
    [ -n "$sw_code" ] || sw_cause=${sw_cause:-vanished}
}

# sw_close_step NAME PART PID OFFSET
sw_close_step() {
    sw_closing=$2 sw_offset=$4
    sw_end_family "$1" "$3"
    sw_closing=''
    : >"$sw_dir/$1.pid"
    # A process that got away unmarked can hold the pipe open for ever.
    sw_clock
    sw_deadline=$((sw_now + 500))
    until [ -e "$sw_dir/$1.closed" ] || [ "$sw_now" -ge "$sw_deadline" ]; do
        read -r sw_rest <&3
        sw_clock
    done
    [ -e "$sw_dir/$1.closed" ] || sw_cut=held
    sw_flush "$2" "$sw_dir/$1.log" "$sw_offset"
}

# sw_end_family NAME GROUP [PID]: TERM, and KILL after the grace.
sw_end_family() {
    [ "$2" != 0 ] && sw_signal TERM "$@" || return 0
    sw_clock
    sw_deadline=$((sw_now + sw_grace + sw_grain))
    while sw_signal 0 "$@"; do
        sw_clock
        if [ "$sw_now" -ge "$sw_deadline" ]; then
            sw_signal KILL "$@" && sw_signal KILL "$@"
            return 0
        fi
        # A service's last line says that it has died, which must not wait for its children.
        [ -z "${sw_closing-}" ] || sw_pump "$sw_closing" "$sw_dir/$1.log" ''
        sleep 0.05 2>/dev/null || sleep 1
    done
}

# sw_signal SIGNAL NAME GROUP [PID]: false if nobody was there. Nobody gets a signal twice.
sw_signal() {
    sw_nobody=1
    if kill "-$1" "-$3" || { [ -n "${4-}" ] && kill "-$1" "$4"; }; then
        sw_nobody=0
    fi
    sw_find_marked "$2" "$3"
    for sw_file in $sw_marked; do
        sw_stray=${sw_file#/proc/} sw_stray=${sw_stray%/environ}
        read -r sw_rest <"/proc/$sw_stray/stat" || continue
        case ${sw_rest##*) } in ?" "*" $3 $3 "*) continue ;; esac
        [ "$sw_stray" != "${4-}" ] && kill "-$1" "$sw_stray" && sw_nobody=0
    done
    return "$sw_nobody"
} 2>/dev/null

# A daemon leaves the step's process group, but keeps the step's mark in its environment.
sw_find_marked() {
    sw_mark=SWEEPD_STEP=$sw_dir/$1/ sw_next=$2 sw_newest=0 sw_marked=''
    read -r sw_rest sw_rest sw_rest sw_rest sw_newest </proc/loadavg || return 0
    if [ "$sw_newest" -ge "$2" ] && [ "$sw_newest" -le $(($2 + 200)) ]; then
        # Few processes have started since the step did, and most often none of them is left.
        set --
        while [ "$sw_next" -lt "$sw_newest" ]; do
            sw_next=$((sw_next + 1))
            # Only the launcher's own helpers hold its pipe, and a zombie has no `exe`.
            [ "/proc/$sw_next/fd/3" -ef "$sw_root/wake" ] || [ ! -e "/proc/$sw_next/exe" ] ||
                set -- "$@" "/proc/$sw_next/environ"
        done
    else
        set -- /proc/[0-9]*/environ
    fi
    # shellcheck disable=SC2086
    [ $# = 0 ] || sw_marked=$(grep $sw_grep_nul -lsF "$sw_mark" "$@")
}
