"""The recipes' own commands, in a checkout and with the variables that each service documents."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon

RECIPES = Path(__file__).parents[2] / "contrib/ci"
SWEEP_FILE = ("sweepd.toml", SWEEP.replace('"repo"', '"."') + "exact = true")
BENCHMARK = (
    "test_sum.py",
    "def test_sum(benchmark):\n    benchmark(sum, range(int(open('cost').read())))\n",
)


def run_job(tmp_path, file, cost, script, variables):
    """The checkout is a trial merge with a `main` that has moved on, and has no local branch."""
    origin = Commits(tmp_path)
    name, text = file
    (origin.path / name).write_text(text)
    origin.git("add", ".")
    [base] = origin.add(100)
    origin.git("checkout", "--quiet", "-b", "topic")
    [head] = origin.add(cost)
    origin.git("checkout", "--quiet", "main")
    origin.add(500)
    job = Commits(tmp_path, "job", [origin.path.as_uri()])
    job.git("checkout", "--quiet", "--detach")
    job.git("branch", "--quiet", "-D", "main")
    job.git("merge", "--quiet", "-s", "ours", "-m", "Trial", head)
    with Daemon(tmp_path / "daemon") as daemon:
        path = f"{Path(sys.executable).parent}:{daemon.env['PATH']}"
        env = daemon.env | {"PATH": path} | variables(base, head, job.git("rev-parse", "HEAD"))
        return subprocess.run(["bash", "-ec", script], cwd=job.path, env=env).returncode


def test_github_actions_fails_a_slowdown_and_shows_it(tmp_path):
    recipe = yaml.safe_load((RECIPES / "github-actions.yml").read_text())
    step, summary = recipe["jobs"]["compare"]["steps"][-1], tmp_path / "summary"
    assert step["shell"] == "bash"

    def variables(base, head, merge):
        known = {"github.base_ref": "main", "github.event.pull_request.head.sha": head}
        env = {
            n: re.sub(r"\${{ (\S+) }}", lambda m: known[m[1]], v) for n, v in step["env"].items()
        }
        return env | {"GITHUB_STEP_SUMMARY": str(summary)}

    assert run_job(tmp_path, SWEEP_FILE, 150, f"set -o pipefail\n{step['run']}", variables) == 3
    assert "| cost | 100 | 150 | +50.0% |" in summary.read_text()


def test_gitlab_ci_needs_no_sweep_file_and_names_a_benchmark_that_breaks(tmp_path):
    job = yaml.safe_load((RECIPES / "gitlab-ci.yml").read_text())["benchmark"]

    def variables(base, head, merge):
        return {
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head,
            "CI_COMMIT_SHA": merge,
        }

    assert run_job(tmp_path, BENCHMARK, "broken", "\n".join(job["script"]), variables) == 1
    [artifact] = job["artifacts"]["paths"]
    assert "test_sum" in (tmp_path / "job" / artifact).read_text()
