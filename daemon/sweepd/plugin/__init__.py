"""Everything that a plugin may import. These names keep working in every later release."""

from sweepd.model.errors import NotFound, ParseError, Refused, TryLater
from sweepd.model.masking import mask
from sweepd.model.metric import Metric
from sweepd.model.tables import Duration, Size, Table, Text
from sweepd.model.templates import render
from sweepd.model.values import Better, Json, Outcome, Params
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
from sweepd.plugin._hooks import ExecutorType, StorageType, hookimpl
from sweepd.plugin._parser import *
from sweepd.plugin._reporter import *
from sweepd.plugin._trigger import *
from sweepd.plugin._tuner import *
from sweepd.plugin._secrets import HostSecret, check_secret_names
from sweepd.plugin._storage import ObjectInfo, ObjectStore, Storage
from sweepd.plugin._work import Batch, Input, Shape, Task
from sweepd.plugin import _parser, _reporter, _trigger, _tuner

__all__ = [
    "Batch",
    "Better",
    "Duration",
    "Executor",
    "ExecutorContext",
    "ExecutorType",
    "Handle",
    "HostSecret",
    "Input",
    "Json",
    "Limits",
    "Link",
    "Metric",
    "NotFound",
    "ObjectInfo",
    "ObjectStore",
    "Observation",
    "Outcome",
    "Params",
    "ParseError",
    "Pins",
    "ProgressChannel",
    "Refused",
    "Shape",
    "Size",
    "Storage",
    "StorageType",
    "Table",
    "Task",
    "Text",
    "TryLater",
    "check_secret_names",
    "hookimpl",
    "mask",
    "render",
]
__all__ += _parser.__all__
__all__ += _reporter.__all__
__all__ += _trigger.__all__
__all__ += _tuner.__all__
