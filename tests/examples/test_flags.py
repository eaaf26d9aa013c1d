from tests.support.needs import need_program


def test_each_flag_is_built_once_and_each_item_reads_its_own_data(example):
    need_program("cc")
    daemon = example("flags")
    daemon.cli("run", "flags.toml")
    items = daemon.items(1)
    assert len(items) == 2 * 2 * 2 * 5
    for item in (each for each in items if each["params"]["kernel"] == "lines"):
        assert f"result: {item['params']['rows']}\n".encode() in daemon.item_log(1, item["index"])

    again = daemon.cli("run", "flags.toml", "--only", "rows=100000", "--only", "kernel=sum")
    assert "reused 2 of 2 builds" in again.stderr
    daemon.cli("outputs", "last", "kept")
    assert len({path.read_text() for path in daemon.folder.glob("kept/build/*/kernels.s")}) == 2
    assert not (daemon.folder / "data.txt").exists()
