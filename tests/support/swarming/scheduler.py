"""The stand-in's tasks, and the queue that takes them to bots."""

import json
import threading
import time
from dataclasses import dataclass, field

from tests.support.swarming.bot import Bot
from tests.support.swarming.cipd import Cipd
from tests.support.swarming.pubsub import TOPIC


@dataclass(eq=False)
class Task:
    id: str
    request: dict
    result: dict
    stdout: bytearray = field(default_factory=bytearray)
    killing: bool = False
    held: bool = False
    """No bot takes it."""
    expires_now: bool = False
    dies_when: object = None
    """A function of the task. The bot dies when it is true."""

    @property
    def properties(self):
        return self.request["task_slices"][0]["properties"]

    @property
    def state(self):
        return self.result["state"]

    def tagged(self, key):
        return [tag.partition(":")[2] for tag in self.result["tags"] if tag.startswith(f"{key}:")]


class Scheduler:
    def __init__(self, folder):
        self.folder = folder
        self.pool = "bench"
        self.cas_folder = folder / "cas"
        self.cas_folder.mkdir(parents=True)
        self.cipd = Cipd()
        self.template_packages = []
        """What the pool's template adds to every task."""
        self.pubsub = None
        self.bot_path = "/usr/bin:/bin"
        self.most_stdout = 100 * 2**20
        """What a task prints past this is dropped."""
        self.second = 1.0
        """How long a second of a task's expiry and timeouts lasts."""
        self.on_new_task = lambda task: None
        """May set the task's `held`, `expires_now` or `dies_when`."""
        self.tasks = {}
        self.bots = []
        self.closing = False
        self.changed = threading.Condition()
        self._pending = {}
        self._threads = []

    def add_bot(self, name, **dimensions):
        bot = Bot(self, name, **{"os": ["Linux"]} | dimensions)
        self.bots.append(bot)
        self._spawn(self._serve, bot)
        return bot

    def start(self):
        self._spawn(self._expire_tasks)

    def stop(self):
        with self.changed:
            self.closing = True
            self.changed.notify_all()
        for thread in self._threads:
            thread.join()

    def enqueue(self, task):
        with self.changed:
            self.on_new_task(task)
            self.tasks[task.id] = self._pending[task.id] = task
            if not task.held:  # or each bot would search the whole queue again, in vain
                self.changed.notify_all()

    def let_go(self, *tasks):
        """Let bots take these tasks, or all that were held."""
        with self.changed:
            for task in tasks or self._pending.values():
                task.held = False
            self.changed.notify_all()

    def end(self, task, state, **fields):
        with self.changed:
            self._pending.pop(task.id, None)
            task.result = task.result | {"state": state, "completed_ts": time.time(), **fields}
        self._announce(task)

    def forget(self, task):
        with self.changed:
            self._pending.pop(task.id, None)
            del self.tasks[task.id]

    def _spawn(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _serve(self, bot):
        def claimable():
            free = (task for task in self._pending.values() if not task.held + task.expires_now)
            return self.closing or next(filter(bot.matches, free), None)

        while True:
            with self.changed:
                task = self.changed.wait_for(claimable)
                if self.closing:
                    return
                del self._pending[task.id]
                task.result = task.result | {
                    "state": "RUNNING",
                    "run_id": f"{task.id[:-1]}1",
                    "bot_id": bot.name,
                    "started_ts": time.time(),
                    "bot_dimensions": [
                        {"key": key, "value": sorted(values)}
                        for key, values in sorted(bot.dimensions.items())
                    ],
                }
            self._announce(task)
            self.end(task, **bot.run(task))

    def _expire_tasks(self):
        servable = set()
        while not self.closing:
            with self.changed:
                for task in list(self._pending.values()):
                    asked = task.request["task_slices"][0]
                    waited = time.time() - task.result["created_ts"]
                    if task.expires_now or waited > asked["expiration_secs"] * self.second:
                        self.end(task, "EXPIRED")
                    elif task in servable or asked["wait_for_capacity"]:
                        continue
                    elif any(bot.matches(task) for bot in self.bots):
                        servable.add(task)
                    else:
                        self.end(task, "NO_RESOURCE")
                self.changed.wait_for(lambda: self.closing, timeout=0.05)

    def _announce(self, task):
        request = task.request
        if self.pubsub and request["pubsub_topic"] == TOPIC:
            data = {"task_id": task.id, "userdata": request["pubsub_userdata"]}
            token = request["pubsub_auth_token"]
            self.pubsub.publish(json.dumps(data).encode(), {"auth_token": token} if token else {})
