"""Fetching Kubernetes, etcd and containerd into a cache."""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.kube_cluster.commands import Failure, run

# From 1.35 on, the kubelet refuses cgroup v1 by default.
CONDA_PACKAGES = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")] + ["etcd"]
DEBIAN_PACKAGES = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sweepd-kube"


def install():
    """Fill the cache. Each part is marked or renamed last, so a broken run is redone."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / "debian").exists():
            print("unpacking", *DEBIAN_PACKAGES, file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                download = ["apt-get", "-o", "DPkg::Lock::Timeout=300", "download"]
                try:
                    run(*download, *DEBIAN_PACKAGES, cwd=scratch)
                except Failure as error:
                    raise Failure(f"{error}Run `apt-get update` and try again.") from None
                for package in Path(scratch).glob("*.deb"):
                    run("dpkg", "-x", package, f"{scratch}/root")
                os.rename(f"{scratch}/root", CACHE / "debian")
        if not (CACHE / "conda/complete").exists():
            print("installing", *CONDA_PACKAGES, file=sys.stderr)
            shutil.rmtree(CACHE / "conda", ignore_errors=True)
            run("micromamba", "create", "-qy", "-r", CACHE / "mamba", "-p", CACHE / "conda",
                "--override-channels", "-c", "conda-forge", *CONDA_PACKAGES)  # fmt: skip
            (CACHE / "conda/complete").touch()
