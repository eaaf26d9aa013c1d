import json
import random

import pytest

from sweepd.analysis.result_stream import from_lines, json_pieces, split_lines, workload_lines
from sweepd.analysis.results import Results, build_results
from sweepd.analysis.sheets import STYLES
from sweepd.cli.result_formats import format_results
from tests.support.samples import sample, seconds

OPTIONS = {"workload_names": ["w"], "objective": None, "declared": [], "needs_objective": True}


def grid(workloads, candidates):
    rng = random.Random(1)
    return [
        sample(
            {"w": f"é]\n{w}", "c": c}, [seconds(c + rng.random()), seconds(w, f"m{(w + c) % 3}")]
        )
        for w in range(workloads)
        for c in range(candidates)
        for _ in range(2)
    ]


def streamed(samples):
    found = Results(samples, in_order=True, **OPTIONS)
    workloads = ["".join(workload_lines(workload)) for workload in found.workloads()]
    text = "".join([json.dumps(found.outline(len(workloads))) + "\n", *workloads]).encode()
    return from_lines(split_lines(text[at : at + 999] for at in range(0, len(text), 999)))


@pytest.mark.parametrize("max_points", [None, 1, 4, 6])
def test_one_workload_at_a_time_gives_the_same_results(max_points):
    options = OPTIONS | {"max_points": max_points}
    in_order = build_results(grid(4, 3), in_order=True, **options)
    assert json.dumps(in_order) == json.dumps(build_results(grid(4, 3), **options))


def test_a_workload_is_described_before_the_later_ones_are_read():
    samples = iter(grid(3, 2))
    next(Results(samples, in_order=True, **OPTIONS).workloads())
    assert len(list(samples)) == 7


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("workloads", [0, 1, 70])
def test_a_stream_prints_as_the_whole_does(style, workloads):
    samples = grid(workloads, 3)
    whole = build_results(samples, **OPTIONS)
    assert format_results(streamed(samples), style) == format_results(whole, style)


@pytest.mark.parametrize("indent", [None, 2])
def test_pieces_join_to_plain_json(indent):
    def value(wrap):
        return {"a": wrap([{"b": wrap([]), "c": {"d": ["\n"]}}, {}]), "e": wrap([1, [2]])}

    assert "".join(json_pieces(value(iter), indent)) == json.dumps(value(list), indent=indent)


def test_no_limit_keeps_every_candidate(monkeypatch):
    monkeypatch.setattr("sweepd.analysis.results.MAX_POINTS", 2)
    assert build_results(grid(1, 3), max_points=9, **OPTIONS)["omitted_items"] == 2
    found = build_results(grid(1, 3), max_points=None, **OPTIONS)
    assert (found["omitted_items"], found["workloads"][0]["best"]) == (0, {"c": 0})
