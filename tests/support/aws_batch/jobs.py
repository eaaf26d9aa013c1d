"""Jobs, and the machines that really run them."""

import collections
import contextlib
import os
import queue
import signal
import subprocess
import threading
import time
import uuid

from tests.support.aws_batch.rules import defined, overridden

FINAL = ("SUCCEEDED", "FAILED")
SPOT = {"statusReason": "Host EC2 (instance i-0123456789abcdef0) terminated."}
ARN = "arn:aws:batch:us-east-1:123456789012"


def now_ms():
    return int(time.time() * 1000)


class Job:
    """A plain job, an array's parent, or one of its children."""

    def __init__(self, request, definition, parent=None, index=None):
        self.request, self.definition, self.parent, self.index = request, definition, parent, index
        self.id = f"{parent.id}:{index}" if parent else str(uuid.uuid4())
        self.own_status, self.created_at = "SUBMITTED", now_ms()
        self.facts, self.container = {}, {}
        self.stopped_with = self.process = None
        self.visible = True
        self.runs = 0
        self.events = []
        size = 0 if parent else request.get("arrayProperties", {}).get("size", 0)
        self.children = [Job(request, definition, self, index) for index in range(size)]

    @property
    def status(self):
        if not self.children:
            return self.own_status
        states = {child.own_status for child in self.children}
        if states <= set(FINAL):
            return "FAILED" if "FAILED" in states else "SUCCEEDED"
        return "PENDING"

    def summary(self):
        summary = {"jobId": self.id, "jobName": self.request["jobName"], "status": self.status}
        if self.parent:
            summary["arrayProperties"] = {"index": self.index}
        return summary | {"createdAt": self.created_at} | self.facts

    def detail(self):
        detail = self.summary() | {
            "jobQueue": f"{ARN}:job-queue/{self.request['jobQueue']}",
            "jobDefinition": self.definition["jobDefinitionArn"],
        }
        container = {"image": defined(self.definition)["image"]} | self.container
        if "ecsProperties" in self.definition:
            task = {key: container.pop(key) for key in {"containerInstanceArn"} & container.keys()}
            detail["ecsProperties"] = {"taskProperties": [task | {"containers": [container]}]}
        else:
            detail["container"] = container
        if self.children:
            counts = collections.Counter(child.own_status for child in self.children)
            detail["arrayProperties"] = {"size": len(self.children), "statusSummary": counts}
        return detail

    def end(self, status, statusReason, **container):
        self.facts = self.facts | {"statusReason": statusReason, "stoppedAt": now_ms()}
        self.container = self.container | container
        self.own_status = status


class Fleet:
    """`fate(job)` may return a fault: see `FakeBatch`."""

    def __init__(self, folder, environment, slots):
        self.folder, self.environment = folder, environment
        self.fate = lambda job: None
        self.streams = {}
        self.most_at_once = 0
        self._running = set()
        self._lock = threading.RLock()
        self._queue = queue.SimpleQueue()
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(slots)]
        for worker in self._workers:
            worker.start()

    def enqueue(self, job):
        for leaf in job.children or [job]:
            with self._lock:
                if leaf.own_status not in FINAL:
                    leaf.own_status = "RUNNABLE"
                    self._queue.put(leaf)

    def terminate(self, job, ending, running_too=True):
        for leaf in job.children or [job]:
            with self._lock:
                if leaf.own_status in ("STARTING", "RUNNING"):
                    if running_too and not leaf.stopped_with:
                        leaf.stopped_with = ending
                        self._signal(leaf, signal.SIGTERM)
                        self._later(30, self._signal, leaf, signal.SIGKILL)
                elif leaf.own_status not in FINAL:
                    leaf.end("FAILED", **ending)

    def kill(self, job, ending=SPOT):
        """The machine goes, with no time for the job to upload anything."""
        job.stopped_with = ending
        self._signal(job, signal.SIGKILL)

    def close(self, jobs):
        for job in jobs:
            self.terminate(job, {"statusReason": "the stand-in is closing"})
        for _ in self._workers:
            self._queue.put(None)
        for worker in self._workers:
            worker.join()

    def _later(self, seconds, action, *arguments):
        timer = threading.Timer(seconds, action, arguments)
        timer.daemon = True
        timer.start()
        return timer

    def _signal(self, job, number):
        with self._lock, contextlib.suppress(ProcessLookupError):
            if job.process and number == signal.SIGKILL:
                os.killpg(job.process.pid, number)
            elif job.process:
                os.kill(job.process.pid, number)

    def _work(self):
        while job := self._queue.get():
            with self._lock:
                if job.own_status != "RUNNABLE":
                    continue
                fault = self.fate(job) or {}
                if "stuck" in fault:
                    job.facts = {"statusReason": fault["stuck"]} if fault["stuck"] else {}
                    continue
                job.own_status = "STARTING"
            self._attempt(job, fault)

    def _attempt(self, job, fault):
        name = f"{job.definition['jobDefinitionName']}/default/{uuid.uuid4().hex}"
        instance = "arn:aws:ecs:us-east-1:123456789012:container-instance/bench/5eed"
        job.container = {"logStreamName": name, "containerInstanceArn": instance}
        if "fails" in fault:
            job.end("FAILED", **fault["fails"])
            return
        try:
            self._start(job)
        except FileNotFoundError as error:
            reason = f'CannotStartContainerError: "{error.filename}": executable file not found'
            job.end("FAILED", "Task failed to start", reason=reason)
            return
        self.streams[name] = job.events
        code = self._follow(job, fault)
        ending = job.stopped_with or {"statusReason": "Essential container in task exited"}
        status = "FAILED" if code or job.stopped_with else "SUCCEEDED"
        job.end(status, **ending | ({} if ending is SPOT else {"exitCode": code}))

    def _start(self, job):
        container = defined(job.definition) | overridden(job.request)
        env = self.environment(job) | {"AWS_BATCH_JOB_ID": job.id, "AWS_BATCH_JOB_ATTEMPT": "1"}
        env |= {entry["name"]: entry["value"] for entry in container.get("environment", ())}
        if job.parent:
            env["AWS_BATCH_JOB_ARRAY_INDEX"] = str(job.index)
        with self._lock:
            job.process = subprocess.Popen(
                container["command"],
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            job.runs += 1
            job.facts, job.own_status = {"startedAt": now_ms()}, "RUNNING"
            self._running.add(job)
            self.most_at_once = max(self.most_at_once, len(self._running))
            if job.stopped_with:
                self._signal(job, signal.SIGTERM)

    def _follow(self, job, fault):
        timer = None
        if seconds := job.request.get("timeout", {}).get("attemptDurationSeconds"):
            ending = {"statusReason": "Job attempt duration exceeded timeout"}
            timer = self._later(seconds, self.terminate, job, ending)
        with job.process as process:
            for line in process.stdout:
                # CloudWatch keeps text, and has no empty events.
                if message := line.rstrip(b"\n").decode(errors="replace"):
                    job.events.append((now_ms(), message))
                if "dies_at" in fault and fault["dies_at"] in message:
                    self.kill(job, fault.get("ending", SPOT))
            with self._lock:
                job.process = None
                self._running.discard(job)
        if timer:
            timer.cancel()
        return process.returncode if process.returncode >= 0 else 128 - process.returncode
