import pytest

from tests.support.launcher import Image, busybox_folder
from tests.support.needs import need_program


@pytest.fixture(scope="session")
def busybox_path(tmp_path_factory):
    return busybox_folder(tmp_path_factory.mktemp("busybox") / "bin")


@pytest.fixture(params=["busybox", "dash", "bash"])
def image(request, tmp_path):
    if request.param == "busybox":
        path = request.getfixturevalue("busybox_path")
        return Image(path / "sh", path, tmp_path)
    return Image(need_program(request.param), "/usr/bin:/bin", tmp_path)
