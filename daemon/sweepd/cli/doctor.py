"""`sweepd doctor`: runs one small real job, and checks what it shows of its executor and host."""

import base64
import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

import click

from sweepd.analysis.sheets import text_table
from sweepd.cli.common import Session, Status, command, note
from sweepd.cli.following import start
from sweepd.client._transport import Denied, Transport
from sweepd.model.base.errors import Refused, SweepdError, suggestion
from sweepd.model.base.files import parse_toml, read_text
from sweepd.model.base.sending import host_env
from sweepd.model.base.values import FINAL_PHASES, Json


class Check(NamedTuple):
    """What the doctor says of one thing."""

    name: str
    status: Literal["ok", "warning", "failed"]
    """`failed` would stop a run, and `warning` may disturb a measurement or rule a method out."""
    detail: str


BUSY_CPUS, BUSY_SHARE, STOLEN_SHARE = 0.3, 0.05, 0.02
_CPUS = "/sys/devices/system/cpu"
_UNSEEN = "the host does not show it, as is usual in a virtual machine"
_STEADIER = "or compare with --duet or --metric instructions"


def host_checks(facts: Mapping[str, str], *, is_local: bool) -> Iterator[Check]:
    yield _governor(set(facts.get("governors", "").split()))
    yield _turbo(facts.get("no_turbo", ""), facts.get("boost", ""))
    yield _smt(facts.get("smt", ""), is_local)
    yield _load(facts)
    yield _counters(facts.get("counter", ""))
    yield _duet(facts, is_local)


def _governor(governors: set[str]) -> Check:
    if others := sorted(governors - {"performance"}):
        fix = "run `cpupower frequency-set -g performance`"
        return Check("governor", "warning", f"{', '.join(others)} varies the clock; {fix}")
    return Check("governor", "ok", "performance" if governors else _UNSEEN)


def _turbo(no_turbo: str, boost: str) -> Check:
    if no_turbo == "0" or (boost == "1" and not no_turbo):
        fix = f"1 to {_CPUS}/intel_pstate/no_turbo" if no_turbo else f"0 to {_CPUS}/cpufreq/boost"
        return Check("turbo", "warning", f"on, so the clock follows the heat; write {fix}")
    return Check("turbo", "ok", "off" if no_turbo or boost else _UNSEEN)


def _smt(active: str, is_local: bool) -> Check:
    if active == "1":
        fix = f"write off to {_CPUS}/smt/control"
        if is_local:
            fix += ", or set `core_per_slot = true` on the executor"
        return Check("smt", "warning", f"on, so two threads of a core slow each other; {fix}")
    return Check("smt", "ok", "off" if active else _UNSEEN)


def _load(facts: Mapping[str, str]) -> Check:
    """Check for other work, from /proc/stat before and after a second in which the job slept."""
    try:
        before, after = (facts[key].split()[1:9] for key in ("ticks_before", "ticks_after"))
        ticks = [int(late) - int(early) for early, late in zip(before, after, strict=True)]
        _, _, _, idle, waiting, _, _, stolen = (each / sum(ticks) for each in ticks)
        cpus = int(facts["cpus"])
    except (KeyError, ValueError, ZeroDivisionError):
        return Check("load", "warning", "not known, because /proc/stat cannot be read there")
    busy = max(1 - idle - waiting - stolen, 0)
    found = f"other work kept {busy * cpus:.1f} of {cpus} CPUs busy"
    if stolen > STOLEN_SHARE:
        found += f", and the hypervisor took {stolen:.0%} of their time"
        return Check("load", "warning", f"{found}; use a dedicated host, {_STEADIER}")
    if busy * cpus > BUSY_CPUS and busy > BUSY_SHARE:
        return Check("load", "warning", f"{found}; stop it, {_STEADIER}")
    return Check("load", "ok", found)


def _counters(counter: str) -> Check:
    if counter == "hardware":
        return Check("counters", "ok", "perf counts instructions in hardware")
    if counter == "valgrind":
        found = "valgrind counts instructions; perf with hardware counters would be much faster"
        return Check("counters", "ok", found)
    fix = "install valgrind, or perf with kernel.perf_event_paranoid at 2 or less"
    return Check("counters", "warning", f"nothing can count instructions; {fix}")


def _duet(facts: Mapping[str, str], is_local: bool) -> Check:
    if not (is_local or facts.get("pins")):
        return Check("duet", "warning", "a job cannot be kept on one core; install taskset")
    if not (is_local or facts.get("bash")):
        return Check("duet", "warning", "CPU time is counted in steps of 10 ms; install bash")
    return Check("duet", "ok", "two builds can share one core")


INPUT_BYTES = 2**16
# The output must be too large for the database, and with S3 too large for a job's log as well.
COPIES, COPIES_WITH_S3 = 17, 68
OUTAGE_SECONDS, CANCEL_SECONDS = 10, 10
_FIXES = {
    "rejected": "the backend or the host will not run such a job",
    "expired": "the backend did not start it; look at its queue and its free capacity",
    "lost": "the backend lost it; look at its hosts, and try again",
    "infra_failed": "it may pass if tried again; if not, look at the host and at storage",
    "out_of_memory": "raise resources.memory",
}


class Probe:
    """Sends the doctor's job as an ordinary run, and checks each thing that a sweep relies on."""

    def __init__(self, client: Transport, status: Json, executor: str, keys: Json) -> None:
        """`status` is the daemon's, as it was before. `keys` are those that the user chose."""
        self._client, self._executor = client, executor_in(status, executor)
        self._input, self._keys = os.urandom(INPUT_BYTES), keys
        self._copies = COPIES_WITH_S3 if status["storage"]["type"] == "s3" else COPIES
        self._failed_with_no_uploader = False
        self.run: int | None = None

    def submission(self) -> Json:
        from sweepd.plugin import launcher  # too heavy for `--help`

        env = {
            "DOCTOR_COPIES": self._copies,
            "DOCTOR_SECRETS": " ".join(self._keys.get("secrets", ())),
            "DOCTOR_COUNT": launcher.counting_command("any")[2],
        }
        content = self._keys | {
            "script": launcher.compact(
                (resources.files(__package__) / "doctor_probe.sh").read_text()
            ),
            "env": env,
            "inputs": ["probe.bin"],
            "outputs": ["copies.bin"],
            "priority": 1000,
            "retry": {"infra_failed": 0, "lost": 0},
        }
        return {
            "content": content,
            "path": "doctor",
            "files": {"probe.bin": {"base64": base64.b64encode(self._input).decode()}},
            "mode": "doctor",
            "executor": self._executor["name"],
            "limit": 1,
            "env": {} if self._client.url else host_env(os.environ),
        }

    def checks(self, seconds: float) -> Iterator[Check]:
        found = list(self._try(seconds))
        # Such an image serves most sweeps well, so the rest is still worth checking.
        if self._copies > COPIES and self._failed_with_no_uploader:
            lack = "an item with outputs over 4 MiB would fail: the image needs curl or GNU wget"
            self._copies = COPIES
            found = [*self._try(seconds), Check("large outputs", "warning", lack)]
        yield from found

    def _try(self, seconds: float) -> Iterator[Check]:
        run = start(self._client, "/runs", self.submission())
        self.run, began = run["id"], time.monotonic()
        try:
            run, outage = self._wait(run, began + seconds)
        except KeyboardInterrupt:
            self._client.disconnect()
            self._client.cancel_run(run["id"], force=False, abandon=False)
            raise
        if run["phase"] in FINAL_PHASES:
            yield from self._of_the_job(run, time.monotonic() - began)
        else:
            self._give_up(run)
            why = run["reason"] or f"it is still {run['phase']}"
            late = f"not done in {seconds:g} s: {why}; if that is usual here, raise --timeout"
            yield Check("backend", "failed", outage) if outage else Check("job", "failed", late)
        yield self._clean_up()

    def _wait(self, run: Json, deadline: float) -> tuple[Json, str]:
        """Wait until the run ends, time is up, or the executor has been failing for a while."""
        well_at, said = time.monotonic(), {""}
        while run["phase"] not in FINAL_PHASES:
            run = self._client.wait_for_run(run["id"], 1)
            error, now = self._executor_now()["error"], time.monotonic()
            # The executor's error may be another run's.
            outage = error if error and error[:80] in run["reason"] else ""
            well_at = well_at if outage else now
            if now > deadline or now > well_at + OUTAGE_SECONDS:
                return run, outage
            if run["reason"] not in said and run["phase"] not in FINAL_PHASES:
                said.add(run["reason"])
                note(f"run {run['id']}: {run['reason']}")
        return run, ""

    def _give_up(self, run: Json) -> None:
        self._client.cancel_run(run["id"], force=False, abandon=False)
        if self._client.wait_for_run(run["id"], CANCEL_SECONDS)["phase"] not in FINAL_PHASES:
            self._client.cancel_run(run["id"], force=True, abandon=True)

    def _of_the_job(self, run: Json, seconds: float) -> Iterator[Check]:
        items = self._client.get(f"/runs/{run['id']}/items")
        if not (items and items[0]["attempts"]):
            yield Check("job", "failed", run["reason"])
            return
        attempt = items[0]["attempts"][-1]
        log = self._fetch("log").decode(errors="replace")
        facts = dict(re.findall(r"^doctor\.(\w+)=(.*)$", log, re.M))
        if attempt["outcome"] != "succeeded":
            self._failed_with_no_uploader = "no_uploader" in facts
            lines = [line for line in log.splitlines() if line and not line.startswith("doctor.")]
            words = [attempt["reason"], _FIXES.get(attempt["outcome"], "")]
            words += [f"its log ends: {' / '.join(lines[-3:])[-500:]}"] if lines else []
            yield Check("job", "failed", "; ".join(filter(None, words)))
            return
        where = f" on {attempt['host']}" if attempt["host"] else ""
        yield Check("job", "ok", f"it was accepted, and ran{where}, in {seconds:.1f} s")
        yield from (Check("run", "warning", warning) for warning in run["warnings"])
        if attempt["log_incomplete"] or not {"began", "stderr", "ended"} <= facts.keys():
            fix = "let the daemon read the backend's logs, and have it keep them whole"
            yield Check("logs", "failed", f"part of the job's log did not arrive; {fix}")
            return
        yield Check("logs", "ok", "both streams arrived whole")
        yield from self._of_its_files(facts)
        if empty := facts.get("empty_secrets"):
            yield Check("secrets", "failed", f"empty in the job: {empty}; give each a value")
        elif self._keys.get("secrets"):
            yield Check("secrets", "ok", "each reached the job")
        yield from host_checks(facts, is_local=self._executor["type"] == "local")

    def _of_its_files(self, facts: dict[str, str]) -> Iterator[Check]:
        digest = hashlib.md5(self._input, usedforsecurity=False).hexdigest()
        if facts.get("input", "").startswith(digest):
            yield Check("inputs", "ok", "a file reached the job unchanged")
        else:
            yield Check("inputs", "failed", "the job could not read its file; see `sweepd logs`")
        storage = self._client.get("/status")["storage"]
        fix = "correct [storage] in the config, or the daemon's rights to it"
        try:
            is_whole = self._fetch("outputs/copies.bin") == self._input * self._copies
        except SweepdError as error:
            yield Check("storage", "failed", f"a file cannot be read back: {error}; {fix}")
            return
        if is_whole:
            yield Check("outputs", "ok", "a file came back unchanged")
        else:
            yield Check("outputs", "failed", "a file came back changed; is the job's disk full?")
        if storage["error"]:
            yield Check("storage", "failed", f"a file cannot be written: {storage['error']}; {fix}")
        else:
            yield Check("storage", "ok", f"{storage['type']}: a file was written and read back")

    def _fetch(self, part: str) -> bytes:
        return self._client.read(self._client.open("GET", f"/runs/{self.run}/items/0/{part}", {}))

    def _clean_up(self) -> Check:
        now = self._executor_now()
        if now["left_over"] <= self._executor["left_over"]:
            return Check("clean-up", "ok", "nothing is left on the backend")
        why = now["error"] or "the backend has not confirmed it"
        found = f"the job may be left on the backend: {why}; the daemon goes on trying to remove it"
        return Check("clean-up", "failed", found)

    def _executor_now(self) -> Json:
        return executor_in(self._client.get("/status"), self._executor["name"])


def executor_in(status: Json, name: str) -> Json:
    executors: dict[str, Json] = {each["name"]: each for each in status["executors"]}
    if name not in executors:
        raise Refused(f"the config has no executor {name!r}; {suggestion(name, executors)}")
    return executors[name]


_BORROWED = ("image", "resources", "secrets", "vars")


@command("doctor")
@click.argument("executor", required=False)
@click.option("--image", metavar="IMAGE", help="For a backend that runs containers.")
@click.option(
    "--sweep",
    type=click.Path(path_type=Path),
    help="Use this file's executor, image, resources, secrets and settings, and try its forge.",
)
@click.option(
    "--request",
    type=click.IntRange(min=1),
    metavar="NUMBER",
    help="With --sweep: write a status and a comment to this pull request.",
)
@click.option("--timeout", metavar="DURATION", default="5m", help="For each job; 5m by default.")
def doctor(
    session: Session,
    executor: str | None,
    image: str | None,
    sweep: Path | None,
    request: int | None,
    timeout: str,
) -> Status:
    """Try an executor with one small job: what would stop a run, or disturb a measurement?

    Exit status: 0 nothing failed, 1 something did.
    """
    seconds = _seconds(timeout)
    own = parse_toml(read_text(sweep), str(sweep)) if sweep else {}
    name = executor or str(own.get("executor", "local"))
    status = session.client.get("/status")
    kind = executor_in(status, name)["type"]
    keys = _borrowed(own, kind) | ({"image": image} if image else {})
    checks = [
        *_daemon_checks(status),
        *_forge_checks(session.client, own, sweep or Path(), request),
        *_executor_checks(session.client, name, keys, seconds),
    ]
    session.show({"executor": name, "checks": [check._asdict() for check in checks]}, _text)
    return Status.FAILED if any(check.status == "failed" for check in checks) else Status.DONE


def _seconds(timeout: str) -> float:
    from sweepd.model.base.tables import Table, TimeLimit, validate  # `--help` needs no pydantic

    class Flags(Table):
        timeout: TimeLimit

    return validate(Flags, {"timeout": timeout}, "doctor").timeout


def _borrowed(sweep: Json, executor_type: str) -> Json:
    """The keys that the job takes from the user's sweep.

    They include the axes that are plain lists, whose first values fill any placeholders.
    """
    keys = {key: sweep[key] for key in (*_BORROWED, executor_type) if key in sweep}
    if not all(isinstance(keys.get(key, {}), dict) for key in ("secrets", executor_type)):
        raise Refused(
            f"--sweep: `secrets` and `{executor_type}` must be tables; see `sweepd check`"
        )
    tables = [sweep.get(table) for table in ("matrix", "candidates")]
    axes = (axis for table in tables if isinstance(table, dict) for axis in table.items())
    return keys | {"matrix": {name: each[:1] for name, each in axes if isinstance(each, list)}}


def _daemon_checks(status: Json) -> Iterator[Check]:
    yield from (Check("daemon", "warning", problem) for problem in status["problems"])
    if not status["problems"]:
        yield Check("daemon", "ok", f"sweepd {status['daemon']['version']}")


def _forge_checks(
    client: Transport, sweep: Json, path: Path, request: int | None
) -> Iterator[Check]:
    """Has the daemon try the forge of the sweep's pull-requests trigger, if there is one."""
    triggers, source = sweep.get("triggers"), sweep.get("source")
    tables = (
        [each for each in triggers if isinstance(each, dict)] if isinstance(triggers, list) else []
    )
    trigger = next((each for each in tables if each.get("type") == "pull-requests"), None)
    if trigger is None:
        if request:
            raise Refused("--request: needs --sweep, with a file that has a pull-requests trigger")
        return
    asked = {key: trigger[key] for key in ("forge", "repository") if key in trigger}
    asked |= {"folder": str(path.parent.absolute()), "request": request}
    if isinstance(source, dict):
        asked |= {key: source.get(key) for key in ("git", "branch")}
    if not trigger.get("advisory"):
        asked["sweep"] = sweep.get("name", path.stem)
    for check in client.post("/forges/check", asked):
        yield Check(f"forge {check['name']}", check["status"], check["detail"])


def _executor_checks(client: Transport, name: str, keys: Json, seconds: float) -> Iterator[Check]:
    status = client.get("/status")
    try:
        hosts = client.post("/plan", Probe(client, status, name, keys).submission())["hosts"]
    except Denied:
        raise
    except Refused as error:
        found = str(error).replace("doctor: ", "").replace("\n", "; ")
        if found.startswith("image:") and "image" not in keys:
            found = "this executor runs containers; name the image of your sweeps with --image"
        yield Check("settings", "failed", found)
        return
    yield Check("settings", "ok", "the executor takes such a job")
    if len(hosts) < 2:
        yield from Probe(client, status, name, keys).checks(seconds)
        return
    # One job would go to a host that is well, and say nothing of the others.
    kind = executor_in(status, name)["type"]
    for host in hosts:
        settings = {kind: keys.get(kind, {}) | {"hosts": [host]}}
        for check in Probe(client, client.get("/status"), name, keys | settings).checks(seconds):
            yield check._replace(name=f"{check.name} on {host}")


def _text(found: Json) -> str:
    rows = [[check["status"], check["name"], check["detail"]] for check in found["checks"]]
    return text_table(["status", "check", "detail"], rows, set())
