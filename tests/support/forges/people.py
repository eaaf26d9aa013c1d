"""What people do to a repository with git, whichever forge hosts it."""

import itertools

from tests.support.commits import Commits

_branches = itertools.count(1)


class Project:
    """A working copy whose `main` costs 100. Subclasses add the forge's side of `Site`."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.commits = folder, Commits(folder)
        self.git = self.commits.git
        [self.base] = self.commits.add(100)
        self.token_file = folder / "token"
        self.branches = {}
        """By request: its branch, and whether that is in the fork."""

    def commit(self, branch, cost, files=None):
        self.git("checkout", "--quiet", branch)
        for name, text in (files or {}).items():
            (self.commits.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.commits.path / name).write_text(text)
        with (self.commits.path / f"{branch}.log").open("a") as log:
            log.write(".")
        self.git("add", ".")
        return self.commits.add(cost)[0]

    def open_request(self, *, fork=False, cost=100, files=None, **more):
        branch = f"topic-{next(_branches)}"
        self.git("branch", branch, "main")
        head = self.commit(branch, cost, files)
        number = self._open(branch, fork, **more)
        self.branches[number] = branch, fork
        return number, head

    def push(self, number, cost, files=None):
        head = self.commit(self.branches[number][0], cost, files)
        self._publish(*self.branches[number])
        return head

    def spoil_token(self):
        self.token_file.write_text("not-a-good-token\n")
        return "not-a-good-token"

    def is_pending(self, commit, context):
        return self.status(commit, context)["state"] in ("pending", "running")
