# A duet: the commands of a job's tasks run at once on one core, and all else runs in turn.
#
# One process looks after both sides, so that frames never mix. It keeps each side's variables
# aside while it sees to the other.

sw_side_variables='sw_position sw_dir sw_fault sw_facts sw_server sw_server_offset sw_cut sw_room
sw_log_frames sw_json_frames sw_tar_frames sw_needs_after sw_started sw_name sw_part sw_base
sw_is_staged sw_kills_before sw_offset sw_cause sw_since sw_stretch sw_exports sw_originals'

# sw_duet POSITION...; the caller has defined sw_side_POSITION, which runs a function on a command.
sw_duet() {
    [ -z "$sw_stopping" ] || return 0
    sw_reserve_core
    for sw_phase in sw_ready_side sw_start_side sw_await_side sw_end_task; do
        for sw_side; do
            if [ "$sw_phase" = sw_ready_side ]; then
                "sw_side_$sw_side" sw_ready_side "$sw_side"
            else
                sw_restore_side
                "sw_side_$sw_side" "$sw_phase"
            fi
            sw_save_side
        done
    done
}

sw_ready_side() {
    sw_started=''
    sw_begin_task "$@"
    # Staging may export variables that are this side's own.
    sw_exports=$([ -z "${BASH_VERSION-}" ] || set -o posix && export -p)
}

sw_run_solo() {
    sw_step solo log "$@"
    sw_facts="$sw_facts solo.began=$sw_began solo.ended=$sw_ended solo.cpu=$sw_cpu"
}

sw_start_side() {
    sw_may_go_on || return 0
    sw_started=1
    sw_begin_step command measured "$sw_command_stretch" "$@"
}

# In place of the plain one.
sw_enter() {
    exec 8<&-
    if [ "$sw_name" = command ]; then
        # Other shells count CPU time in hundredths of a second, and bash in thousandths.
        # shellcheck disable=SC2016
        ! sw_has bash ||
            set -- bash -pc '"$@"; set -- $?; times >"$0"; exit "$1"' "$sw_base.times" "$@"
        set -- taskset -c "$sw_core" "$@"
    fi
    exec $sw_setsid "$@"
}

sw_await_side() {
    [ -n "$sw_started" ] || return 0
    sw_end_step
    sw_tick_ms=10
    if { read -r sw_rest && read -r sw_user sw_system; } 2>/dev/null <"$sw_base.times"; then
        sw_cpu=$sw_user/$sw_system sw_tick_ms=1
    fi
    sw_note_command
    sw_facts="$sw_facts tick=$sw_tick_ms"
}

sw_save_side() {
    for sw_key in $sw_side_variables; do eval "${sw_key}_$sw_side=\${$sw_key-}"; done
}

sw_restore_side() {
    for sw_key in $sw_side_variables; do eval "$sw_key=\$${sw_key}_$sw_side"; done
    command eval "$sw_exports"
    cd "$sw_dir/work"
} 2>/dev/null

# Takes the lock that the local executor takes, on the CPU's folder. Containers do not see each
# other's locks, so each job begins its search at another core. If all are taken, one is shared.
sw_reserve_core() {
    sw_list_cores
    # shellcheck disable=SC2086
    set -- $sw_cores
    [ $# != 0 ] || sw_cannot_pin
    sw_turns=$(((0x${sw_tag#????????} + sw_job) % $#))
    # shellcheck disable=SC2086
    set -- "$@" $sw_cores
    shift "$sw_turns"
    for sw_core in "$@" "$1"; do
        sw_file=/sys/devices/system/cpu/cpu$sw_core
        [ -r "$sw_file" ] && exec 8<"$sw_file" && flock -n 8 2>/dev/null && break
    done
    taskset -c "$sw_core" sh -c : >/dev/null 2>&1 || sw_cannot_pin
}

sw_cannot_pin() {
    sw_fatal "duet: this host cannot keep a process on one core; add taskset, or drop the duet"
}

# sw_cores: the CPUs that the job may use, less the second thread of each core.
sw_list_cores() {
    sw_cores='' sw_seen=' '
    sw_value=$(grep '^Cpus_allowed_list:' /proc/self/status)
    sw_value=${sw_value##*[!0-9,-]},
    while [ -n "${sw_value#,}" ]; do
        sw_word=${sw_value%%,*} sw_value=${sw_value#*,}
        sw_next=${sw_word%-*}
        while [ "$sw_next" -le "${sw_word#*-}" ]; do
            sw_file=/sys/devices/system/cpu/cpu$sw_next/topology/thread_siblings_list
            read -r sw_key <"$sw_file" || sw_key=$sw_next
            case $sw_seen in *" $sw_key "*) ;; *) sw_cores="$sw_cores $sw_next" ;; esac
            sw_seen="$sw_seen$sw_key " sw_next=$((sw_next + 1))
        done
    done
} 2>/dev/null
