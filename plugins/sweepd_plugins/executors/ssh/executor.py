"""Each batch goes to one host, which runs its jobs by itself, `width` at a time."""

import contextlib
import math
import os
import shlex
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sweepd.plugin import (
    Batch,
    ExecutorContext,
    Handle,
    JobEnd,
    JobExecutor,
    JobFiles,
    JobState,
    Limits,
    Pins,
    Refused,
    Shape,
    TryLater,
)
from sweepd.plugin._internal import create_durably
from sweepd_plugins.executors import homes
from sweepd_plugins.executors.ssh import SshConfig, SshSettings
from sweepd_plugins.executors.ssh.host import Host, library

KEEP_INPUTS_SECONDS = 3 * 86400
# Every job's shell reads the whole batch's script.
_JOBS_IN_A_BATCH = 256
_BUNDLE_BYTES = 64 * 2**20
_NAMES_IN_A_COMMAND = 500
_PRUNE_SECONDS = 3600
_HOSTS_ASKED_AT_ONCE = 8
_KILLED = (
    "its processes on {} were killed; if that happens at logout, see `KillUserProcesses` in "
    "logind.conf"
)


class SshExecutor(JobExecutor):
    first_poll = 0.05
    lag = 0.0

    def __init__(self, config: SshConfig, context: ExecutorContext) -> None:
        super().__init__(context, config.secrets)
        self._config = config
        self.slots = len(config.hosts) * config.slots_per_host
        self.poll_interval = config.poll_interval
        self._hosts: dict[str, Host] = {}
        self._sending: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._pruned: dict[str, float] = {}

    def _host(self, name: str) -> Host:
        # It may have left the config since a batch was sent to it.
        if name not in self._hosts:
            leftovers = self.context.scratch / "leftovers" / name
            host = Host(name, self._config, leftovers, lambda: self.context.wake(None))
            self._hosts.setdefault(name, host)
        return self._hosts[name]

    def _allowed(self, shape: Shape) -> list[str]:
        settings: SshSettings = shape.settings
        return list(shape.hosts) or settings.hosts or self._config.hosts

    def limits(self, shape: Shape) -> Limits:
        for name in self._allowed(shape):
            if name not in self._config.hosts:
                raise Refused(
                    f"ssh.hosts: executor {self.context.name!r} has no host {name!r}; add it to "
                    f"`hosts` in the config, or use one of: {', '.join(self._config.hosts)}"
                )
        return Limits(
            max_jobs=max(_JOBS_IN_A_BATCH, self._config.slots_per_host),
            max_bytes=2**20,
            throttles=True,
            hosts=dict.fromkeys(self._allowed(shape), self._config.slots_per_host),
            pin_key=f"hosts {shape.settings.hosts}" if shape.has_remote_steps else None,
            offers=homes.OFFERS,
        )

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        """Tell each host's kind. One that is down is left out, and so gets none of the run."""
        hosts = [self._host(each) for each in self._allowed(shape)]
        with ThreadPoolExecutor(_HOSTS_ASKED_AT_ONCE) as pool:
            kinds = list(pool.map(partial(_kind_of, shape), hosts))
        if machines := {host.name: kind for host, kind in zip(hosts, kinds, strict=True) if kind}:
            return Pins({"machines": machines})
        faults = "; ".join(host.fault for host in hosts[:3])
        raise Refused(faults) if all(host.refusal for host in hosts) else TryLater(faults)

    def _hosts_of_run(self, run: str) -> Path:
        """Return a folder with a file for each host that may have the run's checkouts."""
        return self.context.scratch / "runs" / run

    def end_run(self, run: str, max_builds_size: int) -> None:
        for mark in self._hosts_of_run(run).glob("*"):
            command = homes.end_run_command(run, max_builds_size, "inputs")
            self._host(mark.name).clean_up(f"~{run}", command)
        shutil.rmtree(self._hosts_of_run(run), ignore_errors=True)

    def has_lost_processes(self, batch: Batch, handle: Handle) -> bool:
        # Items cannot run on a host that is out of reach, and fail on one that has lost the setup.
        with contextlib.suppress(TryLater), self._host(batch.host).session() as session:
            report = session.run(f"swh_report {batch.name}")
            state = _job_states(batch, report).get(0)
            is_sound = state is not None and state.state in ("running", JobEnd("succeeded"))
            return report.startswith("rebooted") or not is_sound
        return False

    def is_down(self, host: str) -> bool:
        self._host(host).probe()
        return bool(self._host(host).fault)

    def host_faults(self) -> Mapping[str, str]:
        # `is_down` tries a host again, so its return is seen even if there is no work for it.
        hosts = self._config.hosts
        return {name: self._host(name).fault if self.is_down(name) else "" for name in hosts}

    def _sent_mark(self, batch: Batch) -> Path:
        # Until this file exists nothing has been started, whether or not the host can say so.
        return self.context.scratch / batch.name / "sent"

    def find(self, batch: Batch) -> Collection[int]:
        if not self._sent_mark(batch).exists():
            return ()
        try:
            with self._host(batch.host).session() as session:
                if session.run(f"swh_report {batch.name}").startswith("absent"):
                    return ()
        except TryLater:
            pass  # polls wait for the host, and give up on it in time
        return range(len(batch.jobs))

    def start(self, batch: Batch, jobs: Sequence[int], files: JobFiles) -> None:
        host = self._host(batch.host)
        for run in homes.runs_with_checkouts(batch):
            self._hosts_of_run(run).mkdir(parents=True, exist_ok=True)
            (self._hosts_of_run(run) / host.name).touch()
        try:
            self._make_folders(host, batch)
            self._send_inputs(host, batch, files)
            self._launch(host, batch, files)
        except TryLater:
            if not host.fault:
                raise
            if self._sent_mark(batch).exists():
                return
            allowed = self._allowed(batch.shape)
            if not all(self.is_down(name) for name in allowed):
                return  # its jobs are `skipped`, and so go to another host
            refusals = [self._host(name).refusal for name in allowed]
            if all(refusals):
                raise Refused("; ".join(map(str, refusals[:3]))) from None
            raise

    def _launch(self, host: Host, batch: Batch, files: JobFiles) -> None:
        kind = shlex.quote(batch.pins.get("machines", {}).get(host.name, ""))
        start = f'swh_announce "$@"\nset -- "$1"\nsw_kind={kind}'
        script = os.fsencode(f"{library()}{start} {homes.programs_setting(batch.shape)}\n")
        script += files.script("../inputs", home="..")
        write_lane = f"{{ head -c {len(library().encode())} job.sh && echo '\"$@\"'; }}"
        exports, folder = os.fsdecode(files.secret_exports()), batch.name
        if batch.shape.is_service:  # other hosts are taken to reach it where this one did
            exports += 'set -- $SSH_CONNECTION; export SWEEPD_ADDRESS="${3-}"; '
        with host.session() as session:
            session.upload(f"{folder}/job.sh.$$", len(script), [script])
            create_durably(self._sent_mark(batch))
            # Secrets reach the jobs through the environment alone.
            session.run(
                f"({exports}cd {folder} && mv job.sh.$$ job.sh && {write_lane} >lane.sh.$$ && "
                "mv lane.sh.$$ lane.sh && "
                f"exec sh lane.sh swh_start {batch.width} {len(batch.jobs)})"
            )

    def _make_folders(self, host: Host, batch: Batch) -> None:
        with host.session() as session:
            # The local one tells `remove` that the host has something of the batch.
            (self.context.scratch / batch.name).mkdir(parents=True, exist_ok=True)
            session.run(f"swh_make {batch.name}")

    def _send_inputs(self, host: Host, batch: Batch, files: JobFiles) -> None:
        if not files.input_sizes:
            return
        with self._sending[host.name]:
            with host.session() as session:
                sizes = homes.inputs_to_send(batch, files, session.run)
                names = list(sizes)
                for at in range(0, len(names), _NAMES_IN_A_COMMAND):
                    answer = session.run(f"swh_sizes {' '.join(names[at:][:_NAMES_IN_A_COMMAND])}")
                    for size, name in map(str.split, answer.splitlines()):
                        if sizes.get(name) == int(size):
                            del sizes[name]
                if time.monotonic() - self._pruned.get(host.name, -math.inf) > _PRUNE_SECONDS:
                    session.run(f"swh_prune {KEEP_INPUTS_SECONDS // 86400 - 1}")
                    self._pruned[host.name] = time.monotonic()
            for bundle in _bundles(sizes):
                self._send_bundle(host, batch, files, bundle)

    def _send_bundle(self, host: Host, batch: Batch, files: JobFiles, names: list[str]) -> None:
        """Send small files as one, to spare a round trip for each."""
        scratch, sizes = self.context.scratch / batch.name, files.input_sizes
        path, offset, cuts = f"{batch.name}/bundle.$$", 0, []
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            for name in names:
                files.copy_input(name, Path(folder, name))
                cuts.append(f"swh_cut {path} {offset} {sizes[name]} {name}")
                offset += sizes[name]
            unpack = [*cuts, f"rm {path}"] if names[1:] else [f"mv -f {path} inputs/{names[0]}"]
            with host.session() as session:
                session.upload(path, offset, _contents([Path(folder, name) for name in names]))
                list(session.stream(unpack))

    def states(self, batches: Sequence[Batch]) -> Mapping[str, Mapping[int, JobState]]:
        host = self._host(batches[0].host)
        found = {batch.name: _all(batch, JobState("skipped")) for batch in batches}
        if not (sent := [batch for batch in batches if self._sent_mark(batch).exists()]):
            return found
        reports = [b""] * len(sent)
        try:
            with host.session() as session:
                for at, piece in session.stream(f"swh_report {batch.name}" for batch in sent):
                    reports[at] += piece
        except TryLater:
            if not host.is_given_up:
                raise
            end = JobEnd("lost", f"out of reach for {self._config.lost_after:g} s: {host.fault}")
            state = JobState(end, host=host.name, out_of_reach=True)
            return found | {batch.name: _all(batch, state) for batch in sent}
        return found | {
            batch.name: _job_states(batch, report.decode(errors="replace"))
            for batch, report in zip(sent, reports, strict=True)
        }

    def read(self, batch: Batch, offsets: Mapping[int, int]) -> Iterator[tuple[int, bytes]]:
        host, jobs = self._host(batch.host), list(offsets)
        if not host.is_given_up:
            with host.session() as session:
                reads = (f"swh_read {batch.name}/{job}.out {offsets[job]}" for job in jobs)
                for at, piece in session.stream(reads):
                    yield jobs[at], piece

    def stop(self, batch: Batch, jobs: Collection[int]) -> None:
        if self._sent_mark(batch).exists():
            with self._host(batch.host).session() as session:
                session.run(shlex.join(["swh_stop", batch.name, *map(str, jobs)]))

    def remove(self, batch: Batch) -> None:
        if (self.context.scratch / batch.name).exists():
            command = shlex.join(["swh_remove", batch.name, self.files(batch).work_folders])
            self._host(batch.host).clean_up(batch.name, command)


def _kind_of(shape: Shape, host: Host) -> str:
    with contextlib.suppress(TryLater), host.session() as session:
        return session.run(f"({homes.programs_setting(shape)}; sw_note_kind)").strip()
    return ""


def _all(batch: Batch, state: JobState) -> dict[int, JobState]:
    return dict.fromkeys(range(len(batch.jobs)), state)


def _job_states(batch: Batch, report: str) -> dict[int, JobState]:
    """Read the state of each job from what `swh_report` prints."""
    # A line that has no end yet may be half written.
    life, *lines = report.split("\n")[:-1]
    events = dict(line.partition(" ")[::2] for line in lines)
    death = JobEnd("infra_failed", _KILLED.format(batch.host))
    if life == "rebooted":
        death = JobEnd("lost", f"{batch.host} was rebooted")
    found = {}
    for job in range(len(batch.jobs)):
        state = partial(JobState, external_id=f"{batch.name}/{job}", host=batch.host)
        event = events.get(str(job), "")
        if event == "0":
            found[job] = state(JobEnd("succeeded"))
        elif event.isdigit():
            found[job] = state(JobEnd("infra_failed", f"its job exited with {event}", int(event)))
        elif event == "skipped":
            found[job] = state("skipped")
        elif life == "alive":
            found[job] = state("running" if event else "waiting")
        elif life != "absent":
            # If none began all are charged, or a batch that cannot run would be sent for ever.
            found[job] = state(death if event or not events else "skipped")
    return found


def _bundles(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and total + size > _BUNDLE_BYTES:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names


def _contents(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
