"""The cache key: everything that can change an item's result, and nothing else.

A key is two halves. The first says which item it is, so that all keys that one item ever had
sort together. The second is a digest of named parts, which lets a miss be explained.
"""

import hashlib
import json
import re
from collections.abc import Mapping

from sweepd.model.base.templates import placeholders
from sweepd.model.base.values import Json, Params, as_text
from sweepd.model.sweep.keys import Sweep
from sweepd.model.sweep.mentions import command_texts

HALF = 16
IGNORABLE_PARTS = ("env", "executor", "image", "resources", "steps")
_NO_EFFECT = {"timeout", "build_while_measuring"}
_NOT_THE_CALLERS = {"_", "TMPDIR"}
Parts = dict[str, str]


def identity(sweep_name: str, params: Params, repetition: int) -> bytes:
    # Names are identifiers and no value holds a NUL, so this text has one reading.
    pairs = sorted([f"{name}={as_text(value)}" for name, value in params.items()])
    text = "\0".join([sweep_name, str(repetition), *pairs])
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:HALF]


def fingerprint(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[: 2 * HALF]


def digest(parts: Parts) -> bytes:
    return bytes.fromhex(fingerprint(parts))


def sweep_parts(sweep: Sweep, variables: Mapping[str, str], build: str | None) -> Parts:
    """Templates stand in for what they render to, since the parameters are in the identity."""
    assert sweep.cache
    names_the_build = "build" in placeholders([sweep.command, sweep.env, dict(sweep.resources)])
    names_the_build |= bool(sweep.services)  # `inputs` say nothing of what a server is made from
    parts: Json = {
        "command": [sweep.command, sweep.script, sweep.shell],
        "warmup": sweep.warmup,
        # Unset keys are left out, so that a release which adds one keeps every entry.
        "steps": sweep.steps.model_dump(exclude=_NO_EFFECT, exclude_defaults=True),
        "secrets": sweep.secrets,
        "outputs": [sorted(sweep.outputs), sorted(sweep.optional_outputs)],
        "resources": sweep.resources.model_dump(exclude_defaults=True),
        "cache.version": sweep.cache.version,
        **{f"vars.{name}": value for name, value in variables.items()},
        **{f"env.{name}": value for name, value in sweep.env.items()},
    }
    if sweep.suite:
        parts["suite"] = sweep.suite.model_dump()
    if sweep.discard_output:
        parts["discard_output"] = True
    for name, service in sweep.services.items():
        parts[f"services.{name}"] = service.model_dump(
            exclude={"ready_timeout"}, exclude_defaults=True
        )
    # With no `inputs`, nothing but the commit says what a checkout holds.
    if names_the_build or (sweep.source and not sweep.inputs) or not sweep.cache.across_builds:
        parts["build"] = build
    return {name: fingerprint(value) for name, value in parts.items()}


def caller_parts(sweep: Sweep, caller_env: Mapping[str, str]) -> Parts:
    """The caller's variables that a command names, as in `$LEVEL` or `printenv LEVEL`."""
    words = set(re.findall(r"[A-Za-z_]\w*", " ".join(command_texts(sweep))))
    named = words.intersection(caller_env) - _NOT_THE_CALLERS
    return {f"env.{name}": fingerprint([sweep.command, caller_env[name]]) for name in named}


def without_ignored(parts: Parts, ignore: list[str]) -> Parts:
    return {name: value for name, value in parts.items() if name.split(".")[0] not in ignore}


def changed_parts(old: Parts, new: Parts) -> list[str]:
    return sorted(name for name in old | new if old.get(name) != new.get(name))
