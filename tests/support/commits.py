"""A git repository whose commits say what a benchmark will report."""

import shutil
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

    def __init__(self, folder, name="repo", clone=()):
        """`clone` holds the arguments of `git clone`, to start from another repository."""
        self.path = folder / name
        self.path.mkdir(parents=True)
        self.git(*(["clone", *clone, "."] if clone else ["init", "--initial-branch=main"]), "-q")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        config = ["-c", "commit.gpgsign=false", "-c", "protocol.file.allow=always"]
        argv = [need_program("git"), *identity, *config, *arguments]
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

    def shallow_clone(self, name="ci"):
        """As CI makes it, in place of the last."""
        shutil.rmtree(self.path.parent / name, ignore_errors=True)
        return Commits(self.path.parent, name, ["--depth=1", self.path.as_uri()])

    def add_submodule(self, url, path):
        self.git("submodule", "--quiet", "add", url, path)
        self.git("commit", "--quiet", "-m", f"Add {path}")
