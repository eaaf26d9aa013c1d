"""What every profiler must do."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pytest

from sweepd.plugin import ParseError, Profile, Profiler
from sweepd.plugin._profiler import ERROR_FILE, FOLDER


def _run(
    profiler: Profiler, argv: Sequence[str], parent: Path, path: str | None = None
) -> tuple[subprocess.CompletedProcess[str], dict[str, Path]]:
    folder = Path(tempfile.mkdtemp(prefix="a b'c ", dir=parent))
    env = {"SWEEPD_OUT": str(folder / "out"), "TMPDIR": str(folder / "tmp")}
    for each in env.values():
        os.mkdir(each)
    ended = subprocess.run(
        profiler.wrap(argv),
        cwd=folder,
        env={**os.environ, **env, "PATH": path or os.environ["PATH"]},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    return ended, {file.name: file for file in (folder / "out" / FOLDER).iterdir()}


def _share(profile: Profile, *innermost: str) -> float:
    fitting = (
        cost
        for stack, cost in profile.stacks.items()
        if tuple(frame.name for frame in stack[-len(innermost) :]) == innermost
    )
    return sum(fitting) / sum(profile.stacks.values())


class ProfilerContract:
    """The tests that every profiler must pass. Subclass this as `Test...`, with two fixtures.

    `profiler` gives the `Profiler`. `program` gives the arguments of a program that spends nearly
    all its time in its function `inner`, which its function `outer` calls.
    """

    def test_it_finds_the_function_and_its_caller_in_a_child_process(
        self, profiler: Profiler, program: Sequence[str], tmp_path: Path
    ) -> None:
        ended, files = _run(profiler, ["sh", "-c", '"$@"; true', "sh", *program], tmp_path)
        assert ended.returncode == 0, ended.stderr
        profile = profiler.read(files)
        assert all(stack and cost > 0 for stack, cost in profile.stacks.items())
        assert _share(profile, "outer", "inner") > 0.5
        files_named = {frame.file for stack in profile.stacks for frame in stack}
        assert not [name for name in files_named if name.startswith("/")], "folders differ by build"

    def test_the_command_keeps_its_arguments_output_and_exit_status(
        self, profiler: Profiler, tmp_path: Path
    ) -> None:
        words = ["two words", "$HOME", "", "-x;'\""]
        script = 'printf "<%s>" "$@"; echo complaint >&2; exit 7'
        ended, _ = _run(profiler, ["sh", "-c", script, "sh", *words], tmp_path)
        assert ended.returncode == 7
        assert "".join(f"<{word}>" for word in words) in ended.stdout
        assert "complaint" in ended.stderr

    def test_a_missing_tool_is_explained(self, profiler: Profiler, tmp_path: Path) -> None:
        (tmp_path / "bin").mkdir()
        for name in ("sh", "rm", "mkdir", "tee"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name) or name)
        ended, files = _run(profiler, ["sh", "-c", ":"], tmp_path, str(tmp_path / "bin"))
        assert ended.returncode != 0
        assert "install" in files[ERROR_FILE].read_text()

    def test_no_files_are_no_profile(self, profiler: Profiler) -> None:
        with pytest.raises(ParseError):
            profiler.read({})
