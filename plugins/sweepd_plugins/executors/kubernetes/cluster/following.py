"""Reading a container's log while it runs, since the node keeps only its last few megabytes."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from sweepd.plugin import Json, TryLater
from sweepd_plugins.executors.kubernetes.cluster.api import Api, ApiRefusal, Stream
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod

_SILENCE_SECONDS = 120
_LAST_WORDS_SECONDS = 3
"""The kubelet closes a followed log about a second after the container's end."""
_RECONNECT_SECONDS = 1
_UNREADABLE_SECONDS = 120
_UNREADABLE_TRIES = 10


class Sink(Protocol):
    def resume(self) -> Json:
        """A new connection is about to begin. Gives the query that it should add."""

    def feed(self, chunk: bytes) -> None: ...


class Follower:
    """Feeds one container's log to a sink, from a thread, so a slow node holds up no poll."""

    def __init__(self, api: Api, sink: Sink, wake: Callable[[], None]) -> None:
        self._api = api
        self._sink = sink
        self._wake = wake
        self._lock = threading.Lock()
        self._reading: object | None = None
        """Stands for the one connection that may feed the sink."""
        self._stream: Stream | None = None
        self._following = False
        self._heard_at = 0.0
        self._over_at: float | None = None
        self._failures = 0
        self._finished = False
        self.reached_end = False
        """The last connection was read to its end."""
        self.obstacle = ""
        """Why it was not."""

    @property
    def attached(self) -> bool:
        """Deleting the pod now would lose nothing that could have been read."""
        return self._finished or (self._following and bool(self._stream or self.obstacle))

    @property
    def caught_up(self) -> bool:
        """It is connected, and whatever was waiting on the node has arrived."""
        return self._stream is not None and time.monotonic() - self._heard_at > _RECONNECT_SECONDS

    def advance(self, pod: Pod) -> bool:
        """See that the log is being read. True once there is no more to be had."""
        now = time.monotonic()
        if pod.over and self._over_at is None:
            self._over_at = now
        if self._reading:
            quiet = now - max(self._heard_at, self._over_at or now)
            if not self._following or quiet < _LAST_WORDS_SECONDS:
                return False
            self.close()
        unreadable = (
            self._failures >= _UNREADABLE_TRIES
            and now - (self._over_at or now) >= _UNREADABLE_SECONDS
        )
        if self._finished or unreadable or pod.gone or not pod.started_at:
            return pod.over
        # A followed log can end early with no error, so the last word is a plain request's.
        self._following = not pod.over
        self._reading = reading = object()
        threading.Thread(
            target=self._read, args=(pod, reading), name="pod-log", daemon=True
        ).start()
        return False

    def close(self) -> None:
        with self._lock:
            self._reading = None
            if self._stream:
                self._stream.interrupt()
                self._stream = None

    def _read(self, pod: Pod, reading: object) -> None:
        began = time.monotonic()
        obstacle, gone = "", False
        try:
            self._copy(pod, reading)
        except ApiRefusal as refusal:
            obstacle, gone = str(refusal), refusal.status in (400, 404)
        except (TryLater, OSError) as error:
            obstacle = str(error)
        if obstacle and not gone:
            time.sleep(_RECONNECT_SECONDS)
        elif not pod.over:
            time.sleep(max(0, began + _RECONNECT_SECONDS - time.monotonic()))
        with self._lock:
            if self._reading is not reading:
                return
            self.obstacle = obstacle
            if not gone:
                self.reached_end = not obstacle
            if pod.over:
                self._failures += 1
                self._finished = gone or not obstacle
            self._reading = self._stream = None
        self._wake()

    def _copy(self, pod: Pod, reading: object) -> None:
        with self._lock:
            if self._reading is not reading:
                return
            query = self._sink.resume()
        follow = "false" if pod.over else "true"
        stream = self._api.stream(
            f"{pod.path}/log", _SILENCE_SECONDS, container=pod.container, follow=follow, **query
        )
        with self._lock:
            if self._reading is reading:
                self._heard_at = time.monotonic()
                self._stream, self.reached_end = stream, False
            else:
                stream.interrupt()
        for chunk in stream:
            with self._lock:
                if self._reading is not reading:
                    return
                self._sink.feed(chunk)
                self._heard_at = time.monotonic()
