"""Run a real, throw-away, one-node Kubernetes cluster for tests.

As `python -m tests.support.kube_cluster COMMAND`:

    up DIR                 start it and print the kubeconfig path
    down DIR               stop it; only DIR/logs is kept
    restart-apiserver DIR  crash the API server and start it again
    expose DIR PORT        let pods reach the host's 127.0.0.1:PORT
                           and print the address they must use

Needs root, Debian 12, cgroup v1 (or hybrid), openssl, iproute2, util-linux and,
on first use, apt-get and micromamba. Programs are unpacked into
$XDG_CACHE_HOME/sweepd-kube; nothing is installed system-wide. DIR/kubectl is a
matching kubectl. Several clusters can run side by side.

There is one image, localhost/busybox:local; use imagePullPolicy: Never. For
python3 (or any other program of the host), mount the host's /usr:

    volumes:      [{name: usr, hostPath: {path: /usr}}]
    volumeMounts: [{name: usr, mountPath: /usr, readOnly: true}]

The cluster has its own mount, PID, network, UTS, IPC and cgroup namespaces. Its
network has no route out, and its cgroups hang below the caller's, whose limits
still apply. The host sees one loopback port, relayed to the API server. This
prevents accidents but is no security boundary: the kubeconfig amounts to root.
There is no cluster DNS and no kube-proxy; the only working Service is the API.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

from tests.support.kube_cluster.commands import Failure
from tests.support.kube_cluster.configuration import COMPONENTS
from tests.support.kube_cluster.control import down, expose, restart_apiserver, up
from tests.support.kube_cluster.supervisor import Supervisor


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in ("up", "down", "restart-apiserver", "expose", "supervise"):  # last: internal
        commands.add_parser(name).add_argument("directory", type=lambda p: Path(p).resolve())
    commands.choices["up"].add_argument(
        "--flag", action="append", default=[], metavar="COMPONENT=FLAG",
        help="pass a flag to a component, for example kubelet=--max-pods=20",
    )  # fmt: skip
    commands.choices["restart-apiserver"].add_argument(
        "--pause", type=float, default=0, metavar="SECONDS", help="stay down for this long"
    )
    commands.choices["expose"].add_argument("port", type=int)
    args = parser.parse_args()

    if args.command == "up":
        flags = {}
        for item in args.flag:
            component, _, flag = item.partition("=")
            if component not in COMPONENTS or not flag:
                parser.error(f"--flag takes COMPONENT=FLAG; components: {', '.join(COMPONENTS)}")
            flags.setdefault(component, []).append(flag)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that up() cleans up
        print(up(args.directory, flags))
    elif args.command == "down":
        down(args.directory)
    elif args.command == "restart-apiserver":
        restart_apiserver(args.directory, args.pause)
    elif args.command == "expose":
        print(expose(args.directory, args.port))
    elif os.getpid() == 1:
        Supervisor(args.directory).main()
    else:
        raise Failure("`supervise` is internal; use `up`")


if __name__ == "__main__":
    try:
        main()
    except (Failure, FileNotFoundError) as error:
        sys.exit(f"kube-cluster: {str(error).removeprefix('kube-cluster: ')}")
