# The doctor's job. It changes nothing, and prints each fact as "doctor.NAME=VALUE".
set +eu

say() {
    name=$1
    shift
    echo "doctor.$name=$*"
}

say began yes
say stderr yes >&2
# shellcheck disable=SC2046
say input $(md5sum <probe.bin)
copies=0
while [ "$copies" -lt "$DOCTOR_COPIES" ]; do
    cat probe.bin
    copies=$((copies + 1))
done >"$SWEEPD_OUT/copies.bin"

empty=''
for secret in $DOCTOR_SECRETS; do
    eval "[ -n \"\${$secret-}\" ]" || empty="$empty $secret"
done
# shellcheck disable=SC2086
say empty_secrets $empty

cpus=/sys/devices/system/cpu
# shellcheck disable=SC2046
{
    say governors $(cat $cpus/cpu[0-9]*/cpufreq/scaling_governor)
    say no_turbo $(cat $cpus/intel_pstate/no_turbo)
    say boost $(cat $cpus/cpufreq/boost)
    say smt $(cat $cpus/smt/active)
    say cpus $(grep -c '^cpu[0-9]' /proc/stat)
    say counter $(sh -c "$DOCTOR_COUNT" count any)
    { command -v curl || wget --help 2>&1 | grep body-file; } >/dev/null || say no_uploader yes
    say bash $(command -v bash)
    allowed=$(grep '^Cpus_allowed_list:' /proc/self/status)
    say pins $(taskset -c "${allowed##*[!0-9]}" echo yes)
    say ticks_before $(head -n 1 /proc/stat)
    sleep 1
    say ticks_after $(head -n 1 /proc/stat)
} 2>/dev/null
say ended yes
