import subprocess
import sys

import pytest

from sweepd.analysis.answers import ANSWER_TYPES, answer_of
from sweepd.model.run.kinds import TRAITS
from sweepd.model.run.options import Options
from sweepd.model.sweep.search import Compare, Tune


def record(kind, answer, phase="succeeded", reason=""):
    return {"id": 7, "kind": kind, "phase": phase, "reason": reason, "answer": answer}


def test_every_kind_that_has_an_answer_has_a_type():
    assert set(ANSWER_TYPES) == {kind for kind, traits in TRAITS.items() if traits.has_answer}


@pytest.mark.parametrize("kind", ANSWER_TYPES)
def test_a_run_that_ended_before_its_answer_fails_and_still_gives_json(kind):
    run = record(kind, None, "cancelled")
    answer = ANSWER_TYPES[kind].of(run)
    assert (answer.exit_status(), answer.json["failure"], answer.profile) == (1, "cancelled", None)
    assert answer.is_empty and answer_of(run) is None


def test_the_kind_of_the_run_decides_and_not_the_keys_of_its_answer():
    assert answer_of(record("race", {"commands": [], "comparisons": []})) is None


@pytest.mark.parametrize(("verdict", "status"), [("same", 0), ("worse", 3), ("undecided", 4)])
def test_a_comparison_that_the_first_release_stored_opens(verdict, status):
    lists = {key: [] for key in ("comparisons", "others", "added", "missing")}
    stored = {"verdict": verdict, "base": "a", "head": "b", "failed_items": 0, **lists}
    answer = answer_of(record("compare", stored))
    assert (answer.exit_status(), answer.table("table")) == (status, f"b against a: {verdict}")


def test_answers_are_printed_without_heavy_imports():
    code = "import sys, sweepd.analysis.answers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic"} & set(loaded)


def test_an_option_replaces_the_key_of_its_name_even_when_it_is_zero_or_false():
    table = Compare(tolerance=0.1, duet=True, max_pairs=9)
    merged = Options(tolerance=0, duet=False).applied_to(table)
    assert (merged.tolerance, merged.duet, merged.max_pairs) == (0, False, 9)


def test_the_seed_of_a_run_is_not_that_of_its_tuning():
    tune = Options(seed=5, max_time=60).applied_to(Tune(space={"n": [1, 2]}, seed=1))
    assert (tune.seed, tune.max_time) == (1, 60)
