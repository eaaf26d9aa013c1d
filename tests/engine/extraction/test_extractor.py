import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sweepd.engine.services.extraction import Extractor
from sweepd.model.base.errors import ParseError, TryLater
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule, ParsingRules
from tests.support.daemon import is_alive, wait_for
from tests.support.entry_points import declare_plugin
from tests.support.parser_logs import LOGS

WALL_TIME = Metric("wall_time", 2.0, "seconds", "lower")
RUNAWAY = {"regex": "(a+)+b"}
WRK = (LOGS / "wrk/errors.log").read_bytes()

PLUGIN = """
import os, sys, time
from sweepd.plugin import Metric, Parser, hookimpl

@hookimpl
def register_parsers():
    return [
        Parser(name="raises", parse=lambda log: 1 / 0),
        Parser(name="exits", parse=lambda log: sys.exit(3)),
        Parser(name="dies", parse=lambda log: os._exit(1)),
        Parser(name="hangs", parse=lambda log: time.sleep(1000)),
        Parser(name="sloppy", parse=lambda log: [{"rate": 1}]),
        Parser(name="talks", parse=lambda log: print("hello") or [Metric("t", 5, "ms", None)]),
    ]
"""


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "unruly.py").write_text(PLUGIN)
    declare_plugin(folder, "unruly", "unruly")
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Extractor(timeout=120)) as pool:
        patch.setenv("PYTHONPATH", str(folder))
        yield pool


def extract(extractor, log, parser=None, metrics=None, parser_file=None, **given):
    tables = {name: MetricRule.model_validate(keys) for name, keys in (metrics or {}).items()}
    arguments = {
        "span": None,
        "log_incomplete": False,
        "files": {},
        "built_in": [WALL_TIME],
    } | given
    found = extractor.extract(ParsingRules(parser, tables, parser_file), log=log, **arguments)
    return {metric.name: metric for metric in found}


@pytest.fixture
def started(monkeypatch):
    """The processes that are started during the test."""
    processes, popen = [], subprocess.Popen

    def recording(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", recording)
    return processes


def test_nothing_to_parse_starts_no_process(started):
    assert extract(Extractor(), b"") == {"wall_time": WALL_TIME}
    bounded = {"wall_time": {"unit": "ms", "max": 1500}}
    with pytest.raises(ParseError, match="wall_time: 2000 ms is above its max of 1500 ms"):
        extract(Extractor(), b"", metrics=bounded, log_incomplete=True)
    assert not started


def test_a_parser_rules_and_built_ins_together(extractor):
    metrics = {
        "threads": {"regex": r"(\d+) threads", "better": "higher"},
        "requests": {"regex": r"(\d+) connections"},
        "latency_mean": {"unit": "ms", "max": 3.57, "better": "higher"},
    }
    found = extract(extractor, WRK, "wrk", metrics)
    assert found["threads"] == Metric("threads", 2, "count", "higher")
    assert found["requests"].value == 8
    assert found["latency_mean"].better == "higher"
    assert found["requests_per_second"].primary
    assert found["wall_time"] == WALL_TIME


@pytest.mark.parametrize(
    ("metrics", "reason"),
    [
        ({"error_ratio": {"unit": "%", "max": 1}}, r"16\.8\d+ % is above its max of 1 %"),
        ({"requests": {"min": 5000}}, "2966 is below its min of 5000"),
        ({"latency_men": {}}, "no such metric; did you mean 'latency_mean'"),
        ({"latency_mean": {"unit": "MB"}}, "it is in seconds, not MB"),
        ({"max_rss": {"gate": True}}, "this executor did not measure it"),
        ({"wall_time": {"regex": r"(\d+) threads"}}, "another name"),
    ],
)
def test_settings_make_a_broken_run_invalid(extractor, metrics, reason):
    with pytest.raises(ParseError, match=reason):
        extract(extractor, WRK, "wrk", metrics)


def test_a_bare_number_takes_its_unit_and_pick_from_the_sweep(extractor):
    log = b'{"p99": 8, "wall_time": 1}\n{"p99": 4}\n'
    found = extract(extractor, log, "json", {"p99": {"unit": "ms", "pick": "mean"}})
    assert found["p99"] == Metric("p99", 0.006, "seconds", "lower", primary=True)
    assert (found["wall_time"].value, found["reported_wall_time"].value) == (2, 1)


def test_files_and_spans(extractor, tmp_path):
    (tmp_path / "log").write_bytes(b"n=1\nn=2\nn=3\n")
    (tmp_path / "r").write_bytes(b'{"a": 7}')
    metrics = {"n": {"regex": r"n=(\S+)"}, "a": {"json": "a", "file": "r.json"}}
    files = {"r.json": tmp_path / "r", "wrk.txt": WRK}
    found = extract(
        extractor, tmp_path / "log", "wrk", metrics, "wrk.txt", files=files, span=(4, 8)
    )
    assert [found[name].value for name in ("n", "a", "requests")] == [2, 7, 2966]
    with pytest.raises(ParseError, match=r"did not write r\.json"):
        extract(extractor, b"n=1", metrics=metrics)


def test_an_incomplete_log_gives_no_metric_but_a_file_still_does(extractor):
    with pytest.raises(ParseError, match="the log is incomplete"):
        extract(extractor, WRK, "wrk", log_incomplete=True)
    assert extract(extractor, b"", "wrk", None, "w", files={"w": WRK}, log_incomplete=True)


@pytest.mark.parametrize(
    ("parser", "reason"),
    [
        ("raises", "the parser raises crashed: ZeroDivisionError"),
        ("exits", "crashed: SystemExit"),
        ("dies", "the parsing process died"),
        ("sloppy", "not a well-formed Metric"),
        ("wrkk", "did you mean 'wrk'"),
    ],
)
def test_an_unruly_parser_fails_that_item_alone(extractor, parser, reason):
    with pytest.raises(ParseError, match=reason):
        extract(extractor, b"", parser)
    assert extract(extractor, b"", "talks")["t"].value == 0.005


@pytest.mark.parametrize("rules", [{"parser": "hangs"}, {"metrics": {"m": RUNAWAY}}])
def test_what_never_ends_is_stopped(extractor, started, rules):
    with pytest.raises(ParseError, match="stopped after 1 s"):
        extract(Extractor(timeout=1), b"a" * 80, **rules)
    assert [process.returncode for process in started] == [-signal.SIGKILL]


def test_others_go_on_beside_a_runaway_and_closing_blames_no_item(started):
    extractor = Extractor(timeout=1000)
    with ThreadPoolExecutor() as threads, contextlib.closing(extractor):
        runaway = threads.submit(extract, extractor, b"a" * 80, metrics={"m": RUNAWAY})
        wait_for(lambda: started)
        rule = {"n": {"regex": r"\d+"}}
        others = threads.map(lambda n: extract(extractor, b"%d" % n, metrics=rule), range(40))
        assert [found["n"].value for found in others] == list(range(40))
    assert isinstance(runaway.exception(), TryLater)
    assert len(started) <= 4
    assert all(process.returncode is not None for process in started)


def test_a_worker_killed_from_outside_is_replaced_and_an_idle_one_leaves(started):
    extractor = Extractor(timeout=120, idle=0.5)
    extract(extractor, WRK, "wrk")
    started[0].kill()
    assert extract(extractor, WRK, "wrk")["requests"].value == 2966
    wait_for(lambda: not Path(f"/proc/{started[1].pid}").exists())


def test_a_worker_that_cannot_start_spends_no_retry(monkeypatch):
    for program in ("/bin/false", "/absent"):
        monkeypatch.setattr(sys, "executable", program)
        with pytest.raises(TryLater, match="could not be started"):
            extract(Extractor(), WRK, "wrk")


def test_a_runaway_worker_dies_with_the_daemon():
    script = f"""
from sweepd.engine.services.extraction import Extractor
from sweepd.engine.services.extraction.pool import _Worker
from sweepd.model.metrics.rules import MetricRule, ParsingRules
receive = _Worker._receive
_Worker._receive = lambda self, timeout: (
    timeout > 999 and print(self._process.pid, flush=True)) or receive(self, timeout)
rules = ParsingRules(None, {{"m": MetricRule(**{RUNAWAY})}})
Extractor(timeout=1000).extract(
    rules, log=b"a" * 80, span=None, log_incomplete=False, files={{}}, built_in=[])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as daemon:
        worker = int(daemon.stdout.readline())
        daemon.kill()
    try:
        wait_for(lambda: not is_alive(worker))
    except AssertionError:
        os.kill(worker, signal.SIGKILL)
        raise
