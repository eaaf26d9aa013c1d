#!/bin/bash
# A throwaway PostgreSQL cluster: cluster.sh create SCALE | serve OPTION... | remove
# ./cluster links to its private folder, which holds its socket. It opens no TCP port.
set -euo pipefail
PATH=$(pg_config --bindir):$PATH
PGHOST=$(readlink cluster || true)
export PGHOST

# PostgreSQL refuses to run as root, and its user may not be able to enter the sweep's folder.
as_owner() {
    if ((EUID == 0)); then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

case $1 in
create)
    PGHOST=$(as_owner mktemp -d /tmp/sweepd-postgres.XXXXXX)
    ln -sfn "$PGHOST" cluster
    as_owner initdb --pgdata "$PGHOST/data" --username "$PGUSER" --auth trust --no-sync
    cat >> "$PGHOST/data/postgresql.conf" <<END
listen_addresses = ''
unix_socket_directories = '$PGHOST'
END
    as_owner pg_ctl start --pgdata "$PGHOST/data" --wait --silent
    pgbench --initialize --quiet --scale "$2"
    as_owner pg_ctl stop --pgdata "$PGHOST/data" --wait --silent
    ;;
serve)
    as_owner postgres -D "$PGHOST/data" "${@:2}"
    ;;
remove)
    rm -rf "$PGHOST" cluster
    ;;
esac
