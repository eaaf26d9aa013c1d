"""Reads containers' logs while they run, since a node keeps only the last few megabytes."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from sweepd.plugin import Json, LogPart, Observation, TryLater
from sweepd.plugin._internal import mask
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, Stream
from sweepd_plugins.executors.kubernetes.pods import Pod, seconds
from sweepd_plugins.executors.kubernetes.site import Site

_SILENCE_SECONDS = 120
_FINAL_READ_SECONDS = 3
"""The kubelet closes a followed log about a second after the container's end."""
_RECONNECT_SECONDS = 1
_UNREADABLE_SECONDS = 120
_UNREADABLE_TRIES = 10


class Sink(Protocol):
    def resume(self) -> Json:
        """Begin a new connection, and return the query parameters that it should add."""

    def feed(self, chunk: bytes) -> None: ...


class Follower:
    """A thread that feeds one container's log to a sink, so that a slow node holds up no poll."""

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
        """Tell whether the pod could be deleted now without losing any of its log."""
        return self._finished or (self._following and bool(self._stream or self.obstacle))

    @property
    def caught_up(self) -> bool:
        """Tell whether the log is connected, and all that was waiting on the node has arrived."""
        return self._stream is not None and time.monotonic() - self._heard_at > _RECONNECT_SECONDS

    def advance(self, pod: Pod) -> bool:
        """Make sure that the log is being read, and tell whether it has been read to its end."""
        now = time.monotonic()
        if pod.over and self._over_at is None:
            self._over_at = now
        if self._reading:
            quiet = now - max(self._heard_at, self._over_at or now)
            if not self._following or quiet < _FINAL_READ_SECONDS:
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


_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+) ")
_MAX_STAMP = 40


class _Lines:
    """A splitter of a stream into lines, or parts of lines, each with its timestamp."""

    def __init__(self) -> None:
        self._held = b""
        self._stamp: bytes | None = None

    def cut(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield timestamps and text. The timestamp is empty for a line that the kubelet wrote."""
        chunk, at = self._held + chunk, 0
        while at < len(chunk):
            if self._stamp is None:
                match = _STAMP.match(chunk, at)
                if not match and len(chunk) - at < _MAX_STAMP and b"\n" not in chunk[at:]:
                    break
                self._stamp, at = (match[0], match.end()) if match else (b"", at)
            end = chunk.find(b"\n", at) + 1
            yield self._stamp, chunk[at : end or None]
            self._stamp, at = (None, end) if end else (self._stamp, len(chunk))
        self._held = chunk[at:]


class RawLog:
    """The log of a container without the launcher, pieced together over many connections.

    Lines are asked for, and spooled, with the node's timestamps. The last timestamp, and the number
    of bytes that bore it, mark the place to go on from. If a new connection begins after that
    place, the node has rotated lines away.
    """

    def __init__(self, file: Path, limit: int) -> None:
        self._file = file
        self._gap_mark = file.with_suffix(".gap")
        self._limit = limit
        self._size = 0
        self.grew_at = time.monotonic()
        self.first_line_at: float | None = None
        self.complaint = b""
        """What the kubelet sent in place of the log."""
        self._place = (b"", 0)
        self._newest = b""
        self._in_line = False
        self._lines = _Lines()
        self._skipping: int | None = None
        self._overlaps = False
        for stamp, text in self._spooled():
            self._count(stamp, text)

    @property
    def has_gap(self) -> bool:
        """Tell whether lines were rotated away, or the last connection missed the known lines."""
        return self._gap_mark.exists() or self._skipping is not None

    def resume(self) -> Json:
        self._lines, self.complaint = _Lines(), b""
        stamp, length = self._place
        self._skipping, self._overlaps = length if stamp else None, False
        if not stamp:
            return {"timestamps": "true"}
        since = datetime.fromtimestamp(_time(stamp) - 1, UTC)
        return {"timestamps": "true", "sinceTime": since.strftime("%Y-%m-%dT%H:%M:%SZ")}

    def feed(self, chunk: bytes) -> None:
        fresh = []
        for stamp, text in self._lines.cut(chunk):
            if not stamp:
                self.complaint = (self.complaint + text)[:500]
            elif text := self._unseen(stamp, text):
                self.grew_at = time.monotonic()
                if self._size > self._limit:
                    continue
                if self._in_line and stamp != self._place[0]:
                    fresh.append(b"\n")
                    self._in_line = False
                fresh += [text] if self._in_line else [stamp, text]
                self._count(stamp, text)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as spool:
            spool.writelines(fresh)

    def text(self) -> Iterator[bytes]:
        """Yield what the container printed, as far as is known.

        It may run a little past the limit.
        """
        lines = _Lines()
        for chunk in self._chunks():
            yield b"".join(text for _, text in lines.cut(chunk))

    def _unseen(self, stamp: bytes, text: bytes) -> bytes:
        if self._skipping is None:
            return text
        if stamp == self._place[0]:
            skipped = min(self._skipping, len(text))
            self._skipping, self._overlaps = self._skipping - skipped or None, True
            return text[skipped:]
        # The two output streams can be slightly out of order, but not by a second.
        if stamp <= self._newest or (self._overlaps and _time(stamp) < _time(self._newest) + 1):
            self._overlaps = True
            return b""
        self._gap_mark.touch()
        self._skipping = None
        return text

    def _count(self, stamp: bytes, text: bytes) -> None:
        if self.first_line_at is None:
            self.first_line_at = _time(stamp)
        earlier, length = self._place
        self._place = (stamp, len(text) + (length if stamp == earlier else 0))
        self._newest = max(self._newest, stamp)
        self._in_line = not text.endswith(b"\n")
        self._size += len(text)

    def _spooled(self) -> Iterable[tuple[bytes, bytes]]:
        lines = _Lines()
        return (piece for chunk in self._chunks() for piece in lines.cut(chunk) if piece[0])

    def _chunks(self) -> Iterator[bytes]:
        if self._file.exists():
            with self._file.open("rb") as spool:
                yield from iter(lambda: spool.read(2**16), b"")


def _time(stamp: bytes) -> float:
    return seconds(stamp.decode().strip()) or 0.0


SECRET_ROOM = 2**20
"""Spooled beyond the limit, so that the cut never leaves half a secret unmasked."""
_LATE_SECONDS = 10
"""How often the kubelet looks for logs to rotate."""


@dataclass
class _Source:
    pod: Pod
    raw: RawLog
    follower: Follower

    def flaw(self) -> str:
        """Return why part of the log is missing."""
        if not self.pod.started_at:
            return ""
        if self.raw.complaint or not self.follower.reached_end:
            cause = self.raw.complaint.decode(errors="replace").strip() or self.follower.obstacle
            return f"its end could not be read ({cause or 'the pod is gone'})"
        return "the node rotated part of it away" if self.raw.has_gap else ""


class PodLogs:
    """The logs of all the pods of one resource, joined into its item's log."""

    def __init__(self, site: Site, folder: Path) -> None:
        self._site = site
        self._folder = folder
        self._sources: dict[str, _Source] = {}
        for file in folder.glob("*.pod"):
            if pod := Pod.load(file):
                self._add(pod)

    @property
    def pods(self) -> list[Pod]:
        return [source.pod for source in self._in_order()]

    @property
    def silence(self) -> float:
        """Return seconds since a running pod printed, or 0 while that cannot be told."""
        running = [s for s in self._in_order() if s.pod.started_at and not s.pod.over]
        if not running or not all(source.follower.caught_up for source in running):
            return 0.0
        return time.monotonic() - max(source.raw.grew_at for source in running)

    def update(self, present: Iterable[Pod]) -> None:
        """Note the present pods. A container that is restarted in place counts as a new pod."""
        latest = {key: replace(source.pod, gone=True) for key, source in self._sources.items()}
        latest |= {_key(pod): pod for pod in present}
        for key, pod in latest.items():
            known = self._sources.get(key)
            pod = pod.after(known.pod if known else None)
            if known and known.pod.started_at and not pod.started_at:  # awaiting its restart
                pod = replace(known.pod, gone=True)
            if not known or known.pod != pod:
                pod.save(self._folder / f"{key}.pod")
            source = known or self._add(pod)
            if not source.pod.started_at:
                source.raw.grew_at = time.monotonic()
            source.pod = pod
            seen = self._folder / f"{key}.seen"
            if pod.started_at and not seen.exists():
                seen.write_text(str(self._site.api.now()))

    def advance(self) -> bool:
        """Make sure that every log is being read, and tell whether all have been."""
        unread = [s for s in self._in_order() if not self._is_read(s)]
        return not unread

    def attached(self) -> bool:
        sources = self._in_order()
        return all(s.follower.attached or s.pod.gone or not s.pod.started_at for s in sources)

    def close(self) -> None:
        for source in self._in_order():
            source.follower.close()

    def so_far(self, offset: int, secrets: Sequence[bytes]) -> Iterator[bytes]:
        """Yield the first pod's log so far. No other's place in the final log is known yet."""
        unsure = max(map(len, secrets), default=0)
        room, held = self._site.batch.shape.log_limit, b""
        for source in self._in_order()[:1]:
            for chunk in mask(source.raw.text(), secrets):
                held += chunk
                sure = held[: max(0, min(len(held) - unsure, room))]
                held, room = held[len(sure) :], room - len(sure)
                if len(sure) > offset:
                    yield sure[offset:]
                offset = max(0, offset - len(sure))

    def attach_to(
        self, result: Observation, counted: Sequence[Pod], secrets: Sequence[bytes]
    ) -> None:
        """Join every pod's log into the result's.

        Metrics are read from the `counted` pods alone.
        """
        sources = self._in_order()
        # The counted ones must be side by side, and the first must stay first.
        first_counts = bool(sources) and sources[0].pod in counted
        sources.sort(key=lambda source: (source.pod in counted) != first_counts)
        result.log = self._folder / "log"
        self._folder.mkdir(parents=True, exist_ok=True)
        room = self._site.batch.shape.log_limit
        span: list[int] = []
        labels, parts = _labels(counted), []
        with result.log.open("wb") as log:

            def remark(text: str) -> None:
                log.write(f"\n[sweepd: {text}]\n".encode())

            for at, source in enumerate(sources):
                if at:
                    remark(f"pod {source.pod.name}")
                start = log.tell()
                for chunk in mask(source.raw.text(), secrets):
                    log.write(chunk[: max(0, room)])
                    room -= len(chunk)
                flaw = "it reached the size limit" if room < 0 else source.flaw()
                if source.pod in counted:
                    span += [start, log.tell()]
                    label = {"pod": labels[_key(source.pod)]}
                    parts.append(LogPart(start, log.tell(), label, source.pod.node))
                    result.log_incomplete |= bool(flaw)
                if flaw:
                    remark(f"log of pod {source.pod.name} incomplete: {flaw}")
                elif self._may_lack_start(source):
                    remark("this log was first read late; if over 10 MiB, it has lost its start")
            if result.outcome == "succeeded" and not span:
                result.log_incomplete = True
                remark("log incomplete: no pod that the adaptor names was found")
            if span and (span[0], span[-1]) != (0, log.tell()):
                result.measured = (span[0], span[-1])
        if len(parts) > 1:
            result.measured_parts = sorted(parts, key=lambda part: part.labels["pod"])

    def _is_read(self, source: _Source) -> bool:
        # The mark lets a new process know that a pod, gone since, was read to its end.
        mark = self._folder / f"{_key(source.pod)}.read"
        if mark.exists():
            source.follower.reached_end = True
            return True
        done = source.follower.advance(source.pod)
        if done and not source.flaw():
            mark.touch()
        return done

    def _may_lack_start(self, source: _Source) -> bool:
        # Without the launcher's numbering, a quiet start looks like one that was rotated away.
        started, first = source.pod.started_at, source.raw.first_line_at
        seen = self._folder / f"{_key(source.pod)}.seen"
        if not started or not first or not seen.exists():
            return False
        seen_at = float(seen.read_text() or 0)
        return started + 2 < first < seen_at and seen_at > started + _LATE_SECONDS

    def _add(self, pod: Pod) -> _Source:
        site = self._site
        raw = RawLog(self._folder / f"{_key(pod)}.raw", site.batch.shape.log_limit + SECRET_ROOM)
        source = _Source(pod, raw, Follower(site.api, raw, site.wake))
        self._sources[_key(pod)] = source
        return source

    def _in_order(self) -> list[_Source]:
        sources = list(self._sources.values())
        return sorted(sources, key=lambda s: (s.pod.created, s.pod.name, s.pod.restarts))


def _labels(pods: Sequence[Pod]) -> dict[str, str]:
    """Return each pod's `pod` label by its key. Pods with no role of their own are numbered."""
    sharing, numbered = Counter(pod.role for pod in pods), Counter[str]()
    labels = {}
    for pod in sorted(pods, key=lambda pod: pod.name):
        is_unique = pod.role and sharing[pod.role] == 1
        numbered_role = f"{pod.role}-{numbered[pod.role]}".removeprefix("-")
        labels[_key(pod)] = pod.role if is_unique else numbered_role
        numbered[pod.role] += 1
    return labels


def _key(pod: Pod) -> str:
    return f"{pod.uid}-{pod.restarts}"
