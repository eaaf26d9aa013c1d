"""The manual must name everything that users can type, and its examples must be valid."""

import json
import re
import tomllib
from pathlib import Path

import click
import jsonschema
import pytest

import sweepd.testing
from sweepd.cli.main import sweepd as root_command
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import load_settings
from sweepd.engine.submit import validate
from sweepd.engine.submit.schema import sweep_schema
from sweepd.model.config.keys import Config, StorageBasics
from sweepd.model.config.places import ConfigFile
from sweepd.model.run.options import Options
from sweepd.model.sweep.keys import Sweep
from sweepd.plugin._hooks import Hooks
from sweepd.web.app import API_ENDPOINTS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = [
    pytest.param(block, id=f"{path.name}:{block.partition(chr(10))[0]}")
    for path, text in PAGES.items()
    for block in re.findall(r"^```toml\n(.*?)^```", text, re.M | re.S)
]


def code_words(*names):
    """Every word in backticks or in a code block of these pages, or of all."""
    texts = [text for path, text in PAGES.items() if not names or path.stem.startswith(names)]
    spans = re.findall(r"```.*?```|`[^`\n]+`", "\n".join(texts), re.S)
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


def keys_of(model):
    schema = model.model_json_schema()
    tables = [schema, *schema.get("$defs", {}).values()]
    return {key for table in tables for key in table.get("properties", {})}


def test_every_key_of_the_core_is_documented():
    assert set(Sweep.model_fields) - code_words("sweep-file") == set()
    assert set(Config.model_fields) - code_words("config") == set()
    assert set(Options.model_fields) - code_words("api") == set()
    assert (keys_of(Sweep) | keys_of(Config) | keys_of(StorageBasics)) - code_words() == set()


def test_every_key_of_a_plugin_is_on_its_page():
    plugins = installed_plugins()
    for name, kind in plugins.executors.items.items():
        assert (keys_of(kind.config) | keys_of(kind.settings)) - code_words(name) == set(), name
    for page in ("storage", "triggers", "reporters"):
        for name, kind in getattr(plugins, page).items.items():
            words = code_words(name if name == "pull-requests" else page)
            assert ({name} | keys_of(kind.config)) - words == set(), name


def test_every_key_of_a_forge_is_documented():
    for name, kind in installed_plugins().forges.items.items():
        assert ({name} | keys_of(kind.config)) - code_words("pull-requests") == set(), name


def test_every_command_and_flag_is_documented():
    context = click.Context(root_command)
    for name in root_command.list_commands(context):
        assert re.search(rf"`{name}[ `]", PAGES[ROOT / "docs/commands.md"]), name
        parameters = root_command.get_command(context, name).params
        flags = {p.opts[0] for p in parameters if isinstance(p, click.Option) and not p.hidden}
        assert flags - code_words() == set(), name


def test_every_route_is_documented():
    routes = {f"{each.method} {each.path}".replace(":path", "") for each in API_ENDPOINTS}
    assert set(re.findall(r"`((?:GET|POST) /\S*)`", PAGES[ROOT / "docs/api.md"])) == routes


def test_every_hook_and_suite_is_documented():
    hooks = {name for name in vars(Hooks) if name.startswith("register_")}
    assert hooks and (hooks | set(sweepd.testing.__all__)) - code_words("plugins") == set()


def test_every_prometheus_metric_is_documented():
    sources = "".join(path.read_text() for path in (ROOT / "daemon").rglob("*.py"))
    names = set(re.findall(r'"(sweepd_[a-z_]+)"', sources)) - {"sweepd_plugins"}
    documented = code_words("prometheus")
    assert len(names) > 10
    assert {name for name in names if not {name, f"{name}_total"} & documented} == set()


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_is_valid(text, tmp_path):
    name = re.match(r"# (\S+\.toml)", text)
    assert name, "start the block with a comment that names its file"
    data = tomllib.loads(text)
    if name[1] == "config.toml":
        load_settings(ConfigFile(tmp_path / name[1], text, data))
    elif name[1] != "pyproject.toml":
        validate.define(validate.read_sweep(text, name[1]), tmp_path, Options(), OneOfEach())
        jsonschema.validate(data, sweep_schema())


class OneOfEach:
    def glob(self, pattern):
        return [pattern]

    def read(self, path):
        return "name\nvalue"


def test_the_shipped_schema_is_current_and_strict():
    shipped = json.loads((ROOT / "contrib/sweep.schema.json").read_text())
    assert shipped == sweep_schema(), "run `make schema`"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"command": ["true"], "retry": {"faild": 1}}, shipped)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), f"{path.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                anchors = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in anchors, f"{path.name} links to {target}#{anchor}"
        assert path.name == "README.md" or f"(docs/{path.name})" in PAGES[ROOT / "README.md"]
