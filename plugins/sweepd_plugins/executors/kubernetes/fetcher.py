"""Brings an item's files to a manifest's pods, by an init container that runs the launcher."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from sweepd.plugin import JobEnd, Json, Refused, Shape, Task, launcher
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes.payload import VOLUME_MOUNT, Payload
from sweepd_plugins.executors.kubernetes.site import Site

_INPUTS = f"{podspec.WORK}/inputs"
_FOLDER_VARIABLES = ("SWEEPD_BUILT", "SWEEPD_IN")
_WORK_MOUNT = {"name": "sweepd-work", "mountPath": podspec.WORK}


def with_absolute_folders(task: Task) -> Task:
    """Return the task with the paths that its folders have in a manifest's pod."""
    folders = {name: f"{_INPUTS}/{path}" for name, path in _folders(task).items()}
    return replace(task, env={**task.env, **folders})


def _folders(task: Task) -> dict[str, str]:
    for_objects = {"SWEEPD_IN": ".sweepd-in"} if any(file.uri for file in task.inputs) else {}
    return for_objects | {name: task.env[name] for name in _FOLDER_VARIABLES if name in task.env}


class Fetcher:
    """A twin of a batch, each of whose tasks only leaves its working folder for the pod to use."""

    def __init__(self, site: Site) -> None:
        self._site = site
        batch, keep = site.batch, ["sh", "-c", f'mv "$PWD" {_INPUTS}']
        jobs = [[replace(task, argv=keep, env=_folders(task))] for task in batch.tasks]
        shape = Shape(
            sweep=batch.shape.sweep, folder=batch.shape.folder, settings=None, has_inputs=True
        )
        self._batch = replace(batch, shape=shape, jobs=jobs)
        self.payload = Payload(site, self._batch)

    def add_to(self, pods: Sequence[Json], task: Task) -> None:
        """Give these pod templates the task's files."""
        if not pods:
            raise Refused(
                f"kubernetes.manifest: holds no pod template to send {task.inputs[0].name} to; "
                "put the file in an image instead"
            )
        batch, (command, volume) = self._site.batch, self._created
        # The launcher exits with 0 whatever became of its task.
        checked = ["sh", "-c", f'"$@"; test -d {_INPUTS}', "sh", *command, str(task.position)]
        for pod in pods:
            spec, main = pod["spec"], pod["spec"]["containers"][0]
            image = batch.shape.image or main.get("image")
            fetcher = {
                "name": names.FETCHER,
                "image": batch.pins.get("images", {}).get(image, image),
                "command": checked,
                "env": podspec.variables({"TMPDIR": podspec.WORK}),
                "volumeMounts": [VOLUME_MOUNT],
            }
            alike = ("imagePullPolicy", "securityContext", "resources", "volumeMounts")
            fetcher = podspec.merged({key: main[key] for key in alike if key in main}, fetcher)
            spec["initContainers"] = [fetcher, *(spec.get("initContainers") or ())]
            for container in (*spec["initContainers"], *spec["containers"]):
                container["volumeMounts"] = [*(container.get("volumeMounts") or ()), _WORK_MOUNT]
            work = {"name": _WORK_MOUNT["name"], "emptyDir": {}}
            spec["volumes"] = [*(spec.get("volumes") or ()), work, volume]

    def failure(self, position: int, printed: Iterable[bytes]) -> JobEnd:
        """Explain, from what the init container printed, why a task's files did not arrive."""
        reader = launcher.JobReader(self._batch, position, self._site.folder / f"{position}.fetch")
        for chunk in printed:
            reader.feed(chunk)
        silent = JobEnd("rejected", "set the sweep's `image` to one that has `sh`")
        [seen] = reader.observe({position}, silent)
        said = b"".join(reader.log(position, 0)).decode(errors="replace").strip() or seen.reason
        outcome = seen.outcome if seen.outcome == "rejected" else "infra_failed"
        return JobEnd(outcome, f"its files could not be brought to its pod: {said}")

    @cached_property
    def _created(self) -> tuple[list[str], Json]:
        return self.payload.create()
