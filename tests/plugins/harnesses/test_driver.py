"""The driver, with the toy harness's real processes."""

import pytest

from sweepd.testing import HarnessContract
from tests.support.toy_harness import FILE, TOY

CONTRACT = """
import time, project
def bench_sleeps(): project.sleep()
def bench_quick(): pass
bench_quick.setup = lambda: time.sleep(0.05)
def bench_fails(): 1 / 0
def bench_hangs(): time.sleep(1000)
"""


class TestToyHarness(HarnessContract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        return TOY

    @pytest.fixture(scope="class")
    @classmethod
    def write_project(cls):
        def write(folder, milliseconds):
            (folder / FILE).write_text(CONTRACT)
            code = f"import time\ndef sleep(): time.sleep({milliseconds / 1000})\n"
            (folder / "project.py").write_text(code)

        return write
