"""Keeps the logs that give no figures: those of sidecars, init containers and companions."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sweepd.plugin import Observation, Refused
from sweepd.plugin._internal import mask
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.logs import SECRET_ROOM, Follower, RawLog
from sweepd_plugins.executors.kubernetes.pods import Pod
from sweepd_plugins.executors.kubernetes.site import Site


class SideLogs:
    """The logs of the containers beside an item's own. They are added to the end of its log.

    Each is spooled as `POD_CONTAINER_RESTARTS.raw`, since no name in Kubernetes holds a `_`.
    """

    def __init__(self, site: Site, folder: Path) -> None:
        self._site = site
        self._folder = folder
        self._joined = folder / "joined"
        self._sources: dict[str, tuple[RawLog, Follower]] = {}
        self._containers: dict[str, Pod] = {}
        """Each as a pod whose main container it is, which is how a `Follower` takes it."""
        self._is_finishing = False

    def follow(self, pods: Iterable[Pod], read_elsewhere: Iterable[Pod]) -> None:
        """Read each container that has started, less the main ones of `read_elsewhere`."""
        skipped = {(pod.name, pod.container) for pod in read_elsewhere}
        present = {
            f"{pod.name}_{name}_{state['restarts']}": replace(
                pod, container=name, started_at=1.0, exit_code=None if state["running"] else 0
            )
            for pod in pods
            for name, state in pod.containers.items()
            if (pod.name, name) not in skipped
        }
        if self._is_finishing or not (present or self._containers) or self._joined.exists():
            return
        self._containers = {key: replace(x, gone=True) for key, x in self._containers.items()}
        self._containers |= present
        for key, container in self._containers.items():
            self._open(key)[1].advance(container)

    def finish(self) -> bool:
        """Read each log up to this moment, though it may go on. Tell whether that is done."""
        if self._joined.exists() or not (self._containers or self._folder.exists()):
            return True
        if not self._is_finishing:
            self._is_finishing = True
            self.close()
        unread = [
            key
            for key, container in self._containers.items()
            if not self._open(key)[1].advance(replace(container, exit_code=0))
        ]
        if not unread:
            self._folder.mkdir(parents=True, exist_ok=True)
            draft = self._joined.with_suffix(".draft")
            with draft.open("wb") as file:
                file.writelines(self._join())
            draft.replace(self._joined)
        return not unread

    def append_to(self, result: Observation) -> None:
        """Add the finished logs to a result's log, outside the part that gives its metrics."""
        if not self._joined.exists() or not self._joined.stat().st_size:
            return
        whole = self._folder / f"{result.position}.log"
        if isinstance(result.log, Path):
            shutil.copyfile(result.log, whole)
        else:
            whole.write_bytes(result.log)
        size = whole.stat().st_size
        result.log, result.measured = whole, result.measured or (0, size)
        with whole.open("ab") as log, self._joined.open("rb") as joined:
            shutil.copyfileobj(joined, log)

    def text_of(self, pod: Pod, container: str) -> Iterator[bytes]:
        """Yield what a container printed before it was first restarted."""
        return self._open(f"{pod.name}_{container}_0")[0].text()

    def close(self) -> None:
        for _, follower in self._sources.values():
            follower.close()

    def _open(self, key: str) -> tuple[RawLog, Follower]:
        if key not in self._sources:
            site = self._site
            raw = RawLog(self._folder / f"{key}.raw", site.batch.shape.log_limit + SECRET_ROOM)
            self._sources[key] = raw, Follower(site.api, raw, site.wake)
        return self._sources[key]

    def _join(self) -> Iterator[bytes]:
        try:
            secrets = self._site.secret_values
        except Refused as refusal:
            yield _remark(f"the other containers' logs are left out. {refusal}")
            return
        keys = sorted({*self._containers, *(file.stem for file in self._folder.glob("*.raw"))})
        for key in keys:
            pod, container, restarts = key.split("_")
            raw, follower = self._open(key)
            if container == names.FETCHER or not (raw.first_line_at or follower.obstacle):
                continue
            again = f", after restart {restarts}" if restarts != "0" else ""
            yield _remark(f"pod {pod}, container {container}{again}")
            # Each has its share, so that a talkative one cannot crowd out the others.
            room = self._site.batch.shape.log_limit // len(keys)
            for chunk in mask(raw.text(), secrets):
                yield chunk[: max(0, room)]
                room -= len(chunk)
            if room < 0:
                yield _remark("this container's log reached its share of the size limit")
            elif raw.has_gap or not follower.reached_end:
                yield _remark("part of this container's log may be missing")


def _remark(text: str) -> bytes:
    return f"\n[sweepd: {text}]\n".encode()
