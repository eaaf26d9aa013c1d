from hypothesis import given
from hypothesis import strategies as st

from sweepd_plugins.executors.kubernetes.logs import RawLog


def served(lines):
    """As the kubelet sends them. Each line is its second and its text."""
    return b"".join(b"2026-01-01T00:00:%02d.000000001Z %s" % line for line in lines)


def read(file, *connections):
    """Each connection is made by a new process, and arrives a few bytes at a time."""
    for content in connections:
        log = RawLog(file, limit=10**6)
        log.resume()
        for at in range(0, len(content), 7):
            log.feed(content[at : at + 7])
    return b"".join(log.text()), log


@given(
    st.lists(st.tuples(st.integers(0, 3), st.binary(max_size=60)), min_size=1, max_size=8),
    st.lists(st.integers(0, 600), max_size=3),
)
def test_connections_that_break_anywhere_lose_and_repeat_nothing(tmp_path_factory, lines, cuts):
    lines = [(second, text.replace(b"\n", b"") + b"\n") for second, text in sorted(lines)]
    lines.append((9, b"no line ending"))
    whole = served(lines)
    text, log = read(tmp_path_factory.mktemp("log") / "raw", *(whole[:cut] for cut in cuts), whole)
    assert (text, log.has_gap) == (b"".join(text for _, text in lines), False)


def test_a_connection_that_begins_too_late_leaves_a_gap_for_good(tmp_path):
    early, late = served([(1, b"a\n")]), served([(5, b"e\n")])
    text, log = read(tmp_path / "raw", early, late, late)
    assert (text, log.has_gap) == (b"a\ne\n", True)


def test_an_empty_file_after_a_rotation_is_a_gap_too(tmp_path):
    assert read(tmp_path / "raw", served([(1, b"a\n")]), b"")[1].has_gap


def test_streams_slightly_out_of_order_are_no_gap(tmp_path):
    whole = served([(2, b"out\n"), (1, b"err\n")])
    text, log = read(tmp_path / "raw", whole, whole + served([(3, b"more\n")]))
    assert (text, log.has_gap) == (b"out\nerr\nmore\n", False)


def test_it_asks_only_for_what_it_lacks(tmp_path):
    _, log = read(tmp_path / "raw", served([(30, b"a\n")]))
    assert log.resume()["sinceTime"] == "2026-01-01T00:00:29Z"


def test_the_kubelets_complaint_is_not_the_log(tmp_path):
    complaint = b"unable to retrieve container logs for containerd://" + b"0" * 64
    text, log = read(tmp_path / "raw", complaint)
    assert (text, log.complaint) == (b"", complaint)
