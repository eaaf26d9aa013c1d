"""What a release has promised. A failure here means a break for users, not a test to update."""

from pathlib import Path

import sweepd.store
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.file import load_sweep


def test_released_migrations_are_never_edited(release):
    today = Path(sweepd.store.__file__).with_name("migrations")
    released = sorted(release.packages.glob("sweepd/store/migrations/*.sql"))
    assert released
    for path in released:
        assert (today / path.name).read_bytes() == path.read_bytes(), path.name


def test_a_stored_cache_key_is_still_found():
    text = "script = 'true'\ncache = true\nenv.A = 1\nresources.cpu = 2\nsteps.setup = 'make'"
    parts = cache_key.sweep_parts(load_sweep(text, "s.toml", ()).sweep, {"v": "x"}, "build")
    key = cache_key.identity("s", {"n": 1, "f": "é"}, 2) + cache_key.digest(parts)
    assert key.hex() == "5c1c3aa06d188f73b463792af591025d394500c1ffce9818971784297713523d"
