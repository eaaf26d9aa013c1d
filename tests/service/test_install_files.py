import re
import subprocess
import sys
from pathlib import Path

import pytest

from sweepd.engine.services.settings import load_settings
from sweepd.model.config.places import find_config
from tests.support.needs import need_program

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("mark", "storage"), [("#- ", "filesystem"), ("", "s3")])
def test_the_example_config_loads_with_and_without_its_examples(tmp_path, mark, storage):
    text = (ROOT / "config.toml.example").read_text()
    (tmp_path / "config.toml").write_text(re.sub("(?m)^#- ", mark, text))
    settings = load_settings(find_config(tmp_path / "config.toml"))
    assert settings.storage.type.name == storage
    assert settings.config.autostart is False


def test_systemd_has_nothing_to_say_against_the_unit(tmp_path):
    unit = (ROOT / "systemd/sweepd.service").read_text()
    (tmp_path / "sweepd.service").write_text(unit.replace("/opt/sweepd/bin/sweepd", sys.executable))
    verify = [need_program("systemd-analyze"), "verify", tmp_path / "sweepd.service"]
    done = subprocess.run(verify, capture_output=True, text=True)
    # It exits 0 on settings that it cannot parse.
    assert (done.returncode, "sweepd.service" in done.stdout + done.stderr) == (0, False), done
