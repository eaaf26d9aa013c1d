from pathlib import Path

import pytest

from sweepd.plugin import ExecutorContext, Refused, Shape
from sweepd.testing.executor_driver import MemoryStorage
from sweepd_plugins.executors.kubernetes import KubernetesConfig, KubernetesSettings
from sweepd_plugins.executors.kubernetes.executor import KubernetesExecutor

NODES = {"node_selector": {"pool": "bench"}}
TRAIN_JOB = "apiVersion: trainer.kubeflow.org/v1alpha1\nkind: TrainJob\n"
ADAPTOR = {"succeeded": "status.done", "failed": "status.[", "pods": {"job": "metadata.name"}}


@pytest.fixture
def check(tmp_path):
    (tmp_path / "train.yaml").write_text(TRAIN_JOB)
    (tmp_path / "other.yaml").write_text("apiVersion: example.com/v1\nkind: Trial\n")
    (tmp_path / "two.yaml").write_text(f"{TRAIN_JOB}---\napiVersion: v1\nkind: Service\n")
    context = ExecutorContext(name="cluster", scratch=Path(), storage=MemoryStorage())
    executor = KubernetesExecutor(KubernetesConfig(kubeconfig=str(tmp_path / "absent")), context)

    def check(settings, **fields):
        settings = KubernetesSettings.model_validate(settings)
        fields = {"image": "bench:1", **fields}
        return executor.check(Shape(sweep="s", folder=tmp_path, settings=settings, **fields))

    return check


def tuned(settings):
    return NODES | {"tuning": {"settings": settings}}


@pytest.mark.parametrize(
    ("settings", "fields", "fault"),
    [
        ({}, {"image": None}, "image: executor 'cluster' needs one"),
        ({}, {"image": "two words"}, "image: 'two words'"),
        ({"image_pull_policy": "always"}, {}, "image_pull_policy: use one of"),
        ({"labels": {"file": "a/b.txt"}}, {}, "kubernetes.labels: 'file'"),
        ({"labels": {"sweepd/batch": "x"}}, {}, "sweepd's own"),
        ({"volumes": [{"emptyDir": {}}]}, {}, r"volumes\[0\]: needs a `name`"),
        (tuned({"bootloader": {"cmdline": "nosmt"}}), {}, "bootloader plugin needs a reboot"),
        (tuned({"mine": {"type": "script"}}), {}, "script plugin is not supported"),
        ({"pod": {"tolerations": "all"}}, {}, "tolerations: must be a list"),
        ({"pod": {"restartPolicy": "OnFailure"}}, {}, r"use \[retry\]"),
        ({"pod": {"containers": [{"env": []}]}}, {}, "each have a `name`"),
        ({"pod": {"containers": [{"name": "main", "image": "x"}]}}, {}, "gets its `image`"),
        ({"pod": {"affinity": {"nodeAffinity": []}}}, {}, "pod.affinity"),
        ({"adaptor": ADAPTOR}, {}, "add `manifest`"),
        ({"manifest": "absent.yaml"}, {}, "cannot read .*absent.yaml"),
        ({"manifest": "other.yaml"}, {}, r"declare one in \[kubernetes.adaptor\]"),
        ({"manifest": "other.yaml", "adaptor": ADAPTOR}, {}, "adaptor.failed: is not JMESPath"),
        (
            {"manifest": "two.yaml", "adaptor": ADAPTOR | {"failed": "status.bad"}},
            {},
            "adaptor.kind: .* one of: TrainJob, Service",
        ),
        ({"manifest": "train.yaml"}, {"warmup": 1}, "warmup: cannot be used"),
        ({"manifest": "train.yaml"}, {"memory": 2**30}, "resources: .* no pod template"),
        ({"tuning": {"profile": "latency"}}, {}, "add `kubernetes.node_selector`"),
        (NODES | {"tuning": {"profile": "a\n[script]"}}, {}, "not the name of a profile"),
        (tuned({"sysctl": {"vm.x": "1\n[script]"}}), {}, "on one line"),
        (tuned({"sysctl": {"vm.x": "${f:exec:id}"}}), {}, "on one line"),
        (tuned({"main": {"include": "x"}}), {}, "not a TuneD plugin"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused_offline(check, settings, fields, fault):
    with pytest.raises(Refused, match=fault):
        check(settings, **fields)


def test_editing_a_manifest_changes_the_cache_key(check, tmp_path):
    before = check({"manifest": "train.yaml"}, image=None)
    (tmp_path / "train.yaml").write_text(f"{TRAIN_JOB}spec: {{}}")
    assert check({"manifest": "train.yaml"}).fingerprint != before.fingerprint
    assert not before.needs_command and not before.isolates


def test_settings_for_the_same_nodes_take_turns_and_share_one_pin(check):
    low, high = (check(tuned({"sysctl": {"vm.dirty_ratio": x}})) for x in (10, 40))
    assert low.locks == high.locks != []
    assert low.pin_key == high.pin_key
