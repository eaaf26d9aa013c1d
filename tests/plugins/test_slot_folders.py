"""A slot reuses its folders while they are untouched, and must notice every write in them."""

import os
from pathlib import Path

import pytest

from sweepd_plugins.executors.supervisor.files import Folders


def write(folder):
    Path(folder, "left").touch()


def write_and_restore_the_date(folder):
    before = os.stat(folder)
    write(folder)
    while os.stat(folder).st_ctime_ns == before.st_ctime_ns:
        os.utime(folder)
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("deed", [write, write_and_restore_the_date])
def test_a_write_right_after_a_look_is_noticed(tmp_path, deed):
    folders = Folders(str(tmp_path / "slot"))
    for number in range(5):
        assert not folders.hand_over_outputs(str(tmp_path / "nothing"))
        folders.clear_tmp()
        deed(folders.out)
        deed(folders.tmp)
        assert folders.hand_over_outputs(str(tmp_path / str(number)))
        folders.clear_tmp()
        assert os.listdir(tmp_path / str(number)) == ["left"]
        assert os.listdir(folders.out) == os.listdir(folders.tmp) == []
