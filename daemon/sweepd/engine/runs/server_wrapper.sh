# Runs a service's server on a free port, and says in its log when it is ready and when it has ended.
#
#   sh -c THIS NAME PORTS READY script|command WORD...
#
# Names start with sw_, because assigning to an exported variable would change what the server sees.
sw_ports=$1 sw_ready=$2 sw_kind=$3
shift 3

# It does not connect, since some servers log that as an error, or serve only one client.
sw_listens() {
    if [ -r /proc/net/tcp ]; then
        grep -qs ":$(printf %04X "$1") [0-9A-F]*:0000 0A " /proc/net/tcp /proc/net/tcp6
    else
        netstat -an | grep -q "[.:]$1 .*LISTEN"
    fi
}

sw_is_ready() {
    [ -n "$sw_ready" ] || { sw_listens "$SWEEPD_PORT"; return; }
    sw_before=${sw_said-}
    # shellcheck disable=SC2086
    sw_said=$($sw_shell -c "$sw_ready" 2>&1) && return
    [ -z "$sw_said" ] || [ "$sw_said" = "$sw_before" ] || printf '[sweepd: ready: %s]\n' "$sw_said"
    return 1
}

if command -v bash >/dev/null; then
    sw_shell='bash -euo pipefail'
elif sh -o pipefail -c : 2>/dev/null; then
    sw_shell='sh -eu -o pipefail'
else
    sw_shell='sh -eu'
fi

SWEEPD_PORT=''
for sw_port in $sw_ports; do
    sw_listens "$sw_port" || { SWEEPD_PORT=$sw_port && break; }
done
if [ -z "$SWEEPD_PORT" ]; then
    echo "port $sw_port is taken by another program on $(uname -n)"
    exit 1
fi
export SWEEPD_PORT

{
    until sw_is_ready; do sleep 0.1 2>/dev/null || sleep 1; done
    echo "[sweepd: service ready on ${SWEEPD_ADDRESS:-$(uname -n)} port $SWEEPD_PORT]"
} &

# shellcheck disable=SC2086
if [ "$sw_kind" = script ]; then $sw_shell "$@"; else "$@"; fi
sw_status=$?
# The task ends only with the server's last child, and no item may count as served until then.
echo "[sweepd: service ended]"
exit "$sw_status"
