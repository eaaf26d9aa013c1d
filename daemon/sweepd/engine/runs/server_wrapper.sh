# Runs a service's server on a free port, and says in its log when it is ready and when it has ended.
#
#   sh -c THIS NAME PORTS READY script|command WORD...
#
# Names start with sw_, because assigning to an exported variable would change what the server sees.
sw_ports=$1 sw_ready=$2 sw_kind=$3
shift 3

sw_sockets() {
    grep -hs ":$(printf %04X "$1") [0-9A-F]*:0000 0A " /proc/net/tcp /proc/net/tcp6
}

# It does not connect, since some servers log that as an error, or serve only one client.
sw_listens() {
    if [ -r /proc/net/tcp ]; then
        [ -n "$(sw_sockets "$1")" ]
    else
        netstat -an | grep -q "[.:]$1 .*LISTEN"
    fi
}

# Prints the folder in /proc of a process that listens on the port, if one can be seen.
sw_listener() {
    # shellcheck disable=SC2046
    set -- $(sw_sockets "$SWEEPD_PORT")
    # shellcheck disable=SC2012
    [ $# -lt 10 ] || ls -l /proc/[0-9]*/fd |
        sed -n -e '/^\/proc/h' -e "/socket:\[${10}\]/{g;s|/fd:||p;q;}"
} 2>/dev/null

# A script such as `a & b & wait` outlives its server. The process is watched rather than the port,
# which is costly to look up, and which some servers close between clients.
sw_watch() {
    while [ -n "$sw_process" ]; do
        # The end of this script's own child needs no watching.
        grep -qs "^PPid:.$$\$" "$sw_process/status" && return
        while [ -e "$sw_process/root" ]; do sw_pause 0.08; done
        # Another process may have the port too, or be about to take it over.
        if ! { sw_listens "$SWEEPD_PORT" || { sw_pause 0.02 && sw_listens "$SWEEPD_PORT"; }; }; then
            kill -0 $$ 2>/dev/null || return
            echo "[sweepd: service has no listener, though its script runs on]"
            echo "[sweepd: service ended]"
            kill -KILL $$ # a running task's log may be sent late, but its end is not
            return
        fi
        sw_process=$(sw_listener)
    done
}

sw_pause() { sleep "$1" 2>/dev/null || sleep 1; }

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
    until sw_is_ready; do sw_pause 0.1; done
    sw_process=$(sw_listener)
    sw_tcp=$(sw_sockets "$SWEEPD_PORT") sw_address=${SWEEPD_ADDRESS:-$(uname -n)}
    echo "[sweepd: service ready on $sw_address ${sw_tcp:+TCP }port $SWEEPD_PORT]"
    sw_watch
} &

# shellcheck disable=SC2086
if [ "$sw_kind" = script ]; then $sw_shell "$@"; else "$@"; fi
sw_status=$?
# The task ends only with the server's last child, and no item may count as served until then.
echo "[sweepd: service ended]"
exit "$sw_status"
