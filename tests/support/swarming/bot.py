"""A bot that really runs a task, in the way of LUCI's `run_isolated`."""

import base64
import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

from tests.support.swarming.cas import Store
from tests.support.swarming.rules import packages_of

CIPD_CLIENT = {"package_name": "infra/tools/cipd/linux-amd64", "version": "c" * 40}


class Bot:
    def __init__(self, server, name, **dimensions):
        self.server = server
        self.name = name
        self.dimensions = {"id": [name], "pool": [server.pool], **dimensions}
        self.home = server.folder / "bots" / name

    def matches(self, task):
        return all(
            set(pair["value"].split("|")) & set(self.dimensions.get(pair["key"], ()))
            for pair in task.properties["dimensions"]
        )

    def run(self, task):
        """The fields of the task's final result."""
        work = self.home / "w"
        root, out = work / "ir", work / "io"
        for folder in root, out, work / "it":
            folder.mkdir(parents=True)
        try:
            result = self._install(task.properties, root)
            if "state" not in result:
                result |= self._execute(task, work)
            if result["state"] == "BOT_DIED":
                return {"state": "BOT_DIED", "internal_failure": True}
            return result | self._upload(task.properties, out)
        finally:
            shutil.rmtree(work, ignore_errors=True)

    def _install(self, properties, root):
        refused = {"state": "CLIENT_ERROR", "internal_failure": True}
        packages = packages_of(properties) + self.server.template_packages
        pins = [self.server.cipd.install(package, root) for package in packages]
        if None in pins:
            return refused | {"missing_cipd": [packages[pins.index(None)]]}
        if inputs := properties["cas_input_root"]:
            digest = "{hash}/{size_bytes}".format(**inputs["digest"])
            try:
                Store(self.server.cas_folder, inputs["cas_instance"]).download(digest, root)
            except KeyError:
                return refused | {"missing_cas": [inputs]}
        for cache in properties["caches"]:
            kept, link = self.home / "caches" / cache["name"], root / cache["path"]
            kept.mkdir(parents=True, exist_ok=True)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(kept)
        return {"cipd_pins": {"client_package": CIPD_CLIENT, "packages": pins}} if pins else {}

    def _upload(self, properties, out):
        if not properties["cas_input_root"] or not os.listdir(out):
            return {}
        instance = properties["cas_input_root"]["cas_instance"]
        digest, size = Store(self.server.cas_folder, instance).archive(out).split("/")
        digest = {"hash": digest, "size_bytes": int(size)}
        return {"cas_output_root": {"cas_instance": instance, "digest": digest}}

    def _execute(self, task, work):
        def expand(text):
            text = text.replace("${ISOLATED_OUTDIR}", str(work / "io"))
            return text.replace("${SWARMING_TASK_ID}", task.id).replace("${EXECUTABLE_SUFFIX}", "")

        properties = task.properties
        secret = base64.b64encode(properties["secret_bytes"]).decode()
        context = Path(work, "it", "luci_context.json")
        context.write_text(json.dumps({"realm": {}, "swarming": {"secret_bytes": secret}}))
        env = {"PATH": self.server.bot_path, "HOME": str(self.home), "TMPDIR": str(work / "it")}
        env |= {"LUCI_CONTEXT": str(context), "SWARMING_TASK_ID": task.id}
        env |= {"SWARMING_BOT_ID": self.name}
        env |= {pair["key"]: expand(pair["value"]) for pair in properties["env"] if pair["value"]}
        began = time.monotonic()
        try:
            process = subprocess.Popen(
                [expand(argument) for argument in properties["command"]],
                cwd=work / "ir" / properties["relative_cwd"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError:
            task.stdout += b"<The executable does not exist, or the command line is too long>\n"
            return {"state": "COMPLETED", "exit_code": 1, "failure": True}
        with process:
            state = self._supervise(task, process)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        code, duration = process.returncode, time.monotonic() - began
        return {"state": state, "exit_code": code, "failure": bool(code), "duration": duration}

    def _supervise(self, task, process):
        """Copy the output until the process ends, stopping it when Swarming would."""
        properties = task.properties
        began = heard = time.monotonic()
        state, kill_at, pipe = "COMPLETED", None, process.stdout.fileno()
        while True:
            ended = process.poll() is not None
            chunk = os.read(pipe, 2**16) if select.select([pipe], [], [], 0.02)[0] else None
            now, second = time.monotonic(), self.server.second
            if chunk:
                task.stdout += chunk[: self.server.most_stdout - len(task.stdout)]
                heard = now
            elif ended:
                return state
            elif chunk is not None:
                time.sleep(0.001)
            if self.server.closing or (task.dies_when and task.dies_when(task)):
                self._kill_own_processes(process)
                return "BOT_DIED"
            late = now - began > properties["execution_timeout_secs"] * second
            silent = 0 < properties["io_timeout_secs"] * second < now - heard
            if kill_at is None and (late or silent or task.killing):
                state = "TIMED_OUT" if late or silent else "KILLED"
                process.terminate()
                kill_at = now + (properties["grace_period_secs"] or float("inf"))
            if kill_at and now > kill_at and not ended:
                self._kill_own_processes(process)

    def _kill_own_processes(self, launcher):
        """Items leave the launcher's family and group, but keep this bot's private HOME."""
        launcher.kill()
        mark = b"HOME=" + os.fsencode(self.home)
        while found := [pid for pid in os.listdir("/proc") if mark in environment_of(pid)]:
            for pid in found:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)


def environment_of(pid):
    try:
        return Path("/proc", pid, "environ").read_bytes().split(b"\0") if pid.isdigit() else []
    except OSError:
        return []
