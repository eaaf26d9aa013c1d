"""Builds the resource for one task from a user's manifest, and reads its status by an adaptor."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jmespath
import yaml
from jmespath.exceptions import JMESPathError

from sweepd.plugin import Batch, Json, Refused, Shape, Task, read_file
from sweepd.plugin._internal import render
from sweepd_plugins.executors.kubernetes import Adaptor, names, podspec
from sweepd_plugins.executors.kubernetes.podspec import literal
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site

_ONLY_A_PLACEHOLDER = re.compile(r"\$\{\{[^{}]*\}\}")
_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
_ALWAYS_TEXT = ("labels", "annotations", "nodeSelector", "matchLabels")
_EXPANDED_LISTS = ("command", "args", "env")


class _Unquoted(str):
    """A lone placeholder without quotes, which may stand for a number or a boolean."""


class _Loader(yaml.SafeLoader):
    def construct_text(self, node: yaml.ScalarNode) -> str:
        lone = node.style is None and _ONLY_A_PLACEHOLDER.fullmatch(node.value)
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


def parse(text: str, file: str) -> Json:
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
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise refusal("must hold exactly one resource")
    resource: Json = documents[0]
    for key in ("apiVersion", "kind"):
        if not isinstance(resource.get(key), str) or "${{" in resource[key]:
            raise refusal(f"needs `{key}`, without a placeholder")
    if not isinstance(resource.setdefault("metadata", {}), dict):
        raise refusal("`metadata` must be a mapping")
    return resource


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

    result: Json = filled(template, values, typed=True)
    return result


def _tables(part: Any) -> Iterator[Json]:
    if isinstance(part, dict):
        yield part
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _tables(each)


def image_holders(resource: Json) -> list[Json]:
    """Return containers, and whatever else names an image."""
    return [table for table in _tables(resource) if isinstance(table.get("image"), str)]


def pod_templates(resource: Json) -> list[Json]:
    def is_template(table: Json) -> bool:
        spec = table.get("spec")
        containers = spec.get("containers") if isinstance(spec, dict) else None
        return isinstance(containers, list) and bool(containers) and isinstance(containers[0], dict)

    return list(filter(is_template, _tables(resource)))


def _by_conditions(success: str, pods: dict[str, str]) -> Adaptor:
    # Types are tested, never reasons: those differ from one operator's release to the next.
    holds = "status.conditions[?type=='{}' && status=='True']".format
    return Adaptor(
        succeeded=holds(success),
        failed=holds("Failed"),
        reason=f"{holds('Failed')} | [0].[reason, message] | [?@] | join(': ', @ || `[]`)",
        pods=pods,
    )


_NAME = "metadata.name"
_TRAINING = {"training.kubeflow.org/job-name": _NAME}
_JOBSET = {"jobset.sigs.k8s.io/jobset-name": _NAME}

JOB_ADAPTOR = _by_conditions("Complete", {"batch.kubernetes.io/controller-uid": "metadata.uid"})
BUILT_IN_ADAPTORS = {
    ("batch", "Job"): JOB_ADAPTOR,
    ("jobset.x-k8s.io", "JobSet"): _by_conditions("Completed", _JOBSET),
    ("kubeflow.org", "MPIJob"): _by_conditions(
        "Succeeded", _TRAINING | {"training.kubeflow.org/job-role": "'launcher'"}
    ),
    ("kubeflow.org", "PyTorchJob"): _by_conditions("Succeeded", _TRAINING),
    ("kubeflow.org", "TFJob"): _by_conditions("Succeeded", _TRAINING),
    ("trainer.kubeflow.org", "TrainJob"): _by_conditions(
        "Complete", _JOBSET | {"jobset.sigs.k8s.io/replicatedjob-name": "['node', 'launcher']"}
    ),
    ("ripsaw.cloudbulldozer.io", "Benchmark"): Adaptor(
        succeeded="status.state == 'Complete'",
        failed="status.state == 'Failed'",
        reason="status.message",
        pod_names=["spec.workload.name", "status.suuid"],
    ),
}


def adaptor_for(resource: Json, declared: Adaptor | None) -> Adaptor:
    if declared:
        for key, expression in _expressions(declared).items():
            try:
                jmespath.compile(expression)
            except JMESPathError as error:
                raise Refused(f"kubernetes.adaptor.{key}: is not JMESPath: {error}") from None
        return declared
    group = resource["apiVersion"].rpartition("/")[0]
    if adaptor := BUILT_IN_ADAPTORS.get((group, resource["kind"])):
        return adaptor
    raise Refused(
        f"kubernetes.manifest: no adaptor is built in for {resource['kind']} of "
        f"{resource['apiVersion']}; declare one in [kubernetes.adaptor], or use one of: "
        + ", ".join(kind for _, kind in BUILT_IN_ADAPTORS)
    )


def _expressions(adaptor: Adaptor) -> dict[str, str]:
    return (
        adaptor.model_dump(include={"succeeded", "failed", "reason"}, exclude_none=True)
        | {f"pods.{label}": expression for label, expression in adaptor.pods.items()}
        | {f"pod_names[{at}]": expression for at, expression in enumerate(adaptor.pod_names)}
    )


@dataclass(frozen=True)
class PodChoice:
    selector: str
    name_parts: tuple[str, ...]


@dataclass(frozen=True)
class ResourceStatus:
    succeeded: bool
    failure: str
    """Empty unless it has failed."""
    pods: PodChoice | None
    """None until the resource says enough to tell its pods from others."""


def read_status(adaptor: Adaptor, resource: Json) -> ResourceStatus:
    def value(expression: str) -> Any:
        try:
            return jmespath.search(expression, resource)
        # A function or comparison met a field that the controller has yet to fill.
        except (jmespath.exceptions.JMESPathTypeError, TypeError):
            return None
        except JMESPathError as error:
            raise Refused(f"kubernetes.adaptor: {expression!r} fails: {error}") from None

    failure = ""
    if value(adaptor.failed):
        reason = adaptor.reason and value(adaptor.reason)
        failure = f"{resource['kind']} failed" + (f": {_text(reason)}" if reason else "")
    labels = {label: value(expression) for label, expression in adaptor.pods.items()}
    parts = [value(expression) for expression in adaptor.pod_names]
    pods = None
    if all(each not in (None, "", []) for each in (*labels.values(), *parts)):
        wanted = {
            label: [_text(one) for one in each] if isinstance(each, list) else _text(each)
            for label, each in labels.items()
        }
        pods = PodChoice(names.selector(wanted), tuple(map(_text, parts)))
    return ResourceStatus(not failure and bool(value(adaptor.succeeded)), failure, pods)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


_MAX_ARGUMENT = 128 * 1024 - 1


def refuse_launcher_features(shape: Shape, why: str) -> None:
    used = {
        "steps.before": shape.before is not None,
        "steps.after": shape.after is not None,
        "warmup": shape.warmup,
        "inputs": shape.has_inputs,
        "outputs": shape.outputs,
    }
    for key, is_used in used.items():
        if is_used:
            raise Refused(f"{key}: cannot be used {why}")


def template_of(batch: Batch) -> Json:
    """Return the manifest as it was when the run began."""
    shape = batch.shape
    if not shape.settings.manifest:
        return {"apiVersion": JOB_API, "kind": "Job", "metadata": {}}
    text = batch.pins.get("manifest") or read_text(shape)
    return parse(text, shape.settings.manifest)


def body_for(site: Site, template: Json, adaptor: Adaptor, task: Task) -> Json:
    batch = site.batch
    if task.previous is not None:
        raise Refused("previous: needs an image with `sh`, and no `kubernetes.manifest`")
    if "SWEEPD_IN" in task.env:
        raise Refused(
            "needs: an earlier stage's outputs can only be handed to an image with `sh`, "
            "and no `kubernetes.manifest`"
        )
    if batch.shape.settings.manifest:
        body = _from_manifest(batch, template, task)
    else:
        body = template | {"spec": {"template": _direct_pod(batch, task)}}
    name = names.resource_name(batch.name, task.position)
    for pod in pod_templates(body):
        # A manifest's own variables win, and come last, where they can refer to the others.
        main = pod["spec"]["containers"][0]
        main["env"] = podspec.merged(podspec.variables(task.env), main.get("env") or [])
        pod.update(podspec.customised(pod, site, name))
    if adaptor is JOB_ADAPTOR and isinstance(spec := body.get("spec"), dict):
        if "backoffLimitPerIndex" not in spec:
            spec.setdefault("backoffLimit", 0)
        # A shorter life would take the logs away before they are read.
        spec["ttlSecondsAfterFinished"] = JOB_TTL_SECONDS
    own = {"name": name, "namespace": site.namespace}
    body["metadata"] = podspec.merged(body["metadata"], podspec.metadata(batch)) | own
    body["metadata"].pop("generateName", None)
    return body


def _from_manifest(batch: Batch, template: Json, task: Task) -> Json:
    image = {"image": batch.shape.image} if batch.shape.image else {}
    try:
        body = fill(template, {**task.env, **task.values, **image})
    except Refused as refusal:
        raise Refused(f"kubernetes.manifest: {batch.shape.settings.manifest}: {refusal}") from None
    for holder in image_holders(body):
        holder["image"] = batch.pins.get("images", {}).get(holder["image"], holder["image"])
    return body


def _direct_pod(batch: Batch, task: Task) -> Json:
    shape = batch.shape
    why = f"with {shape.image}, which has no `sh`; remove it, or choose an image with a shell"
    refuse_launcher_features(shape, why)
    if shape.script is not None:
        raise Refused(f"script: {shape.image} has no `sh`; write a `command`, or change the image")
    if any(len(text.encode()) > _MAX_ARGUMENT for text in (*task.argv, *task.env.values())):
        raise Refused("command: Linux takes no argument or variable of 128 KiB; shorten it")
    pod = podspec.own_template(batch, list(map(podspec.literal, task.argv)), shape.grace)
    folders = {"TMPDIR": podspec.WORK, "SWEEPD_OUT": podspec.WORK}
    pod["spec"]["containers"][0]["env"] = podspec.variables(folders)
    return pod
