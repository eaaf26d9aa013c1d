"""Adaptors read a resource's status: whether it has ended, and which pods are its own."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sweepd.plugin import Json, Refused
from sweepd_plugins.executors.kubernetes import Adaptor, names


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


def adaptors_for(resources: Sequence[Json], declared: Adaptor | None) -> dict[str, Adaptor]:
    """Return the adaptor of each kind that has one. Resources of those kinds are an item's jobs."""
    found = {}
    for resource in resources:
        group, kind = resource["apiVersion"].rpartition("/")[0], resource["kind"]
        if (group, kind) in BUILT_IN_ADAPTORS:
            found[kind] = BUILT_IN_ADAPTORS[group, kind]
    kinds = list(dict.fromkeys(resource["kind"] for resource in resources))
    if declared:
        for key, expression in _expressions(declared).items():
            try:
                jmespath.compile(expression)
            except JMESPathError as error:
                raise Refused(f"kubernetes.adaptor.{key}: is not JMESPath: {error}") from None
        if declared.kind not in kinds and (declared.kind or len(kinds) > 1):
            raise Refused(
                "kubernetes.adaptor.kind: must name the kind in the manifest that the adaptor "
                f"reads; use one of: {', '.join(kinds)}"
            )
        found[declared.kind or kinds[0]] = declared
    if not found:
        held = " or ".join(dict.fromkeys(f"{x['kind']} of {x['apiVersion']}" for x in resources))
        raise Refused(
            f"kubernetes.manifest: no adaptor is built in for {held}; declare one in "
            "[kubernetes.adaptor], or use one of: "
            + ", ".join(kind for _, kind in BUILT_IN_ADAPTORS)
        )
    return found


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
