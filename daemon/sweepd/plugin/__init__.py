"""Everything that a plugin may import. These names keep working in every later release."""

from sweepd.model.base.errors import NotFound, ParseError, Refused, TryLater
from sweepd.model.base.files import read_file
from sweepd.model.base.masking import mask, spellings
from sweepd.model.base.tables import Duration, Size, Table, Text
from sweepd.model.base.templates import render
from sweepd.model.base.values import Better, Json, Machine, Outcome, Params
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.reading import LogPart
from sweepd.plugin import _launcher as launcher
from sweepd.plugin._executor import (
    Executor,
    ExecutorContext,
    Handle,
    Limits,
    Link,
    Observation,
    Pins,
    ProgressChannel,
)
from sweepd.plugin._forge import CommitStatus, Forge, ForgeComment, ForgeType, PullRequest
from sweepd.plugin._hooks import ExecutorType, StorageType, hookimpl
from sweepd.plugin._job_files import JobFiles
from sweepd.plugin._jobs import JobExecutor, JobState
from sweepd.plugin._launcher import JobEnd
from sweepd.plugin._parser import Figure, Parser, quantity
from sweepd.plugin._profiler import Frame, Profile, Profiler
from sweepd.plugin._reporter import Gauge, Report, Reporter, ReporterType, ReportEvent
from sweepd.plugin._secrets import HostSecret, check_secret_names
from sweepd.plugin._storage import ObjectInfo, ObjectStore, Storage
from sweepd.plugin._trigger import Firing, Trigger, TriggerContext, TriggerPoll, TriggerType
from sweepd.plugin._tuner import Interval, Study, Trial, TunerType
from sweepd.plugin._work import Batch, Input, Shape, Task

__all__ = [
    "Batch",
    "Better",
    "CommitStatus",
    "Duration",
    "Executor",
    "ExecutorContext",
    "ExecutorType",
    "Figure",
    "Firing",
    "Forge",
    "ForgeComment",
    "ForgeType",
    "Frame",
    "Gauge",
    "Handle",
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
    "Refused",
    "Report",
    "ReportEvent",
    "Reporter",
    "ReporterType",
    "Shape",
    "Size",
    "Storage",
    "StorageType",
    "Study",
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
    "check_secret_names",
    "hookimpl",
    "launcher",
    "mask",
    "quantity",
    "read_file",
    "render",
    "spellings",
]
