"""A user's YAML template. It is parsed first and filled after, so no value is ever read as YAML."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from sweepd.plugin import Json, Refused, Shape, read_file, render
from sweepd_plugins.executors.kubernetes.podspec import literal

_ONLY_A_PLACEHOLDER = re.compile(r"\$\{\{[^{}]*\}\}")
_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
_ALWAYS_TEXT = ("labels", "annotations", "nodeSelector", "matchLabels")
_EXPANDED_LISTS = ("command", "args", "env")


class _Unquoted(str):
    """A lone placeholder without quotes, which may stand for a number or a boolean."""


class _Loader(yaml.SafeLoader):
    def construct_text(self, node: yaml.ScalarNode) -> str:
        lone = node.style is None and _ONLY_A_PLACEHOLDER.fullmatch(node.value)
        return _Unquoted(node.value) if lone else str(node.value)


for _tag in ("str", "timestamp", "value"):  # JSON has no dates, and `=` is just text
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)


def read_text(shape: Shape) -> str:
    path = Path(shape.folder, shape.settings.manifest)
    try:
        return io.TextIOWrapper(io.BytesIO(read_file(path)), encoding="utf-8-sig").read()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Refused(f"kubernetes.manifest: cannot read {path}: {cause}") from None


def parse(text: str, file: str) -> Json:
    def refusal(fault: str) -> Refused:
        return Refused(f"kubernetes.manifest: {file}: {fault}")

    try:
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
        json.dumps(documents)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; inside [ ] or { }, put quotes around a placeholder" if "${{" in text else ""
        raise refusal(f"line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise refusal(f"is not YAML that Kubernetes takes: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise refusal("must hold exactly one resource")
    resource: Json = documents[0]
    for key in ("apiVersion", "kind"):
        if not isinstance(resource.get(key), str) or "${{" in resource[key]:
            raise refusal(f"needs `{key}`, without a placeholder")
    if not isinstance(resource.setdefault("metadata", {}), dict):
        raise refusal("`metadata` must be a mapping")
    return resource


def fill(template: Json, values: Mapping[str, str]) -> Json:
    escaped = {name: literal(value) for name, value in values.items()}

    def filled(part: Any, values: Mapping[str, str], typed: bool) -> Any:
        if isinstance(part, dict):
            return {render(key, values): below(key, part[key], values, typed) for key in part}
        if isinstance(part, list):
            return [filled(each, values, typed) for each in part]
        if not isinstance(part, str):
            return part
        text = str(render(part, values))
        if typed and isinstance(part, _Unquoted) and _NUMBER_OR_BOOLEAN.fullmatch(text):
            value = json.loads(text)
            return value if json.dumps(value) == text else text
        return text

    def below(key: Any, part: Any, values: Mapping[str, str], typed: bool) -> Any:
        if key in _EXPANDED_LISTS and isinstance(part, list):
            return filled(part, escaped, typed=False)
        return filled(part, values, typed and key not in _ALWAYS_TEXT)

    result: Json = filled(template, values, typed=True)
    return result


def _tables(part: Any) -> Iterator[Json]:
    if isinstance(part, dict):
        yield part
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _tables(each)


def image_holders(resource: Json) -> list[Json]:
    """Containers, and whatever else names an image."""
    return [table for table in _tables(resource) if isinstance(table.get("image"), str)]


def pod_templates(resource: Json) -> list[Json]:
    def is_template(table: Json) -> bool:
        spec = table.get("spec")
        containers = spec.get("containers") if isinstance(spec, dict) else None
        return isinstance(containers, list) and bool(containers) and isinstance(containers[0], dict)

    return list(filter(is_template, _tables(resource)))
