"""The methods of `swarming.v2.Tasks`, on decoded messages."""

import itertools
import re
import time

from tests.support.swarming import rules
from tests.support.swarming.scheduler import Task
from tests.support.swarming.wire import NOT_FOUND, PERMISSION_DENIED, RpcFailure, require

MAX_STDOUT = 16_384_000


class TasksApi:
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.request_uuids = {}
        self.may_list = True
        self.entry_errors = {}
        """Task id to the code that `BatchGetResult` gives in place of its result."""
        self._numbers = itertools.count(0x6F3A00000000001)

    def NewTask(self, request):
        scheduler = self.scheduler
        if (pool := rules.pool_of(request)) != scheduler.pool:
            raise RpcFailure(PERMISSION_DENIED, f"no permission in pool {pool!r}, or no such pool")
        rules.check_new_task(request)
        properties = request["task_slices"][0]["properties"]
        taken = {package["path"] for package in scheduler.template_packages}
        for each in rules.packages_of(properties) + properties["caches"]:
            require(each["path"] not in taken, f"{each['path']} is taken by the pool's template")
        if request["evaluate_only"]:
            return {}
        with scheduler.changed:
            task = self.request_uuids.get(request["request_uuid"]) or self._create(request)
        return {"task_id": task.id, "task_result": task.result}

    def _create(self, request):
        dimensions = request["task_slices"][0]["properties"]["dimensions"]
        tags = {*request["tags"], f"priority:{request['priority']}", f"realm:{request['realm']}"}
        tags |= {f"{pair['key']}:{pair['value']}" for pair in dimensions}
        task_id = f"{next(self._numbers):x}0"
        result = {"task_id": task_id, "state": "PENDING", "name": request["name"]}
        task = Task(task_id, request, result | {"tags": sorted(tags), "created_ts": time.time()})
        if request["request_uuid"]:
            self.request_uuids[request["request_uuid"]] = task
        self.scheduler.enqueue(task)
        return task

    def GetResult(self, request):
        return self._task(request["task_id"]).result

    def BatchGetResult(self, request):
        ids = request["task_ids"]
        require(1 <= len(ids) <= 1000, "task_ids: need 1 to 1000")
        require(rules.distinct(map(canonical, ids)), "task_ids: duplicate")
        return {"results": [{"task_id": task_id, **self._entry(task_id)} for task_id in ids]}

    def _entry(self, task_id):
        task = self.scheduler.tasks.get(canonical(task_id))
        if task and task_id not in self.entry_errors:
            return {"result": task.result}
        return {
            "error": {"code": self.entry_errors.get(task_id, NOT_FOUND), "message": "no result"}
        }

    def ListTaskStates(self, request):
        require(1 <= len(request["task_id"]) <= 1000, "task_id: need 1 to 1000")
        return {"states": [self._task(task_id).state for task_id in request["task_id"]]}

    def ListTasks(self, request):
        limit, tags = request["limit"] or 100, request["tags"]
        require(0 < limit <= 1000, "invalid limit")
        require(request["sort"] == "QUERY_CREATED_TS", "unsupported sort")
        if not self.may_list or f"pool:{self.scheduler.pool}" not in tags:
            raise RpcFailure(PERMISSION_DENIED, "no permission swarming.pools.listTasks")
        wanted = []
        for key, _, values in (tag.partition(":") for tag in tags):
            wanted.append({f"{key}:{value}" for value in values.split("|")})
        found = [
            task.result
            for task in reversed(list(self.scheduler.tasks.values()))
            if request["state"] in ("QUERY_ALL", f"QUERY_{task.state}")
            and all(choices.intersection(task.result["tags"]) for choices in wanted)
            and (not request["cursor"] or task.id < request["cursor"])
        ][:limit]
        return {"items": found, "cursor": found[-1]["task_id"] if len(found) == limit else ""}

    def GetStdout(self, request):
        offset, length = request["offset"], request["length"]
        require(offset >= 0 and length >= 0, "negative offset or length")
        task = self._task(request["task_id"])
        state = task.state
        end = offset + min(length or MAX_STDOUT, MAX_STDOUT)
        return {"output": bytes(task.stdout[offset:end]), "state": state}

    def CancelTask(self, request):
        task = self._task(request["task_id"])
        with self.scheduler.changed:
            if task.state == "PENDING":
                self.scheduler.end(task, "CANCELED")
                return {"canceled": True}
            running = task.state == "RUNNING"
            kills = running and request["kill_running"] and not task.killing
            task.killing |= kills
        return {"canceled": kills, "was_running": running}

    def _task(self, task_id):
        if task := self.scheduler.tasks.get(canonical(task_id)):
            return task
        raise RpcFailure(NOT_FOUND, "no such task")


def canonical(task_id):
    require(re.fullmatch("[0-9a-f]+[01]", task_id), f"bad task id {task_id!r}")
    return f"{task_id[:-1]}0"
