import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepd.plugin._launcher import Absences, JobEnd, JobReader
from sweepd.plugin._launcher.reader import judge
from tests.support.launcher import Image, log_of, make_batch

ALL = {0, 1, 2}
DONE, RECLAIMED = JobEnd("succeeded"), JobEnd("infra_failed", "reclaimed")
BATCH = make_batch({}, {}, {}, before="echo ready", script="seq 2000", after="echo done")
LOG = b"ready\n" + b"".join(b"%d\n" % n for n in range(1, 2001)) + b"done\n"


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    image = Image("/bin/sh", "/usr/bin:/bin", tmp_path_factory.mktemp("job"))
    image.run(BATCH)
    return image.stream.read_bytes()


def read(folder, data, end):
    reader = JobReader(BATCH, 0, folder)
    reader.feed(data)
    return sorted(reader.observe(ALL, end), key=lambda result: result.position)


def fates(results):
    return [result.outcome or result.state for result in results]


def start_of(stream, words):
    return re.search(rb"@\w+ " + words, stream).start()


@settings(max_examples=40)
@given(st.data())
def test_any_chunks_restarts_and_replays_give_the_same_logs(stream, tmp_path_factory, data):
    folder, at = tmp_path_factory.mktemp("spool"), 0
    reader = JobReader(BATCH, 0, folder)
    replays = data.draw(st.booleans())
    for _ in range(8):
        size = data.draw(st.integers(1, 12_000))
        reader.feed(stream[at : at + size])
        at += size
        if data.draw(st.booleans()):
            reader = JobReader(BATCH, 0, folder)
            at = 0 if replays else reader.resume()
    reader.feed(stream[at:])
    results = reader.observe(ALL)
    assert [(log_of(x), x.log_incomplete) for x in results] == [(LOG, False)] * 3
    assert results[0].measured == (6, len(LOG) - 5)
    assert reader.complete


@settings(max_examples=150)
@given(st.data())
def test_damage_anywhere_never_passes_for_a_whole_log(stream, tmp_path_factory, data):
    start = data.draw(st.integers(0, len(stream)))
    stop = start + data.draw(st.sampled_from([1, 30, 2049, 20_000]))
    filler = data.draw(st.sampled_from([b"", b"A", b"\0" * 50, b"\n"]))
    results = read(tmp_path_factory.mktemp("spool"), stream[:start] + filler + stream[stop:], DONE)
    assert [x.position for x in results] == [0, 1, 2]
    for result in results:
        assert result.outcome in ("succeeded", "lost")
        if result.outcome == "succeeded" and log_of(result) != LOG:
            assert result.log_incomplete
            assert b"[sweepd: log incomplete" in log_of(result)


def test_other_lines_and_other_line_endings_do_no_harm(stream, tmp_path):
    results = read(tmp_path, stream.replace(b"\n", b"\r\nwarning: from stderr\n"), DONE)
    assert [log_of(x) for x in results] == [LOG] * 3


def test_a_log_that_lost_its_start_still_gives_every_status(stream, tmp_path):
    results = read(tmp_path, stream[start_of(stream, b"2 start") :], DONE)
    assert fates(results) == ["succeeded"] * 3
    assert [x.log_incomplete for x in results] == [True, True, False]


def test_an_item_that_prints_frames_forges_nothing(stream, tmp_path):
    (tmp_path / "frames").write_bytes(stream)
    batch = make_batch(["cat", f"{tmp_path}/frames"], ["false"], ["false"])
    results = Image("/bin/sh", "/usr/bin:/bin", tmp_path).run(batch)
    assert fates(results) == ["succeeded", "failed", "failed"]
    assert log_of(results[0]) == stream


@pytest.mark.parametrize(
    ("dies_before", "end", "expected"),
    [
        (b"0 start", RECLAIMED, ["infra_failed"] * 3),
        (b"0 end", RECLAIMED, ["infra_failed", "skipped", "skipped"]),
        (b"1 start", RECLAIMED, ["succeeded", "skipped", "skipped"]),
        (b"1 end", RECLAIMED, ["succeeded", "infra_failed", "skipped"]),
        (b"-1 complete", RECLAIMED, ["succeeded"] * 3),
        (b"1 end", DONE, ["succeeded", "lost", "lost"]),
    ],
)
def test_a_dead_jobs_tasks(stream, tmp_path, dies_before, end, expected):
    assert fates(read(tmp_path, stream[: start_of(stream, dies_before)], end)) == expected


def test_what_a_job_printed_instead_of_starting_is_its_log(tmp_path):
    results = read(tmp_path, b"exec: sh: not found\nbye", RECLAIMED)
    assert log_of(results[2]) == b"exec: sh: not found\nbye"


def test_a_spool_that_lost_data_in_a_power_cut_is_read_again(stream, tmp_path):
    log = read(tmp_path, stream, DONE)[1].log
    log.write_bytes(b"")
    assert JobReader(BATCH, 0, tmp_path).resume() == 0
    assert log_of(read(tmp_path, stream, DONE)[1]) == LOG


@pytest.mark.parametrize("kept", [0, 0.3, 0.6, 0.99])
def test_a_torn_state_gives_way_to_its_last_whole_line(stream, tmp_path, kept):
    reader = JobReader(BATCH, 0, tmp_path)
    for line in stream.splitlines(keepends=True):
        reader.feed(line)
    state = (tmp_path / "state").read_bytes()
    (tmp_path / "state").write_bytes(state[: int(len(state) * kept)])
    reader = JobReader(BATCH, 0, tmp_path)
    assert (reader.complete, reader.resume() > 0) == (False, kept > 0)
    for line in stream[reader.resume() :].splitlines(keepends=True):
        reader.feed(line)
    results = JobReader(BATCH, 0, tmp_path).observe(ALL)
    assert [(log_of(x), x.log_incomplete) for x in results] == [(LOG, False)] * 3


def test_the_state_of_a_long_stream_stays_small(stream, tmp_path):
    reader = JobReader(BATCH, 0, tmp_path)
    for line in stream.splitlines(keepends=True) * 100:
        reader.feed(line)
    assert (tmp_path / "state").read_bytes().count(b"\n") < 300
    assert [log_of(x) for x in JobReader(BATCH, 0, tmp_path).observe(ALL)] == [LOG] * 3


@pytest.mark.parametrize(
    ("began", "ended", "seconds"),
    [
        ("100.5/7.00", "100.7504/7.25", 0.2504),
        ("100,5/7.00", "100,7504/7.25", 0.2504),
        ("100.5/7.00", "3700.75/7.25", 0.25),
        ("/7.00", "/7.25", 0.25),
        ("100/", "90/", None),
        ("", "", None),
    ],
)
def test_wall_time_takes_the_finest_clock_that_was_not_set(began, ended, seconds):
    assert judge(0, {"began": began, "ended": ended}, BATCH.shape).wall_time == seconds


def test_absence_counts_only_when_it_is_unbroken_and_long():
    absences = Absences(0, polls=2)
    assert not absences.missing("a")
    absences.found("a")
    assert [absences.missing("a"), absences.missing("a")] == [False, True]
    assert not Absences(3600, polls=1).missing("a")
