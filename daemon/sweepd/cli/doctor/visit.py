"""Sends the doctor's job as an ordinary run, and checks each thing that a sweep relies on."""

import base64
import hashlib
import os
import re
import time
from collections.abc import Iterator
from importlib import resources

from sweepd.cli.common import note
from sweepd.cli.doctor.checks import Check
from sweepd.cli.doctor.host import host_checks
from sweepd.cli.following import start
from sweepd.client._transport import Transport
from sweepd.model.base.errors import Refused, SweepdError, suggestion
from sweepd.model.base.sending import host_env
from sweepd.model.base.values import FINAL_PHASES, Json

INPUT_BYTES = 2**16
# The output must be too large for the database, and with S3 too large for a job's log as well.
COPIES, COPIES_WITH_S3 = 17, 68
OUTAGE_SECONDS, CANCEL_SECONDS = 10, 10
_CANNOT_UPLOAD = "the image needs curl or GNU wget"
_FIXES = {
    "rejected": "the backend or the host will not run such a job",
    "expired": "the backend did not start it; look at its queue and its free capacity",
    "lost": "the backend lost it; look at its hosts, and try again",
    "infra_failed": "it may pass if tried again; if not, look at the host and at storage",
    "out_of_memory": "raise resources.memory",
}


class Visit:
    def __init__(self, client: Transport, status: Json, executor: str, keys: Json) -> None:
        """`status` is the daemon's, as it was before. `keys` are those that the user chose."""
        self._client, self._executor = client, executor_in(status, executor)
        self._input, self._keys = os.urandom(INPUT_BYTES), keys
        self._copies = COPIES_WITH_S3 if status["storage"]["type"] == "s3" else COPIES
        self.run: int | None = None

    def submission(self) -> Json:
        from sweepd.plugin import launcher  # too heavy for `--help`

        env = {
            "DOCTOR_COPIES": self._copies,
            "DOCTOR_SECRETS": " ".join(self._keys.get("secrets", ())),
            "DOCTOR_COUNT": launcher.counting_command("any")[2],
        }
        content = self._keys | {
            "script": launcher.compact((resources.files(__package__) / "probe.sh").read_text()),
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
        if self._copies > COPIES and any(_CANNOT_UPLOAD in check.detail for check in found):
            lack = f"an item with outputs over 4 MiB would fail: {_CANNOT_UPLOAD}"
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
        """Until it ends, time is up, or the executor's calls have failed for some time."""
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
