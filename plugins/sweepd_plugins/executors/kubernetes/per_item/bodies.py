"""The resource for one task: a manifest's, or a plain Job where the image has no shell."""

from sweepd.plugin import Batch, Json, Refused, Shape, Task
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes.per_item import adaptors, manifests
from sweepd_plugins.executors.kubernetes.settings import Adaptor
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site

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
    """The manifest as it was when the run began."""
    shape = batch.shape
    if not shape.settings.manifest:
        return {"apiVersion": JOB_API, "kind": "Job", "metadata": {}}
    text = batch.pins.get("manifest") or manifests.read_text(shape)
    return manifests.parse(text, shape.settings.manifest)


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
    for pod in manifests.pod_templates(body):
        # A manifest's own variables win, and come last, where they can refer to the others.
        main = pod["spec"]["containers"][0]
        main["env"] = podspec.merged(podspec.variables(task.env), main.get("env") or [])
        pod.update(podspec.customised(pod, site, name))
    if adaptor is adaptors.JOB and isinstance(spec := body.get("spec"), dict):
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
        body = manifests.fill(template, {**task.env, **task.values, **image})
    except Refused as refusal:
        raise Refused(f"kubernetes.manifest: {batch.shape.settings.manifest}: {refusal}") from None
    for holder in manifests.image_holders(body):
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
