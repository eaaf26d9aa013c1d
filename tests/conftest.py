import compileall
import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("sweepd.testing", "tests.support")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, which every child would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may find real cloud credentials, or go looking for them.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret123",
    AWS_DEFAULT_REGION="us-east-1",
)

# In every process that imports numpy, its idle threads would spin for a tenth of a second.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure(config):
    """Compiles the product, or with PYTHONDONTWRITEBYTECODE set every process would do it."""
    if not hasattr(config, "workerinput"):
        for folder in ("daemon", "plugins"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Under xdist, a file's tests that share a fixture go to one worker, which sets it up once.

    The hooks of the folders below run before this one, so the groups that they give stand.
    """
    for item in items:
        if _shares_a_fixture(item) and not item.get_closest_marker("xdist_group"):
            file = item.path.relative_to(item.config.rootpath)
            item.add_marker(pytest.mark.xdist_group("-".join(file.with_suffix("").parts[1:])))


def _shares_a_fixture(item):
    in_use = [definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return any(
        fixture.scope != "function" and not fixture.func.__module__.startswith("_pytest")
        for fixture in in_use
    )


def pytest_collection_finish():
    """Keeps the garbage collector from walking every module and test again and again."""
    gc.freeze()


@pytest.fixture
def daemon(tmp_path):
    """A running daemon with two slots."""
    from tests.support.daemon import Daemon

    with Daemon(tmp_path, "[executors.local]\nslots = 2").start() as started:
        yield started
