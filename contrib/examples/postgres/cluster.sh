#!/bin/bash
# A throwaway PostgreSQL cluster: cluster.sh create SCALE | start SETTINGS_FILE | stop | remove
# ./cluster links to its private folder, which holds its socket. It opens no TCP port.
set -euo pipefail
PATH=$(pg_config --bindir):$PATH
PGHOST=$(readlink cluster || true)
export PGHOST

# PostgreSQL refuses to run as root, and its user may not be able to enter the sweep's folder.
as_owner() {
    if ((EUID == 0)); then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

start() {
    cat > "$PGHOST/trial.conf"
    chmod a+r "$PGHOST/trial.conf"
    as_owner pg_ctl start --pgdata "$PGHOST/data" --wait --silent
}

stop() {
    if [[ -e $PGHOST/data/postmaster.pid ]]; then
        as_owner pg_ctl stop --pgdata "$PGHOST/data" --mode "$1" --wait --silent
    fi
}

case $1 in
create)
    PGHOST=$(as_owner mktemp -d /tmp/sweepd-postgres.XXXXXX)
    ln -sfn "$PGHOST" cluster
    as_owner initdb --pgdata "$PGHOST/data" --username "$PGUSER" --auth trust --no-sync
    cat >> "$PGHOST/data/postgresql.conf" <<END
listen_addresses = ''
unix_socket_directories = '$PGHOST'
include = '../trial.conf'
END
    start < /dev/null
    pgbench --initialize --quiet --scale "$2"
    stop fast
    ;;
start)
    start < "$2"
    # Read the settings back: each must have come from the trial's file.
    query="SELECT count(*) FROM pg_settings WHERE sourcefile LIKE '%/trial.conf'"
    if (($(psql -XAtc "$query") != $(wc -l < "$2"))); then
        echo "the server did not apply every setting" >&2
        exit 1
    fi
    ;;
stop)
    stop fast
    ;;
remove)
    stop immediate || true
    rm -rf "$PGHOST" cluster
    ;;
esac
