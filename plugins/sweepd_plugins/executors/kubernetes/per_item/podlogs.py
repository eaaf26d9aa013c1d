"""The logs of all the pods of one resource, joined into its item's log."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweepd.plugin import LogPart, Observation, mask
from sweepd_plugins.executors.kubernetes.cluster.following import Follower
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod
from sweepd_plugins.executors.kubernetes.per_item.rawlog import RawLog
from sweepd_plugins.executors.kubernetes.site import Site

_SECRET_ROOM = 2**20
"""Spooled beyond the limit, so that the cut never leaves half a secret unmasked."""
_LATE_SECONDS = 10
"""How often the kubelet looks for logs to rotate."""


@dataclass
class _Source:
    pod: Pod
    raw: RawLog
    follower: Follower

    def flaw(self) -> str:
        """Why part of the log is missing."""
        if not self.pod.started_at:
            return ""
        if self.raw.complaint or not self.follower.reached_end:
            cause = self.raw.complaint.decode(errors="replace").strip() or self.follower.obstacle
            return f"its end could not be read ({cause or 'the pod is gone'})"
        return "the node rotated part of it away" if self.raw.has_gap else ""


class PodLogs:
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
        """Seconds since a running pod printed, or 0 while that cannot be told."""
        running = [s for s in self._in_order() if s.pod.started_at and not s.pod.over]
        if not running or not all(source.follower.caught_up for source in running):
            return 0.0
        return time.monotonic() - max(source.raw.grew_at for source in running)

    def update(self, present: Iterable[Pod]) -> None:
        """A container that is restarted in place counts as a new pod, and the old as gone."""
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
        """See that every log is being read. True once all have been."""
        unread = [s for s in self._in_order() if not self._is_read(s)]
        return not unread

    def attached(self) -> bool:
        sources = self._in_order()
        return all(s.follower.attached or s.pod.gone or not s.pod.started_at for s in sources)

    def close(self) -> None:
        for source in self._in_order():
            source.follower.close()

    def so_far(self, offset: int, secrets: Sequence[bytes]) -> Iterator[bytes]:
        """The first pod's only: no other's place in the final log is known yet."""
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
        """Every pod's log is kept. Metrics are read from those of the `counted` ones."""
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
        """The mark lets a new process know that a pod, gone since, was read to its end."""
        mark = self._folder / f"{_key(source.pod)}.read"
        if mark.exists():
            source.follower.reached_end = True
            return True
        done = source.follower.advance(source.pod)
        if done and not source.flaw():
            mark.touch()
        return done

    def _may_lack_start(self, source: _Source) -> bool:
        """Without the launcher's numbering, a quiet start looks like one that was rotated away."""
        started, first = source.pod.started_at, source.raw.first_line_at
        seen = self._folder / f"{_key(source.pod)}.seen"
        if not started or not first or not seen.exists():
            return False
        seen_at = float(seen.read_text() or 0)
        return started + 2 < first < seen_at and seen_at > started + _LATE_SECONDS

    def _add(self, pod: Pod) -> _Source:
        site = self._site
        raw = RawLog(self._folder / f"{_key(pod)}.raw", site.batch.shape.log_limit + _SECRET_ROOM)
        source = _Source(pod, raw, Follower(site.api, raw, site.wake))
        self._sources[_key(pod)] = source
        return source

    def _in_order(self) -> list[_Source]:
        sources = list(self._sources.values())
        return sorted(sources, key=lambda s: (s.pod.created, s.pod.name, s.pod.restarts))


def _labels(pods: Sequence[Pod]) -> dict[str, str]:
    """The label `pod` of each, by its key. Pods that no role tells apart are numbered by name."""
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
