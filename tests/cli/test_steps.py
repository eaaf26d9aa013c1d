"""Steps' logs and files, from the terminal and on the pages."""

SWEEP = """
script = 'true'
inputs = ["sweep.toml"]
matrix.scale = ["../up", "2"]
candidates.opt = ["O1", "O2"]
[steps]
build = 'echo "built $opt"; echo "$opt" > "$SWEEPD_OUT/flags"; chmod +x "$SWEEPD_OUT/flags"'
build_for = ["opt"]
setup = 'echo "loaded $scale $opt"; echo "$scale" > "$SWEEPD_OUT/rows"'
setup_for = ["scale"]
"""


def written(daemon, run):
    folder = daemon.folder / f"out{run}"
    daemon.cli("outputs", run, folder)
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().strip() for path in found}


def page(daemon, path):
    return daemon.get(f"http://localhost{path}").decode()


def test_every_step_can_be_reached_and_a_reused_build_is_named(daemon):
    assert daemon.run(SWEEP)["phase"] == "succeeded"
    assert "reused 2 of 2 builds, kept from run 1" in daemon.cli("run", "sweep.toml").stderr
    assert written(daemon, 2) == {
        "build/opt=O1/flags": "O1",
        "build/opt=O2/flags": "O2",
        "setup/opt=O1,scale=..%2Fup/rows": "../up",
        "setup/opt=O2,scale=..%2Fup/rows": "../up",
        "setup/opt=O1,scale=2/rows": "2",
        "setup/opt=O2,scale=2/rows": "2",
    }
    assert (daemon.folder / "out2/build/opt=O1/flags").stat().st_mode & 0o100

    builds = daemon.cli("logs", 2, "--step", "build")
    assert sorted(builds.stdout.splitlines()) == ["built O1", "built O2"]
    assert "==> build opt=O2, kept from run 1" in builds.stderr
    one = ("logs", 2, "--step", "setup", "--only", "scale=2", "--only")
    assert daemon.cli(*one, "opt=O2", "--follow").stdout == "loaded 2 O2\n"
    assert "ran no setup for" in daemon.cli(*one, "opt=O3", status=None).stderr

    assert "kept from" not in page(daemon, "/runs/1")
    shown, steps = page(daemon, "/runs/2"), daemon.get("/runs/2/steps")
    assert (shown.count("kept from"), len(steps)) == (2, 6)
    for step in steps:
        path = f"/runs/2/steps/{step['number']}"
        output = f"{path}/outputs/{step['outputs'][0]['name']}?attempt=0"
        assert f'href="{path}"' in shown
        assert f'href="{output}"' in page(daemon, path)
        assert page(daemon, output).strip() in step["params"].values()
        assert step["params"]["opt"] in page(daemon, f"{path}/log")


def test_a_failing_teardown_keeps_its_files(daemon):
    text = "script = 'true'\nsteps.teardown = 'echo merged > $SWEEPD_OUT/all; false'"
    assert daemon.run(text)["phase"] == "failed"
    assert written(daemon, 1) == {"teardown/all": "merged"}


def test_a_comparison_keeps_its_builds_apart(daemon):
    text = """
        script = 'echo cost=1'
        metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
        steps.build = 'echo "$SWEEPD_BUILD" > "$SWEEPD_OUT/name"'
    """
    daemon.run(text, mode="compare", base="old", build="new")
    assert written(daemon, 1) == {"build/build=old/name": "old", "build/build=new/name": "new"}
