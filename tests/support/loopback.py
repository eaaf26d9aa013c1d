"""An HTTP server on a free loopback port, for stand-ins to build on."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        # Tests kill the daemon in the middle of calls.
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        self.server.serve(self)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, headers, content):
        self.send_response_only(status)
        usual = {"Date": self.date_time_string(), "Content-Length": len(content)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class LoopbackServer:
    """Serves within a `with` block. It has its address from the start."""

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.serve, self._server.connections = self.serve, set()
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def serve(self, request):
        """Answer with `request.reply`, or set `request.close_connection` to hang up."""
        raise NotImplementedError

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
