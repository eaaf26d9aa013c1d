"""An image registry that the tests' own cluster really pulls from."""

import json

from tests.support.kube_cluster import images
from tests.support.loopback import LoopbackServer

_OCI = "application/vnd.oci.image"
_MANIFEST = f"{_OCI}.manifest.v1+json"


class Registry(LoopbackServer):
    def __init__(self):
        super().__init__()
        self._content = {}
        self.is_down = False

    def push(self, tag, files, base=True):
        """Point `tag` at an image of these files, over busybox if `base`. Gives its name."""
        layers = [images.make_tar(each) for each in ([images.busybox_files()] * base + [files])]
        config = images.image_config(layers)

        def stored(content, media_type):
            self._content[images.digest(content)] = content
            return {"mediaType": media_type, "digest": images.digest(content), "size": len(content)}

        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": stored(config, f"{_OCI}.config.v1+json"),
            "layers": [stored(layer, f"{_OCI}.layer.v1.tar") for layer in layers],
        }
        self._content[tag] = json.dumps(manifest).encode()
        stored(self._content[tag], _MANIFEST)
        return self.name(tag)

    def push_without_shell(self, tag):
        programs = {f"bin/{name}": "busybox" for name in ("echo", "env", "false", "sleep")}
        files = {"bin": 0o755, "bin/busybox": images.BUSYBOX.read_bytes(), **programs}
        return self.push(tag, files, base=False)

    def name(self, tag):
        return f"localhost:{self.port}/bench:{tag}"

    def serve(self, request):
        content = self._content.get(request.path.partition("?")[0].rpartition("/")[2], b"")
        request.send_response(503 if self.is_down else 200 if content else 404)
        request.send_header("Content-Type", _MANIFEST)
        request.send_header("Content-Length", str(len(content)))
        request.send_header("Docker-Content-Digest", images.digest(content))
        request.end_headers()
        if request.command == "GET":
            request.wfile.write(content)
