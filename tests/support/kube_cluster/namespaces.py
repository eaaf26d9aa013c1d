"""Furnishing the cluster's mount and network namespaces, from inside them."""

import os
import socket
from pathlib import Path

from tests.support.kube_cluster.commands import run
from tests.support.kube_cluster.configuration import API_IP, NODE, NODE_IP

# Hard-coded by the kubelet, containerd or CNI, so replaced inside the cluster.
PRIVATE_DIRS = ["/run", "/var/lib", "/var/log"]
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def prepare_namespaces(state, cgroups):
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    for folder in ("/var/lib", "/var/log"):
        private = state / folder.lstrip("/")
        private.mkdir(parents=True)
        run("mount", "--bind", private, folder)

    # These sysctls are host-wide: make them read-only, and show the kubelet what it wants.
    for folder in ("/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"):
        run("mount", "--bind", "-o", "ro", folder, folder)
    for name, value in KUBELET_SYSCTLS.items():
        mask = Path("/run", name.replace("/", "."))
        mask.write_text(f"{value}\n")
        run("mount", "--bind", mask, f"/proc/sys/{name}")

    # Mounted afresh in a cgroup namespace, each hierarchy shows only our subtree.
    run("umount", "--lazy", "/sys")
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    run("mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    for cgroup in cgroups:
        os.makedirs(cgroup["mount"], exist_ok=True)
        options = cgroup["controllers"] or "rw"
        run("mount", "-t", cgroup["kind"], "-o", options, "cgroup", cgroup["mount"])
    run("mount", "--make-rshared", "/")  # new peer groups: nothing propagates to the host

    socket.sethostname(NODE)
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{API_IP}/32", "dev", "lo")  # in-cluster clients work
    # A fixed MAC address, or the bridge would change it as pods come and go.
    run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "up", "type", "bridge")
    run("ip", "address", "add", f"{NODE_IP}/16", "dev", "pods")
