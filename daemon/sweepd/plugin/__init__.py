"""What a plugin may import: the names that the manual shows, and the types that those use.

These keep working in later releases. Of `launcher`, only `OFFERS` is promised.
"""

from sweepd.model.base.errors import NotFound, ParseError, Refused, TryLater
from sweepd.model.base.files import read_file
from sweepd.model.base.tables import Duration, Size, Table, Text
from sweepd.model.base.values import Better, Json, Machine, Outcome, Params
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.reading import LogPart
from sweepd.plugin import _launcher as launcher
from sweepd.plugin._driver.adapter import (
    Absent,
    Benchmark,
    Edited,
    Failed,
    HarnessAdapter,
    Reading,
    Side,
    Skipped,
    Slice,
    Suite,
)
from sweepd.plugin._executor import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Input,
    Limits,
    Link,
    Observation,
    Pins,
    ProgressChannel,
    Shape,
    Task,
)
from sweepd.plugin._forge import (
    CommitStatus,
    Forge,
    ForgeComment,
    ForgeType,
    MergeCheck,
    PullRequest,
)
from sweepd.plugin._harness import Harness
from sweepd.plugin._hooks import ExecutorType, StorageType, hookimpl
from sweepd.plugin._jobs import JobExecutor, JobFiles, JobState
from sweepd.plugin._launcher import JobEnd
from sweepd.plugin._parser import Figure, Parser, quantity
from sweepd.plugin._profiler import Frame, Profile, Profiler
from sweepd.plugin._reporter import Gauge, Report, Reporter, ReporterType, ReportEvent
from sweepd.plugin._secrets import HostSecret
from sweepd.plugin._storage import ObjectInfo, ObjectStore, Storage
from sweepd.plugin._trigger import Firing, Trigger, TriggerContext, TriggerPoll, TriggerType
from sweepd.plugin._tuner import Interval, Study, Trial, TunerType

__all__ = [
    "Absent",
    "Batch",
    "Benchmark",
    "Better",
    "CommitStatus",
    "Duration",
    "Edited",
    "Executor",
    "ExecutorContext",
    "ExecutorType",
    "Failed",
    "Figure",
    "Firing",
    "Forge",
    "ForgeComment",
    "ForgeType",
    "Frame",
    "Gauge",
    "Handle",
    "Harness",
    "HarnessAdapter",
    "HostSecret",
    "Input",
    "Interval",
    "JobEnd",
    "JobExecutor",
    "JobFiles",
    "JobState",
    "Json",
    "Limits",
    "Link",
    "Log",
    "LogPart",
    "Machine",
    "MergeCheck",
    "Metric",
    "NotFound",
    "ObjectInfo",
    "ObjectStore",
    "Observation",
    "Outcome",
    "Params",
    "ParseError",
    "Parser",
    "Pins",
    "Profile",
    "Profiler",
    "ProgressChannel",
    "PullRequest",
    "Reading",
    "Refused",
    "Report",
    "ReportEvent",
    "Reporter",
    "ReporterType",
    "Shape",
    "Side",
    "Size",
    "Skipped",
    "Slice",
    "Storage",
    "StorageType",
    "Study",
    "Suite",
    "Table",
    "Task",
    "Text",
    "Trial",
    "Trigger",
    "TriggerContext",
    "TriggerPoll",
    "TriggerType",
    "TryLater",
    "TunerType",
    "hookimpl",
    "launcher",
    "quantity",
    "read_file",
]
