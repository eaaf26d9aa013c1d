"""What only a real folder watch shows. tests/simulation has the rules of the folder."""

import shutil

from sweepd.engine.watch.sweeps_dir import RESCAN_SECONDS
from tests.support.daemon import wait_for

GOOD = 'command = ["echo", "good"]\n'


def until_files(service, expected):
    wait_for(lambda: service.broken_files() == expected, str(expected), RESCAN_SECONDS - 5)


def test_the_watch_sees_files_come_change_move_and_go(service):
    path = service.sweeps / "a.toml"
    for ignored in (".hidden.toml", "a.toml~", "notes.txt"):
        (service.sweeps / ignored).write_text("not a sweep")
    path.write_text(GOOD)
    until_files(service, {"a.toml": False})
    path.write_text("command = [")
    until_files(service, {"a.toml": True})
    path.write_text(GOOD)
    path = path.rename(service.sweeps / "b.toml")
    until_files(service, {"b.toml": False})
    path.unlink()
    until_files(service, {})
    assert "no sweep 'b'" in service.cli("run", "b", status=2).stderr


def test_a_run_just_after_an_edit_has_the_edit(service):
    for word in ("one", "two"):
        (service.sweeps / "a.toml").write_text(f'command = ["echo", "{word}"]')
        assert service.printed_by("a") == f"{word}\n".encode()


def test_a_folder_that_goes_for_a_while_loses_nothing(service):
    service.drop("a", GOOD)
    service.get("/sweeps")
    away = service.sweeps.rename(service.folder / "away")
    assert "sweeps_dir: cannot read" in service.http.get("/sweeps").json()["error"]
    assert service.broken_files() == {"a.toml": False}
    assert service.value("sweepd_config_broken") == 1
    shutil.copytree(away, service.sweeps)
    service.get("/sweeps")
    service.drop("b", GOOD)
    until_files(service, {"a.toml": False, "b.toml": False})


def test_a_swapped_link_as_in_a_config_map(service):
    for version, text in (("..1", GOOD), ("..2", "broken")):
        service.write(f"sweeps/{version}/a.toml", text)
    (service.sweeps / "..data").symlink_to("..1")
    (service.sweeps / "a.toml").symlink_to("..data/a.toml")
    until_files(service, {"a.toml": False})
    (service.sweeps / "..new").symlink_to("..2")
    (service.sweeps / "..new").replace(service.sweeps / "..data")
    until_files(service, {"a.toml": True})
