"""Container images, built from the cached busybox."""

import hashlib
import io
import json
import tarfile

from tests.support.kube_cluster.commands import run
from tests.support.kube_cluster.programs import CACHE

IMAGE = "localhost/busybox:local"
BUSYBOX = CACHE / "debian/bin/busybox"


def make_tar(entries):
    """Pack {name: value}: bytes make a file, a str a symlink, an int a folder of that mode."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, value in entries.items():
            info, content = tarfile.TarInfo(name), None
            if isinstance(value, bytes):
                info.size, info.mode, content = len(value), 0o755, io.BytesIO(value)
            elif isinstance(value, str):
                info.type, info.linkname = tarfile.SYMTYPE, value
            else:
                info.type, info.mode = tarfile.DIRTYPE, value
            tar.addfile(info, content)
    return buffer.getvalue()


def busybox_files():
    files = {"bin": 0o755, "etc": 0o755, "tmp": 0o1777, "usr": 0o755}
    files |= {f"bin/{applet}": "busybox" for applet in run(BUSYBOX, "--list").split()}
    files["bin/busybox"] = BUSYBOX.read_bytes()
    files["etc/passwd"] = b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"
    return files | {"lib": "usr/lib", "lib64": "usr/lib64"}  # for a mounted host /usr


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def image_config(layers):
    """The default command lets the image serve as the pause image too."""
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": {"Env": ["PATH=/bin:/usr/bin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]},
    }
    return json.dumps(config).encode()


def busybox_archive():
    layer = make_tar(busybox_files())
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return make_tar(
        {
            "layer.tar": layer,
            "config.json": image_config([layer]),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )
