"""Contract suites for plugin authors: subclass one as `Test...` and give it its fixtures."""

from sweepd.testing.executor import ExecutorContract
from sweepd.testing.forge import ForgeContract
from sweepd.testing.harness import BuiltSuite, HarnessContract
from sweepd.testing.parser import ParserContract
from sweepd.testing.profiler import ProfilerContract
from sweepd.testing.reporter import ReporterContract
from sweepd.testing.storage import ObjectStoreContract, StorageContract
from sweepd.testing.trigger import TriggerContract
from sweepd.testing.tuner import TunerContract

__all__ = [
    "BuiltSuite",
    "ExecutorContract",
    "ForgeContract",
    "HarnessContract",
    "ObjectStoreContract",
    "ParserContract",
    "ProfilerContract",
    "ReporterContract",
    "StorageContract",
    "TriggerContract",
    "TunerContract",
]
