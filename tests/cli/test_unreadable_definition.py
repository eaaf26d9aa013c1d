from tests.support.daemon import Daemon

SWEEP = "command = ['true']\nrepetitions = 2"


def test_a_definition_from_a_later_release_spoils_only_its_own_results(tmp_path):
    with Daemon(tmp_path).start() as daemon:
        later, other = (daemon.run(SWEEP, name)["id"] for name in ("later", "other"))
        change = "UPDATE definitions SET json = json_set(json, '$.version', 99) WHERE run = ?"
        daemon.query(change, later)
        assert [run["id"] for run in daemon.json("list")] == [other, later]
        assert daemon.json("results", str(other))["workloads"][0]["candidates"][0]["samples"] == 2
        assert "its version is 99" in daemon.cli("results", str(later), status=2).stderr
        for run in (later, other):
            daemon.cli("report", str(run), str(tmp_path / "page.html"))
            assert ("its version is 99" in (tmp_path / "page.html").read_text()) == (run == later)
