"""Starting, steering and stopping a cluster from the host."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.kube_cluster.cgroups import enter_cgroups, plan_cgroups, remove_cgroups
from tests.support.kube_cluster.commands import Failure, wait_for
from tests.support.kube_cluster.configuration import NODE_IP, kubeconfig, write_configuration
from tests.support.kube_cluster.namespaces import PRIVATE_DIRS
from tests.support.kube_cluster.programs import CACHE, install


def ask(directory, *request):
    """Send a request to the supervisor, which answers only once the cluster is up."""
    try:
        with contextlib.chdir(directory / "state"), socket.socket(socket.AF_UNIX) as client:
            client.connect("control")  # relative, because socket paths must be short
            client.sendall(json.dumps(request).encode() + b"\n")
            answer = client.makefile().read()
    except OSError:
        answer = ""
    if answer != "ok":
        log = directory / "logs/supervisor.log"
        detail = log.read_text().strip() if log.exists() else ""
        raise Failure(answer or detail or f"no cluster is running in {directory}")


def up(directory, flags):
    state, logs = directory / "state", directory / "logs"
    if os.geteuid() != 0:
        raise Failure("must be run as root")
    for path in (directory, CACHE):
        if any(path.is_relative_to(folder) for folder in PRIVATE_DIRS):
            raise Failure(f"{path} must not be under {', '.join(PRIVATE_DIRS)}")
    if directory.exists() and set(os.listdir(directory)) - {"logs"}:
        raise Failure(f"{directory} is not empty; if it holds a cluster, run `down` first")
    cgroups, token = plan_cgroups(), secrets.token_hex(24)
    install()

    logs.mkdir(parents=True, exist_ok=True)
    state.mkdir(mode=0o700)
    api = socket.create_server(("127.0.0.1", 0), backlog=1024)
    control = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(state):
        control.bind("control")
    control.listen()
    host_network = os.open("/proc/self/ns/net", os.O_RDONLY)
    inherited = {"api_fd": api.fileno(), "control_fd": control.fileno(),
                 "host_network_fd": host_network}  # fmt: skip
    settings = {"cgroups": cgroups, "token": token, "flags": flags, **inherited}
    (state / "settings.json").write_text(json.dumps(settings))
    try:
        write_configuration(state, token)
        (directory / "kubectl").symlink_to(CACHE / "conda/bin/kubectl")
        (directory / "kubeconfig").touch(mode=0o600)
        server = f"https://127.0.0.1:{api.getsockname()[1]}"
        (directory / "kubeconfig").write_text(kubeconfig(state, server, token))

        folders = [f"{CACHE}/debian/usr/bin", f"{CACHE}/debian/usr/sbin", f"{CACHE}/conda/bin"]
        environment = {  # deliberately without the caller's proxies or cloud settings
            "PATH": ":".join([*folders, "/usr/sbin", "/usr/bin", "/sbin", "/bin"]),
            "XDG_CACHE_HOME": str(CACHE.parent),
            "PYTHONPATH": str(Path(__file__).resolve().parents[3]),
        }
        with open(logs / "supervisor.log", "w") as log, api, control:
            subprocess.Popen(
                ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup",
                 "--propagation=private", "--mount-proc", "--kill-child",
                 sys.executable, "-m", __package__, "supervise", directory],
                env=environment, cwd=state, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                pass_fds=list(inherited.values()),
                preexec_fn=lambda: (os.setsid(), enter_cgroups(cgroups)),
            )  # fmt: skip
        ask(directory, "ping")
    except BaseException:
        down(directory)
        raise
    return directory / "kubeconfig"


def down(directory):
    settings = directory / "state/settings.json"
    if not settings.exists():
        return
    cgroups = json.loads(settings.read_text())["cgroups"]
    wait_for("the cluster's processes to end", lambda: remove_cgroups(cgroups), timeout=60)
    for name in ("kubeconfig", "kubectl"):
        (directory / name).unlink(missing_ok=True)
    shutil.rmtree(directory / "state")


def restart_apiserver(directory, pause=0):
    ask(directory, "restart-apiserver", max(pause, 0))


@contextlib.contextmanager
def frozen_kubelet(directory):
    """Containers run on and end meanwhile, but nothing is reported of them."""
    ask(directory, "signal-kubelet", signal.SIGSTOP)
    try:
        yield
    finally:
        ask(directory, "signal-kubelet", signal.SIGCONT)


def expose(directory, port):
    """The address at which pods reach the host's 127.0.0.1:port."""
    ask(directory, "expose", port)
    return f"{NODE_IP}:{port}"
