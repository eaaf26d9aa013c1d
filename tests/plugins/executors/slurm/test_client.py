"""What is asked of Slurm and how its answers are read. These tests need no cluster."""

import os

import pytest

from sweepd.plugin import Shape
from sweepd_plugins.executors.slurm import SlurmConfig, SlurmSettings
from sweepd_plugins.executors.slurm.client import Slurm, job_flags, refusal_of


@pytest.mark.parametrize(("partitions", "is_rejected"), [("short", True), ("long,short", False)])
def test_a_time_limit_is_final_only_in_a_single_partition(
    tmp_path, monkeypatch, partitions, is_rejected
):
    fields = f"s/%i/7/; s/%T/PENDING/; s/%j/b.0/; s/%P/{partitions}/; s/%r/PartitionTimeLimit/"
    squeue = tmp_path / "squeue"
    squeue.write_text(f"#!/bin/sh\necho \"$*\" | sed 's/.*--format=//; {fields}'\n")
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    [entry] = Slurm(None).queue()
    assert bool(refusal_of(entry)) == is_rejected


@pytest.mark.parametrize(
    ("fields", "minutes"), [({}, 7), ({"duet": True}, 9), ({"measures": ["instructions"]}, 107)]
)
def test_the_time_limit_covers_every_execution(tmp_path, fields, minutes):
    shape = Shape(
        sweep="s", folder=tmp_path, settings=SlurmSettings(), timeout=60, grace=0, **fields
    )
    assert f"--time={minutes}" in job_flags(SlurmConfig(work_dir="/shared"), shape, 1)
