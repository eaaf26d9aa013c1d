"""Commands of about 100 ms, busy neighbours, and the tools that are set against each other."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SECONDS = 0.1
PYTHON = """import sys
for _ in range(int(sys.argv[1])):
    {str(n): n * n for n in range(100)}
"""


@dataclass
class Command:
    """It takes the amount of work as its last argument."""

    name: str
    argv: list[str]
    units: int = 0
    start_up: float = 0
    """Its fixed cost, in units."""

    def slower(self, share: float) -> int:
        return round(self.units + share * (self.units + self.start_up))

    def cpu_seconds(self, units: int) -> float:
        argv = [*self.argv, str(units)]
        _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, {}), 0)
        assert status == 0, argv
        return usage.ru_utime + usage.ru_stime

    def calibrated(self) -> "Command":
        fixed, some = (min(self.cpu_seconds(units) for _ in range(5)) for units in (0, 5000))
        each = (some - fixed) / 5000
        return Command(self.name, self.argv, round((SECONDS - fixed) / each), fixed / each)

    def text(self, units: int) -> str:
        return shlex.join([*self.argv, str(units)])


def need(*programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)}")


def build(folder: Path) -> tuple[str, list[Command]]:
    program = str(folder / "work")
    source = Path(__file__).with_name("work.c")
    subprocess.run(["gcc", "-O2", "-o", program, source, "-lm"], check=True)
    (folder / "work.py").write_text(PYTHON)
    commands = [
        Command("C", [program, "sort"]),
        Command("Python", [sys.executable, "-S", str(folder / "work.py")]),
        Command("memory", [program, "memory"]),
    ]
    return program, [each.calibrated() for each in commands]


@contextlib.contextmanager
def neighbours(program: str, count: int):
    """Each computes or reads memory for up to 0.3 s, and then sleeps for as long."""
    started = [subprocess.Popen([program, "neighbour", "0"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


class Sweepd:
    """sweepd, with a daemon of its own that the first command starts."""

    def __init__(self, python: str | Path, home: Path) -> None:
        home.mkdir()
        (home / "config.toml").touch()
        self.python, self.home = python, home
        own = {"SWEEPD_CONFIG": f"{home}/config.toml", "SWEEPD_STATE_DIR": f"{home}/state"}
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home)} | own

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call("stop")

    def call(self, *arguments, **options) -> subprocess.CompletedProcess:
        argv = [self.python, "-m", "sweepd", *map(str, arguments)]
        done = subprocess.run(
            argv, env=self.env, cwd=self.home, capture_output=True, text=True, **options
        )
        assert done.returncode in (0, 3, 4), done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.call("--json", *arguments).stdout)


def hyperfine(*arguments: str, env: dict[str, str] | None = None) -> list[dict]:
    argv = ["hyperfine", "-N", "--style", "none", "--export-json", "/dev/stdout", *arguments]
    text = subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout
    # It writes the file again after each command.
    return json.loads(text[text.rindex('{\n  "results"') :])["results"]


def hyperfine_verdict(base: dict, head: dict) -> str:
    """It gives none, so this reads its "1.05 ± 0.03 times faster" as people do."""
    ratio = head["mean"] / base["mean"]
    margin = ratio * sum((each["stddev"] / each["mean"]) ** 2 for each in (base, head)) ** 0.5
    return "same" if abs(ratio - 1) <= margin else "worse" if ratio > 1 else "better"
