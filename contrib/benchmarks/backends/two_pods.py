"""iperf3 between two pods over three settings, from contrib/examples/pods/network.toml.

It starts the tests' cluster, and serves it an image made of this host's iperf3 and busybox. That
cluster has one node, so the example's `apart = true` is left out.
"""

import json
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.kube.cluster import running_cluster
from tests.support.kube.namespace import Namespace
from tests.support.kube.registry import Registry

EXAMPLE = Path(__file__).parents[2] / "examples/pods/network.toml"


def push_iperf3(registry: Registry) -> str:
    program = shutil.which("iperf3")
    assert program, "install iperf3"
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    # In the image, as on Debian, /lib and /lib64 are links into /usr.
    paths = {f"usr{path.removeprefix('/usr')}": path for path in (program, *libraries)}
    return registry.push("iperf3", {name: Path(path).read_bytes() for name, path in paths.items()})


def run_example(daemon: Daemon, image: str) -> dict[int, float]:
    """Run the example, check that it used separate pods, and give each setting's bits a second."""
    file = daemon.write(EXAMPLE.name, EXAMPLE.read_text().replace("apart = true\n", ""))
    run = daemon.json("run", file, "--set", f"image={image}")["id"]
    items = daemon.items(run)
    server_log = daemon.cli("logs", run, "--stage", "server").stdout
    for item in items:
        link = json.loads(daemon.item_log(run, item["index"]))["start"]["connected"][0]
        assert link["local_host"] != link["remote_host"], link
    assert server_log.count("Accepted connection") == len(items), server_log
    [workload] = daemon.get(f"/runs/{run}/results")["workloads"]
    return {each["params"]["streams"]: each["median"] for each in workload["candidates"]}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_cluster() as cluster,
        Registry() as registry,
        Namespace(cluster, Path(scratch, "kube")) as kube,
        Daemon(scratch, kube.config_toml()).start() as daemon,
    ):
        cluster.expose(registry.port)
        rates = run_example(daemon, push_iperf3(registry))
        left = kube.leftovers()
    for streams, rate in sorted(rates.items()):
        print(f"streams={streams}: {rate / 1e9:.1f} Gbit/s")
    text = EXAMPLE.read_text()
    print(f"lines in the sweep file: {len(text.splitlines())} (target: about 20)")
    print(f"uses of kubectl: {text.count('kubectl')} (target: 0)")
    print(f"resources left behind: {len(left)} (target: 0)")


if __name__ == "__main__":
    main()
