"""How to tell, for each kind of resource, that it has ended and which pods did its work."""

import json
from dataclasses import dataclass
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sweepd.plugin import Json, Refused
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.settings import Adaptor


def _by_conditions(success: str, pods: dict[str, str]) -> Adaptor:
    """Types are tested, never reasons: those differ from one operator's release to the next."""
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

JOB = _by_conditions("Complete", {"batch.kubernetes.io/controller-uid": "metadata.uid"})
BUILT_IN = {
    ("batch", "Job"): JOB,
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
    if adaptor := BUILT_IN.get((group, resource["kind"])):
        return adaptor
    raise Refused(
        f"kubernetes.manifest: no adaptor is built in for {resource['kind']} of "
        f"{resource['apiVersion']}; declare one in [kubernetes.adaptor], or use one of: "
        + ", ".join(kind for _, kind in BUILT_IN)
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
class Reading:
    succeeded: bool
    failure: str
    """Empty unless it has failed."""
    pods: PodChoice | None
    """None until the resource says enough to tell its pods from others."""


def read(adaptor: Adaptor, resource: Json) -> Reading:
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
    return Reading(not failure and bool(value(adaptor.succeeded)), failure, pods)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
