"""Serves a folder of repositories on loopback with git's own `http-backend`, behind a password."""

import base64
import contextlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGIN = "bench:s3cret-word"


@contextlib.contextmanager
def serving(folder, moved=None):
    """Yields `host:port`. `moved` maps the start of a path to where it is redirected."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            for old, new in (moved or {}).items():
                if self.path.startswith(old):
                    place = new + self.path.removeprefix(old)
                    self.wfile.write(f"HTTP/1.0 301 Moved\r\nLocation: {place}\r\n\r\n".encode())
                    return
            if (
                self.headers["Authorization"]
                != f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
            ):
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            if len(self.headers.get_all("Authorization")) > 1:  # as nginx does
                self.wfile.write(b"HTTP/1.0 400 No\r\n\r\n")
                return
            if "/info/lfs/objects/" in self.path:
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + self.large_files(body))
                return
            path, _, query = self.path.partition("?")
            env = os.environ | {
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
            status = b"404 No" if done.stdout.startswith(b"Status: 404") else b"200 OK"
            self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + done.stdout)

        do_POST = do_GET

        def large_files(self, body):
            """Answers Git LFS. As on a forge, each download names its own `Authorization`."""
            start, _, name = self.path.rpartition("/")
            if name != "batch":
                return b"\r\n" + next(folder.glob(f"*/.git/lfs/objects/*/*/{name}")).read_bytes()
            objects = json.loads(body)["objects"]
            for each in objects:
                href = f"http://{self.headers['Host']}{start}/{each['oid']}"
                header = {"Authorization": self.headers["Authorization"]}
                each["actions"] = {"download": {"href": href, "header": header}}
            reply = json.dumps({"objects": objects}).encode()
            return b"Content-Type: application/vnd.git-lfs+json\r\n\r\n" + reply

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
