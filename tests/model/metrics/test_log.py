import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics import log as log_module
from sweepd.model.metrics.log import Log


@pytest.mark.parametrize(
    ("raw", "lines"),
    [
        (b"\x1b[1;32mok\x1b[0m\x1b[K \x1b]0;title\x07\x1b(Bthen\n", ["ok then"]),
        (b"a\r\nb\rc\n", ["a", "b", "c"]),
        (b"\xef\xbb\xbf5 \xb5s \xc2\xb1 1\xff\n", ["5 µs ± 1\ufffd"]),
        (b"2031-05-06T07:08:09.123Z  a\n2031-05-06T07:08:09Z\n", [" a", ""]),
        (b"2031-05-06T07:08:09.1+02:00 stdout F a\n[07:08:09] b\nMay  6 07:08:09 c\n", [*"abc"]),
        (b"at 2031-05-06T07:08:09Z a\n", ["at 2031-05-06T07:08:09Z a"]),
        (b"a\n" + b"9" * 600_000 + b"\nb\n", ["a", "b"]),
    ],
    ids=["escapes", "returns", "encodings", "kubectl", "other stamps", "mid-line", "long line"],
)
def test_cleaning(raw, lines):
    assert list(Log(raw).lines()) == lines


def test_a_line_that_no_newline_ends_is_kept_apart():
    log = Log(b"rate 1200\nrate 12")
    assert (list(log.lines()), log.unfinished_line) == (["rate 1200"], "rate 12")


def test_a_span_of_a_file(tmp_path):
    (tmp_path / "log").write_bytes(b"before\nitem\nafter\n")
    assert list(Log(tmp_path / "log", (7, 12)).lines()) == ["item"]


@given(st.integers(40, 90), st.integers(0, 90))
def test_where_blocks_divide_makes_no_difference(block, padding):
    document = {"name": "µ" * 9, "values": list(range(400))}
    text = (
        "\n" * padding
        + "\x1b[1mµ\x1b[0m\n" * 20
        + json.dumps(document, indent=1).replace("\\u00b5", "µ")
    )
    raw = text.replace("\n", "\r\n").encode()
    expected = list(Log(raw).lines())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_module, "_BLOCK", block)
        assert (list(Log(raw).lines()), list(Log(raw).json())) == (expected, [document])


def test_json_among_other_text():
    raw = (
        b'\x1b[33mwarning: {unset} and {"half": of it}\x1b[0m\n[1] 4242\n[INFO] {}\n'
        b'result: {"a": {"b": "}"}} and more\n[\n  {"c": 1}\n]\n[1, 2]\n'
    )
    assert list(Log(raw).json()) == [{"a": {"b": "}"}}, [{"c": 1}], [1, 2]]
    assert list(Log(raw).json('"c"')) == [[{"c": 1}]]


@given(st.data())
def test_no_part_of_a_cut_document_passes_for_a_whole_one(data):
    whole = json.dumps({"run": [{"rate": 1200.5, "ok": True}, {"rate": 7}]}, indent=1).encode()
    cut = whole[: data.draw(st.integers(4, len(whole) - 1))]
    with pytest.raises(ParseError, match="starts on line 2 is cut off"):
        list(Log(b'{"rate": 1}\n' + cut).json())


def test_damage_inside_a_document_is_pointed_at():
    raw = b'starting\n{\n  "a": {"rate": 1},\nwarning: low memory\n  "b": {"rate": 2}\n}\n'
    with pytest.raises(ParseError, match="line 4: 'warning: low memory'"):
        list(Log(raw).json())


def test_a_damaged_last_line_does_not_leave_an_earlier_one_to_be_the_result():
    with pytest.raises(ParseError, match="damaged on line 2"):
        list(Log(b'{"rate": 900}\n{"rate": -nan}\ndone\n').json())


def test_json_nested_without_end_is_an_error():
    with pytest.raises(ParseError):
        list(Log(b'{"a":' * 100_000).json())


@pytest.mark.parametrize(
    "chatter", [b"[INFO] {7} 12 ms " * 30 + b"\n", b"." * 500], ids=["lines", "one"]
)
def test_memory_does_not_grow_with_the_log(tmp_path, chatter):
    (tmp_path / "log").write_bytes(chatter * 40_000 + b'\n{"rate": 5}\n')
    log = Log(tmp_path / "log")
    tracemalloc.start()
    try:
        assert list(log.json()) == [{"rate": 5}]
        assert sum("rate" in line for line in log.lines()) == 1
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
