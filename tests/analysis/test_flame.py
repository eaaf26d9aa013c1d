"""A profile's stacks as a flame graph, and as folded text."""

from sweepd.analysis.profiles import flame
from sweepd.analysis.profiles.difference import Difference
from sweepd.model.metrics.profile import Frame, Profile, mean_stacks, pack, unpack_summary


def packed(stacks):
    framed = {tuple(Frame(name, "a.c") for name in s.split(";")): c for s, c in stacks.items()}
    return pack(Profile(framed))


def graph(bases, heads):
    sides = [list(map(packed, runs)) for runs in (bases, heads)]
    functions = Difference([list(map(unpack_summary, side)) for side in sides]).functions()
    return flame.boxes(sides, {"functions": functions})


def marked(boxes):
    return {(box.frame.name, box.depth, round(box.own_change)) for box in boxes if box.changed}


def test_only_a_significant_change_is_marked_and_only_where_it_is():
    base = {"main;copy": 10, "main;parse;copy": 10, "main;parse": 5, "main;noisy": 20}
    heads = [
        base | {"main;copy": 10.1, "main;parse;copy": 20, "main;noisy": n} for n in (9, 70, 41)
    ]
    assert marked(graph([base] * 3, heads)) == {("copy", 3, 10)}


def test_what_only_one_build_has_is_drawn():
    boxes = graph([{"main;old": 1, "main": 1}] * 3, [{"main;new": 2, "main": 1}] * 3)
    assert [(box.frame.name, box.start, box.width) for box in boxes[1:]] == (
        [("main", 0, 1), ("new", 0, 0.5), ("old", 0.5, 0.25)]
    )
    assert marked(boxes) == {("new", 2, 2), ("old", 2, -1)}


def test_an_inlined_call_is_drawn_as_its_caller_in_both_builds():
    boxes = graph([{"main;f": 2, "main;f;g": 8}] * 3, [{"main;f": 10}] * 3)
    assert [(box.frame.name, box.changed) for box in boxes[1:]] == [("main", None), ("f", None)]


def test_a_deep_and_wide_profile_is_cut_to_size_and_keeps_its_change():
    wide = {f"main;f{n}": 1 + n / 1e6 for n in range(4000)}
    deep = "main;" + "again;" * 2000 + "leaf"
    boxes = graph([wide | {deep: 50}] * 3, [wide | {deep: 150}] * 3)
    assert len(boxes) == flame.MAX_BOXES
    assert marked(boxes) == {("leaf", flame.MAX_DEPTH, 100)}


def test_folded_stacks_are_the_mean_run_and_no_name_breaks_a_line():
    stack = (Frame("", "ld.so"), Frame("f<[u8; 4]>\n", ""))
    runs = [pack(Profile({stack: seconds})) for seconds in (0.001, 0.002)]
    assert list(flame.folded(mean_stacks(runs), "seconds")) == [
        "[unknown] (ld.so);f<[u8: 4]>\\n 1500\n"
    ]


def test_stacks_that_take_nanoseconds_keep_their_proportions():
    stacks = {(Frame("slow", ""),): 131e-9, (Frame("quick", ""),): 0.5e-9}
    assert list(flame.folded(stacks, "seconds", 10**6)) == ["slow 131000\n", "quick 500\n"]
