"""Builds the resources for one task, from a user's manifest or for an image that has no shell."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sweepd.plugin import Batch, Json, Refused, Shape, Task, read_file
from sweepd.plugin._internal import render
from sweepd_plugins.executors.kubernetes import Adaptor, names, podspec
from sweepd_plugins.executors.kubernetes.adaptors import JOB_ADAPTOR
from sweepd_plugins.executors.kubernetes.podspec import literal
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site

_PLACEHOLDER = re.compile(r"\$\{\{[^{}]*\}\}")
_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
_ALWAYS_TEXT = ("labels", "annotations", "nodeSelector", "matchLabels", "selector")
_DATA_KINDS = ("ConfigMap", "Secret")
"""All their values are text, and none is an image."""
_EXPANDED_LISTS = ("command", "args", "env")


class _Unquoted(str):
    """A lone placeholder without quotes, which may stand for a number or a boolean."""


class _Loader(yaml.SafeLoader):
    def construct_text(self, node: yaml.ScalarNode) -> str:
        lone = node.style is None and _PLACEHOLDER.fullmatch(node.value)
        return _Unquoted(node.value) if lone else str(node.value)


for _tag in ("str", "timestamp", "value"):  # JSON has no dates, and `=` is just text
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)


def read_text(shape: Shape) -> str:
    path = Path(shape.folder, shape.settings.manifest)
    try:
        return io.TextIOWrapper(io.BytesIO(read_file(path)), encoding="utf-8-sig").read()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Refused(f"kubernetes.manifest: cannot read {path}: {cause}") from None


def parse(text: str, file: str) -> list[Json]:
    def refusal(fault: str) -> Refused:
        return Refused(f"kubernetes.manifest: {file}: {fault}")

    try:
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
        json.dumps(documents)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; inside [ ] or { }, put quotes around a placeholder" if "${{" in text else ""
        raise refusal(f"line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise refusal(f"is not YAML that Kubernetes takes: {error}") from None
    if not documents or not all(isinstance(each, dict) for each in documents):
        raise refusal("must hold a resource, or several with a line `---` between them")
    named = set()
    for number, resource in enumerate(documents, 1):
        for key in ("apiVersion", "kind"):
            if not isinstance(resource.get(key), str) or "${{" in resource[key]:
                raise refusal(f"resource {number} needs `{key}`, without a placeholder")
        if not isinstance(resource.setdefault("metadata", {}), dict):
            raise refusal(f"resource {number}: `metadata` must be a mapping")
        if name := resource["metadata"].get("name"):
            if (what := f"{resource['kind']} {name}") in named:
                raise refusal(f"holds {what} twice; rename one")
            named.add(what)
    return documents


def fill(template: Json, values: Mapping[str, str]) -> Json:
    """Fill the placeholders of a parsed template, so that no value is ever read as YAML."""
    escaped = {name: literal(value) for name, value in values.items()}

    def filled(part: Any, values: Mapping[str, str], typed: bool) -> Any:
        if isinstance(part, dict):
            return {render(key, values): below(key, part[key], values, typed) for key in part}
        if isinstance(part, list):
            return [filled(each, values, typed) for each in part]
        if not isinstance(part, str):
            return part
        text = str(render(part, values))
        if typed and isinstance(part, _Unquoted) and _NUMBER_OR_BOOLEAN.fullmatch(text):
            value = json.loads(text)
            return value if json.dumps(value) == text else text
        return text

    def below(key: Any, part: Any, values: Mapping[str, str], typed: bool) -> Any:
        if key in _EXPANDED_LISTS and isinstance(part, list):
            return filled(part, escaped, typed=False)
        return filled(part, values, typed and key not in _ALWAYS_TEXT)

    result: Json = filled(template, values, typed=template["kind"] not in _DATA_KINDS)
    return result


def _tables(part: Any) -> Iterator[Json]:
    if isinstance(part, dict):
        yield part
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _tables(each)


def image_holders(resources: Sequence[Json]) -> list[Json]:
    """Return containers, and whatever else names an image."""
    tables = _tables([each for each in resources if each["kind"] not in _DATA_KINDS])
    return [table for table in tables if isinstance(table.get("image"), str)]


def pod_templates(resource: Json | list[Json]) -> list[Json]:
    def is_template(table: Json) -> bool:
        spec = table.get("spec")
        containers = spec.get("containers") if isinstance(spec, dict) else None
        return isinstance(containers, list) and bool(containers) and isinstance(containers[0], dict)

    return list(filter(is_template, _tables(resource)))


_MAX_ARGUMENT = 128 * 1024 - 1


def refuse_launcher_features(shape: Shape, why: str) -> None:
    used = {
        "steps.before": shape.before is not None,
        "steps.after": shape.after is not None,
        "warmup": shape.warmup,
        "outputs": shape.outputs,
    }
    for key, is_used in used.items():
        if is_used:
            raise Refused(f"{key}: cannot be used {why}")


def templates_of(batch: Batch) -> list[Json]:
    """Return the manifest's resources as they were when the run began."""
    shape = batch.shape
    if not shape.settings.manifest:
        return [{"apiVersion": JOB_API, "kind": "Job", "metadata": {}}]
    text = batch.pins.get("manifest") or read_text(shape)
    return parse(text, shape.settings.manifest)


def bodies_for(
    site: Site, templates: Sequence[Json], adaptors: Mapping[str, Adaptor], task: Task
) -> list[Json]:
    """Return a task's resources, in the order in which they are to be created."""
    batch = site.batch
    if task.previous is not None:
        raise Refused("previous: needs an image with `sh`, and no `kubernetes.manifest`")
    if batch.shape.settings.manifest:
        bodies = _from_manifest(batch, templates, task)
    else:
        bodies = [templates[0] | {"spec": {"template": _direct_pod(batch, task)}}]
    item = names.resource_name(batch.name, task.position)
    jobs = [at for at, body in enumerate(bodies) if body["kind"] in adaptors]
    for at, body in enumerate(bodies):
        # Several resources keep their names, because they refer to one another by them.
        name = item if len(bodies) == 1 else body["metadata"].get("name") or f"{item}-{at}"
        own: Json = {"name": str(name), "namespace": site.namespace}
        own["labels"] = {names.RESOURCE: item}
        if len(jobs) > 1 and at in jobs:
            own["annotations"] = {names.ROLE: _role([templates[x] for x in jobs], jobs.index(at))}
        body["metadata"] = podspec.merged(body["metadata"], podspec.metadata(batch))
        body["metadata"] = podspec.merged(body["metadata"], own)
        body["metadata"].pop("generateName", None)
        for pod in pod_templates(body):
            # A manifest's own variables win, and come last, where they can refer to the others.
            main = pod["spec"]["containers"][0]
            main["env"] = podspec.merged(podspec.variables(task.env), main.get("env") or [])
            pod.update(podspec.customised(pod, site, item))
            if body["kind"] not in adaptors:
                pod["metadata"]["labels"][names.COMPANION] = "true"
                pod["spec"].setdefault("terminationGracePeriodSeconds", 1)
    for body in bodies:
        if isinstance(body.get("spec"), dict):
            _complete_spec(body, adaptors.get(body["kind"]), pod_templates(bodies))

    def order(body: Json) -> tuple[bool, bool, str, str]:
        # What pods use comes before them. As every manifest takes its names in the same order,
        # two items can never each hold a name that the other waits for.
        kind = body["kind"]
        return kind in adaptors, bool(pod_templates(body)), kind, body["metadata"]["name"]

    return sorted(bodies, key=order)


def _role(jobs: Sequence[Json], at: int) -> str:
    """Return a job's name less its placeholders or, if that is not unique, its number."""
    written = (str(each["metadata"].get("name", "")) for each in jobs)
    roles = [_PLACEHOLDER.sub("", name).strip("-") for name in written]
    return roles[at] if roles[at] and roles.count(roles[at]) == 1 else str(at)


def _complete_spec(body: Json, adaptor: Adaptor | None, pods: Sequence[Json]) -> None:
    spec = body["spec"]
    if adaptor is JOB_ADAPTOR:
        if "backoffLimitPerIndex" not in spec:
            spec.setdefault("backoffLimit", 0)
        # A shorter life would take the logs away before they are read.
        spec["ttlSecondsAfterFinished"] = JOB_TTL_SECONDS
    elif body["kind"] == "StatefulSet":
        spec.setdefault("persistentVolumeClaimRetentionPolicy", {"whenDeleted": "Delete"})
    elif body["kind"] == "Service" and isinstance(selector := spec.get("selector"), dict):
        # Other items' servers have the same labels, and must not answer this item's clients.
        served = (x for x in pods if selector.items() <= x["metadata"]["labels"].items())
        if pod := next(served, None):
            selector[names.RESOURCE] = pod["metadata"]["labels"][names.RESOURCE]


def _from_manifest(batch: Batch, templates: Sequence[Json], task: Task) -> list[Json]:
    image = {"image": batch.shape.image} if batch.shape.image else {}
    try:
        bodies = [fill(each, {**task.env, **task.values, **image}) for each in templates]
    except Refused as refusal:
        raise Refused(f"kubernetes.manifest: {batch.shape.settings.manifest}: {refusal}") from None
    for holder in image_holders(bodies):
        holder["image"] = batch.pins.get("images", {}).get(holder["image"], holder["image"])
    return bodies


def _direct_pod(batch: Batch, task: Task) -> Json:
    shape = batch.shape
    why = f"with {shape.image}, which has no `sh`; remove it, or choose an image with a shell"
    refuse_launcher_features(shape, why)
    if task.inputs:
        raise Refused(f"inputs: no file, such as {task.inputs[0].name}, can be sent {why}")
    if shape.script is not None:
        raise Refused(f"script: {shape.image} has no `sh`; write a `command`, or change the image")
    if any(len(text.encode()) > _MAX_ARGUMENT for text in (*task.argv, *task.env.values())):
        raise Refused("command: Linux takes no argument or variable of 128 KiB; shorten it")
    pod = podspec.own_template(batch, list(map(podspec.literal, task.argv)), shape.grace)
    folders = {"TMPDIR": podspec.WORK, "SWEEPD_OUT": podspec.WORK}
    pod["spec"]["containers"][0]["env"] = podspec.variables(folders)
    return pod
