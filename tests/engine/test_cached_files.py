"""Which files a cached item depends on, when the sweep does not list them."""

import subprocess

import pytest

from tests.support.daemon import Daemon, wait_for


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("cached_files")).start() as daemon:
        yield daemon


class Project:
    def __init__(self, daemon, folder):
        self.daemon, self.folder = daemon, folder

    def write(self, **files):
        for name, text in files.items():
            (self.folder / name.replace("_", ".")).write_text(text)

    def body(self, text):
        text = f"name = '{self.folder.name}'\ncache = true\n{text}"
        self.write(sweep_toml=text)
        return {"text": text, "path": str(self.folder / "sweep.toml")}

    def submit(self, text):
        return self.daemon.post("/runs", self.body(text))["id"]

    def run(self, text):
        return self.daemon.wait(self.submit(text))

    def cached(self, text):
        run = self.run(text)
        assert run["phase"] == "succeeded", run["reason"]
        return run["counts"]["cached"]

    def plan(self, text):
        return self.daemon.post("/plan", self.body(text))


@pytest.fixture
def project(shared, tmp_path):
    return Project(shared, tmp_path)


@pytest.mark.parametrize(
    "sweep",
    [
        "command = ['sh', 't.sh']",
        "command = ['sh', 't.sh']\ninputs = ['other']",
        "script = 'sh \"$n\".sh'\ninputs = ['other']\nmatrix.n = ['t']",
        "script = 'sh ${T}'\ninputs = ['other']\nenv.T = './${{ n }}.sh'\nvars.n = 't'",
        "command = ['sh', '${{ n }}']\ninputs = ['other']\nmatrix.n = ['t.sh']",
        "script = 'sh $(echo t).sh'",
    ],
)
def test_a_broken_script_runs_again(project, sweep):
    project.write(t_sh="true", other="")
    assert [project.cached(sweep), project.cached(sweep)] == [0, 1]
    project.write(t_sh="false")
    assert project.plan(sweep)["items"][0]["changed"] == ["files.t.sh"]
    assert project.run(sweep)["phase"] == "failed"


def test_a_file_of_an_axis_counts_only_for_its_own_item(project):
    sweep = """script = 'cat "$(printenv f)"'
        matrix = { f.glob = '*.txt', n.lines = 'list' }"""
    project.write(a_txt="1", b_txt="2", list="x\n")
    assert project.cached(sweep) == 0
    project.write(b_txt="3", c_txt="4", list="x\ny\n")
    assert project.cached(sweep) == 1


@pytest.mark.parametrize("inputs", ["", "inputs = ['job']"])
def test_what_items_and_steps_write_is_no_input_and_plan_says_so(project, inputs):
    sweep = f"""command = ['sh', 'job', 'report']
        steps.setup = 'date +%N > stamp'
        matrix.n = [1, 2]
        {inputs}"""
    project.write(job='echo "$n" >> "$1"')
    assert [project.cached(sweep), project.cached(sweep)] == [0, 2]
    assert "during runs: report" in project.plan(sweep)["notes"][-1]


def test_a_file_that_is_edited_during_a_run_and_put_back_leaves_no_result(project):
    sweep = "script = 'touch began; until [ -e go ]; do sleep .02; done; cat *.py'"
    subprocess.run(["git", "init", project.folder], check=True, capture_output=True)
    project.write(_gitignore="go", lib_py="old")
    run = project.submit(sweep)
    wait_for((project.folder / "began").exists)
    project.write(lib_py="new", go="")
    assert "lib.py changed during the run" in project.daemon.wait(run)["warnings"][0]
    project.write(lib_py="old")
    assert project.cached(sweep) == 0


def test_a_folder_that_is_too_large_needs_inputs(project):
    with (project.folder / "huge").open("w") as file:
        file.truncate(2**30 + 1)
    assert "`inputs`" in project.run("script = 'true'")["reason"]
    assert project.cached("script = 'true'\ninputs = ['sweep.toml']") == 0
