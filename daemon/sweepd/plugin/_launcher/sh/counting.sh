# The execution whose instructions are counted, by the script in $sw_root/count.

sw_choose_counter() {
    sw_counter=$(sh "$sw_root/count" any 2>/dev/null) || sw_fatal "instructions: this host has \
neither valgrind nor hardware counters that perf can read; add valgrind, or judge another metric"
}

sw_run_counting() {
    sw_stretch=$1
    shift
    sw_step counting log "$sw_stretch" sh "$sw_root/count" "$sw_counter" "$sw_dir/counts" "$@"
    if read -r sw_key sw_value 2>/dev/null <"$sw_dir/counts/total"; then
        sw_facts="$sw_facts instructions.$sw_key=$sw_value"
    else
        sw_fail vanished counting
    fi
}
