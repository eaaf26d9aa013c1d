"""What a release has promised. A failure here means a break for users, not a test to update."""

import hashlib
from pathlib import Path

import sweepd.plugin
import sweepd.store
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.file import load_sweep

RELEASED_MIGRATIONS = {
    "001_runs.sql": "e59558626f546856",
    "002_service.sql": "5278c458ad0b27b8",
    "003_history.sql": "09749cc859bd56e0",
}
RELEASED_NAMES = """
    Batch Better Duration Executor ExecutorContext ExecutorType Figure Firing Gauge Handle
    HostSecret Input Interval Json Limits Link Log Metric NotFound ObjectInfo ObjectStore
    Observation Outcome Params ParseError Parser Pins ProgressChannel Refused Report
    ReportEvent Reporter ReporterType Shape Size Storage StorageType Study Table Task Text
    Trial Trigger TriggerContext TriggerPoll TriggerType TryLater TunerType check_secret_names
    hookimpl mask quantity render
"""


def test_released_migrations_are_never_edited():
    folder = Path(sweepd.store.__file__).with_name("migrations")
    for name, digest in RELEASED_MIGRATIONS.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest()[:16] == digest, name


def test_the_plugin_interface_loses_no_name():
    assert set(RELEASED_NAMES.split()) <= set(sweepd.plugin.__all__) <= set(vars(sweepd.plugin))


def test_a_stored_cache_key_is_still_found():
    text = "script = 'true'\ncache = true\nenv.A = 1\nresources.cpu = 2\nsteps.setup = 'make'"
    parts = cache_key.sweep_parts(load_sweep(text, "s.toml", ()).sweep, {"v": "x"}, "build")
    key = cache_key.identity("s", {"n": 1, "f": "é"}, 2) + cache_key.digest(parts)
    assert key.hex() == "5c1c3aa06d188f73b463792af591025d394500c1ffce9818971784297713523d"
