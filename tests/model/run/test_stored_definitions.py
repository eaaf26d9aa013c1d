import json
from pathlib import Path

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.axes import resolve_axes
from sweepd.model.sweep.file import load_sweep
from sweepd.store.database import to_json

TEXT = """
command = ["echo", 3.10, 1979-05-27]
cache = { max_age = "1h30m", version = 1.0 }
resources = { cpu = 2, memory = "1.5GiB" }
timeout = "250ms"
env = { Z = 1e3, A = true }
matrix.z = [3.10, 3.1, 1, true, inf, 07:32:00]
matrix.a = { range = [0.10, 0.30, 0.1] }
exclude = [{ z = 1 }]
objective = "t"
metrics.t = { json = "a.b", min = 1, max = 2.50 }
metrics.b = { regex = "b=(.*)" }
tune.space = { y = { min = 1, max = 2.0 }, x = [1.50, "b", 2] }
triggers = [{ type = "cron", at = 1979-05-27T07:32:00Z }]
kubernetes.pod = { z = [1.10, 1e3, -inf, 1979-05-27T00:32:00.5-07:00, 1979-05-27], a = ["float"] }
"""
RELEASED = {
    "file": {"text": TEXT, "path": "/s/a.toml", "executor_types": ["kubernetes"]},
    "reparsed_with": None,
    "folder": "/s",
    "options": {"build": "b", "mode": "run", "set": {}, "only": {"z": ["1"]}, "seed": 7},
    "matrix": [
        {"key": "matrix.z", "names": ["z"], "size": 1, "columns": [[1]], "first": "", "step": ""}
    ],
    "candidates": [],
    "commits": [],
    "retry_of": None,
}


def definition():
    file = load_sweep(TEXT, "/s/a.toml", ["kubernetes"])
    matrix = resolve_axes("matrix", file.sweep.matrix, None, False)
    return Definition(file, Path("/s"), Options(build="b", seed=7), matrix, [])


def stored(definition):
    return json.loads(to_json(definition.to_json()))


def fingerprints(definition):
    sweep = definition.sweep
    return (
        cache_key.sweep_parts(sweep, definition.variables, "b"),
        sweep.parsing.fingerprint,
        cache_key.fingerprint(definition.file.settings),
    )


def test_a_definition_comes_back_with_its_types_spellings_and_order():
    before = definition()
    after = Definition.from_json(stored(before))
    assert repr(after.file) == repr(before.file)
    assert fingerprints(after) == fingerprints(before)
    assert repr(list(after.space.all_workloads)) == repr(list(before.space.all_workloads))
    assert [each.text for each in after.file.settings["kubernetes"]["pod"]["z"][:2]] == [
        "1.10",
        "1e3",
    ]
    assert to_json(after.to_json()) == to_json(before.to_json())


def test_the_first_releases_form_opens_and_can_be_stored_anew():
    old = Definition.from_json(RELEASED)
    assert old.options.only == {"z": ["1"]} and list(old.space.all_workloads) == [{"z": 1}]
    assert fingerprints(Definition.from_json(stored(old))) == fingerprints(definition())


def test_a_reparse_is_kept():
    other = load_sweep("metrics.u.regex = 'u=(.*)'", "b.toml", ())
    after = Definition.from_json(stored(definition().parsed_as(other)))
    assert list(after.sweep.metrics) == ["u"] and after.reparsed_with.path == "b.toml"
    assert after.file.text == TEXT


def test_what_todays_rules_forbid_is_not_judged_again():
    old = stored(definition())
    old["file"]["text"] = "no longer TOML"
    old["file"]["sweep"] |= {"warmup": 5000, "script": "beside a command"}
    old["file"]["sweep"]["metrics"]["b"]["regex"] = "(a)(b)"
    del old["file"]["sweep"]["grace"]
    sweep = Definition.from_json(old).sweep
    assert (sweep.warmup, sweep.metrics["b"].regex, sweep.grace) == (5000, "(a)(b)", 10)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        (["version"], 3, "its version is 3"),
        (["new"], 1, "new is an unknown key"),
        (["file", "new"], 1, "file.new is an unknown key"),
        (["file", "sweep", "metrics", "t", "new"], 1, "sweep.metrics.t.new is an unknown key"),
        (["options", "new"], 1, "options.new is an unknown key"),
        (["matrix", 0, "new"], 1, "axis.new is an unknown key"),
        (["options", "mode"], "new", "options.mode has a value of an unknown kind"),
        (["file", "sweep", "repetitions"], "2", "sweep.repetitions has a value"),
        (["file", "sweep", "source"], {}, "sweep.source.git is missing"),
        (["file"], {}, "'path' is missing"),
    ],
)
def test_what_cannot_be_understood_is_refused(path, value, said):
    damaged = table = stored(definition())
    for key in path[:-1]:
        table = table[key]
    table[path[-1]] = value
    with pytest.raises(Refused, match=f"stored sweep cannot be read: {said}"):
        Definition.from_json(damaged)
