"""Carrying TCP connections from one network namespace to another."""

import contextlib
import ctypes
import socket
import threading

CLONE_NEWNET = 0x40000000


def relay(listener, target, network=None):
    """In the background, connect the listener's clients to target, in the given namespace."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def serve(client):
        with client, contextlib.suppress(OSError):
            # setns() moves only the calling thread.
            if network is not None and ctypes.CDLL(None).setns(network, CLONE_NEWNET):
                return
            with socket.create_connection(target) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                upload = threading.Thread(target=copy, args=(client, server), daemon=True)
                upload.start()
                copy(server, client)
                upload.join()

    def accept():
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
