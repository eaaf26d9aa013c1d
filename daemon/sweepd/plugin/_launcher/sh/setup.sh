# A setup, whose servers live on after it has been reported, until the job is stopped.

# sw_setup_task POSITION COMMAND...; only an executor that sets sw_may_linger can leave a job so.
sw_setup_task() {
    [ -z "$sw_stopping" ] || return 0
    sw_begin_task "$@"
    shift
    if sw_may_go_on; then
        # What a step of this name starts is left running.
        sw_step before measured 1 "$@"
        sw_note_command
        case $sw_fault in
        *step=before*) sw_fault="${sw_fault%%step=before*}step=command${sw_fault#*step=before}" ;;
        esac
    fi
    if [ "${sw_server:-0}" = 0 ] || ! sw_signal 0 before "$sw_server"; then
        sw_end_task
    elif [ -n "${sw_may_linger-}" ]; then
        sw_report_task
        sw_frame "-1 complete"
        while [ -z "$sw_stopping" ]; do read -r sw_rest <&3; done
        sw_end_family before "$sw_server"
    else
        echo "sweepd: setup left a process running, which cannot outlive it here; use [services]" \
            >"$sw_dir/refusal.log"
        sw_flush log "$sw_dir/refusal.log" 0
        sw_fail exit command 125
        sw_end_task
    fi
}
