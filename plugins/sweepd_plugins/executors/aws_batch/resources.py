"""A sweep's `[resources]` in the sizes that Batch offers. Nothing is rounded down."""

import math

from sweepd.plugin import Json, Refused, Shape

_DEFAULT_MIB = 2048
_FARGATE_MIB = {
    0.25: [512, 1024, 2048],
    0.5: range(1024, 4097, 1024),
    1: range(2048, 8193, 1024),
    2: range(4096, 16385, 1024),
    4: range(8192, 30721, 1024),
    8: range(16384, 61441, 4096),
    16: range(32768, 122881, 8192),
    32: [61440, 122880, 249856],
}


def requirements(shape: Shape, fargate: bool) -> list[Json]:
    cpu = shape.cpu or 1
    mib = max(4, math.ceil(shape.memory / 2**20)) if shape.memory else _DEFAULT_MIB
    if fargate and shape.gpu:
        raise Refused("resources.gpu: Fargate has no GPUs; use an executor with an EC2 queue")
    cpu, mib = _fargate_size(cpu, mib) if fargate else (math.ceil(cpu), mib)
    amounts = {"VCPU": f"{cpu:g}", "MEMORY": mib, "GPU": shape.gpu}
    return [{"type": kind, "value": str(value)} for kind, value in amounts.items() if value]


def overrides(shape: Shape, fargate: bool) -> list[Json]:
    """For the user's own definition: only what the sweep sets, though Fargate needs a pair."""
    paired = fargate and (shape.cpu or shape.memory)
    asked = {"VCPU": shape.cpu or paired, "MEMORY": shape.memory or paired, "GPU": shape.gpu}
    return [entry for entry in requirements(shape, fargate) if asked[entry["type"]]]


def _fargate_size(cpu: float, mib: int) -> tuple[float, int]:
    for size, memories in _FARGATE_MIB.items():
        if size >= cpu and memories[-1] >= mib:
            return size, next(memory for memory in memories if memory >= mib)
    raise Refused("resources: Fargate offers at most 32 CPUs and 244GiB; ask for less, or use EC2")
