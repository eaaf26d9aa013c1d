"""A git repository whose commits say what a benchmark will report."""

import subprocess

from tests.support.needs import need_program

SWEEP = """
script = 'echo "cost=$(cat built)"'
[source]
git = "repo"
branch = "main"
[steps]
setup = 'test "$(cat cost)" != broken; cp cost built'
[metrics.cost]
regex = 'cost=(\\S+)'
better = "lower"
"""


class Commits:
    """`SWEEP` runs it, from the same `folder`. A cost of "broken" does not build."""

    def __init__(self, folder):
        self.path = folder / "repo"
        self.path.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        argv = [need_program("git"), *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(argv, cwd=self.path, text=True).strip()

    def add(self, *costs):
        """One commit for each cost. Returns their ids."""
        made = []
        for cost in costs:
            (self.path / "cost").write_text(str(cost))
            self.git("add", "cost")
            self.git("commit", "--quiet", "--allow-empty", "-m", f"Cost {cost}")
            made.append(self.git("rev-parse", "HEAD"))
        return made
