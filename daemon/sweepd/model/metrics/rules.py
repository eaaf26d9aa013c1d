"""A sweep's `[metrics.NAME]` tables and `parser`, and the selectors that name one metric."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Table
from sweepd.model.base.values import Better
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import DecimalMark

BUILT_IN_METRICS = {"wall_time": "seconds", "cpu_time": "seconds", "max_rss": "bytes"}
"""The metrics that sweepd measures itself, each with its unit."""


def _check_regex(regex: str) -> str:
    try:
        pattern = re.compile(regex)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if pattern.groups > 1 + ("name" in pattern.groupindex) and "value" not in pattern.groupindex:
        raise ValueError(
            "has several groups; put the number and its unit in one, and write the others (?:...)"
        )
    return regex


def _check_jmespath(expression: str) -> str:
    import jmespath

    try:
        jmespath.compile(expression)
    except (jmespath.exceptions.JMESPathError, RecursionError):
        raise ValueError(
            "is not JMESPath; write it like 'jobs[0].read.iops', with double quotes around "
            "a key that holds a dot, dash or space"
        ) from None
    return expression


def _check_output_file(name: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or re.search(r"[$*?\0]", name):
        raise ValueError('must name one file inside $SWEEPD_OUT, like "result.json"')
    return str(path)


OutputFile = Annotated[str, AfterValidator(_check_output_file)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class MetricRule(Table):
    """A metric of your own or, with neither `regex` nor `json`, settings for an existing one."""

    regex: Annotated[str, AfterValidator(_check_regex)] | None = None
    """A regular expression whose group captures the number, with its unit if it has one.

    A further group `(?P<name>...)` gives one figure for each name, which becomes its label.
    """
    # The name hides a deprecated method of pydantic's, which an alias avoids.
    json_path: Annotated[str, AfterValidator(_check_jmespath)] | None = Field(None, alias="json")
    """A JMESPath expression, tried on each JSON document in the log or file.

    Objects like `{name: name, value: mean}` give one figure for each name, which becomes its label.
    """
    file: OutputFile | None = None
    """Read this file in $SWEEPD_OUT, not the log."""
    unit: Annotated[str, Field(min_length=1)] | None = None
    """The unit of a bare number, and of `min` and `max`."""
    decimal: DecimalMark | None = None
    """The decimal mark. Needed only for a number like 1,234, which reads either way."""
    better: Better | None = None
    """Default: lower for a time, higher for a rate."""
    pick: Literal["first", "last", "min", "max", "mean", "sum"] = "last"
    """What to keep when the metric occurs more than once. `min` to `sum` also combine pods."""
    min: _Finite | None = None
    """Below this the attempt is invalid."""
    max: _Finite | None = None
    """Above this the attempt is invalid."""
    gate: bool = False
    """Whether `compare` judges this metric as well as the objective."""
    min_effect: Annotated[_Finite, Field(ge=0)] = 0.02
    """A relative change smaller than this counts as the same."""
    exact: bool | None = None
    """It does not vary between runs, so two agreeing pairs decide. Default: only `instructions`."""

    @property
    def extracts(self) -> bool:
        """Whether this is a metric of the user's own, not settings for another."""
        return self.regex is not None or self.json_path is not None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.regex is not None and self.json_path is not None:
            raise ValueError("has both regex and json; keep one")
        if self.file and not self.extracts:
            raise ValueError("has a file but no regex or json to read it with; add one")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has a min above its max, so no value could be valid; swap them")
        return self


def _check_names(rules: dict[str, MetricRule]) -> dict[str, MetricRule]:
    for name, rule in rules.items():
        if not name or name != name.strip() or not name.isprintable() or set(name) & set("{}"):
            raise ValueError(f"{name!r} cannot name a metric; use a plain name, without braces")
        if name in BUILT_IN_METRICS and rule.extracts:
            raise ValueError(f"{name} is measured by sweepd itself; give yours another name")
    return rules


MetricRules = Annotated[dict[str, MetricRule], AfterValidator(_check_names)]


@dataclass(frozen=True)
class ParsingRules:
    """Everything in a sweep that decides which metrics an attempt's log and files give."""

    parser: str | None
    metrics: Mapping[str, MetricRule]
    parser_file: str | None = None

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest that changes when extraction could give another result, as after an upgrade."""
        rules = {
            name: rule.model_dump(exclude={"gate", "min_effect", "exact"}, exclude_defaults=True)
            for name, rule in self.metrics.items()
        }
        versions = _plugin_versions() if self._sources else []
        text = json.dumps([self.parser, self.parser_file, rules, versions], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def files(self) -> tuple[str, ...]:
        """The files of $SWEEPD_OUT that are read."""
        return tuple(sorted(filter(None, self._sources)))

    @property
    def reads_log(self) -> bool:
        return None in self._sources

    @functools.cached_property
    def _sources(self) -> set[str | None]:
        sources = {rule.file for rule in self.metrics.values() if rule.extracts}
        return sources | {self.parser_file} if self.parser else sources


@functools.cache
def _plugin_versions() -> list[str]:
    packages = {entry.dist for entry in entry_points(group="sweepd")}
    return sorted({f"{package.name} {package.version}" for package in packages if package})


_SELECTOR = re.compile(r"\s*([^{}]*[^{}\s])\s*(?:\{(.*)\}\s*)?", re.DOTALL)
_LABEL = re.compile(r'\s*([^=,"\s]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^,"]*?)\s*(?:,|\Z)')


@dataclass(frozen=True)
class Selector:
    """`name` or `name{label=value,...}`. A value with a comma or quote is a JSON string."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        refusal = Refused(
            f"{text!r} does not name a metric; write name or name{{label=value}}, "
            "with double quotes around a value that holds a comma"
        )
        if not (whole := _SELECTOR.fullmatch(text)):
            raise refusal
        labels, rest = {}, (whole[2] or "").strip()
        while rest:
            if not (pair := _LABEL.match(rest)) or pair[1] in labels:
                raise refusal
            try:
                labels[pair[1]] = json.loads(pair[2]) if pair[2].startswith('"') else pair[2]
            except ValueError:
                raise refusal from None
            rest = rest[pair.end() :]
        return cls(whole[1], labels)

    def matches(self, metric: Metric) -> bool:
        """Whether the metric has this name and these labels. It may have others too."""
        asked = self.labels.items()
        return metric.name == self.name and (
            asked <= metric.labels.items() or asked <= metric.printed.items()
        )

    def __str__(self) -> str:
        pairs = ",".join(f"{name}={_quoted(value)}" for name, value in self.labels.items())
        return f"{self.name}{{{pairs}}}" if pairs else self.name

    def __hash__(self) -> int:
        return hash((self.name, frozenset(self.labels.items())))


def _quoted(value: str) -> str:
    plain = value == value.strip() and value.isprintable() and not set(value) & set(',"')
    return value if plain else json.dumps(value, ensure_ascii=False)
