"""Serves a folder of repositories on loopback with git's own `http-backend`, behind a password."""

import base64
import contextlib
import json
import os
import subprocess

from tests.support.loopback import LoopbackServer

LOGIN = "bench:s3cret-word"


@contextlib.contextmanager
def serving(folder, moved=None):
    """Yields `host:port`. `moved` maps the start of a path to where it is redirected."""
    with _GitServer(folder, moved or {}) as server:
        yield f"127.0.0.1:{server.port}"


class _GitServer(LoopbackServer):
    def __init__(self, folder, moved):
        super().__init__()
        self._folder, self._moved = folder, moved

    def serve(self, request):
        body, request.close_connection = request.body(), True
        for old, new in self._moved.items():
            if request.path.startswith(old):
                place = new + request.path.removeprefix(old)
                request.wfile.write(f"HTTP/1.0 301 Moved\r\nLocation: {place}\r\n\r\n".encode())
                return
        if request.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            request.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        if len(request.headers.get_all("Authorization")) > 1:  # as nginx does
            request.wfile.write(b"HTTP/1.0 400 No\r\n\r\n")
            return
        if "/info/lfs/objects/" in request.path:
            request.wfile.write(b"HTTP/1.0 200 OK\r\n" + self._large_files(request, body))
            return
        path, _, query = request.path.partition("?")
        env = os.environ | {
            "GIT_PROJECT_ROOT": str(self._folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        status = b"404 No" if done.stdout.startswith(b"Status: 404") else b"200 OK"
        request.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + done.stdout)

    def _large_files(self, request, body):
        """Answers Git LFS. As on a forge, each download names its own `Authorization`."""
        start, _, name = request.path.rpartition("/")
        if name != "batch":
            return b"\r\n" + next(self._folder.glob(f"*/.git/lfs/objects/*/*/{name}")).read_bytes()
        objects = json.loads(body)["objects"]
        for each in objects:
            href = f"http://{request.headers['Host']}{start}/{each['oid']}"
            header = {"Authorization": request.headers["Authorization"]}
            each["actions"] = {"download": {"href": href, "header": header}}
        reply = json.dumps({"objects": objects}).encode()
        return b"Content-Type: application/vnd.git-lfs+json\r\n\r\n" + reply
