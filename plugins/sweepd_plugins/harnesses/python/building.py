"""Builds a checkout's Python projects, without installing anything in the user's environment.

Each project is installed in `$SWEEPD_BUILT/site`. What that adds to its packages, such as compiled
extensions and version files, is then copied into the checkout, so that a benchmark gets the same
code whether it imports from the one or the other. A project of plain Python is left as it is.

The arguments are the suite's paths.
"""

from __future__ import annotations

import contextlib
import filecmp
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

COMPILED_SOURCES = {".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".pyx", ".rs"}
PROJECT_NAME = re.compile(r"""^\s*name\s*=\s*["']?([\w.-]+)""", re.MULTILINE)
PLAIN_BACKEND = re.compile(r"build-backend\s*=\s*.(setuptools|hatchling|flit|poetry|pdm|uv_build)")
GENERATES_FILES = re.compile(
    r"scm|vcs|versioneer|versioning|version.file|write|hooks|cmdclass|ext.modules|force-include"
    r"|subprocess|entry.points|plugins\.|build\.py"
)
READS_METADATA = re.compile(rb"importlib[._]metadata|import metadata|pkg_resources")


def main(paths: list[str]) -> None:
    built = Path(os.environ["SWEEPD_BUILT"]).absolute()
    cache = Path(os.environ.get("SWEEPD_CACHE") or built).absolute()
    cache.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        PIP_DISABLE_PIP_VERSION_CHECK="1",
        PIP_REQUIRE_VIRTUALENV="0",
        PIP_USER="0",
        PIP_CACHE_DIR=str(cache / "pip"),
        CCACHE_DIR=str(cache / "ccache"),
        CCACHE_BASEDIR=str(Path.cwd()),
        CCACHE_NOHASHDIR="1",
        PATH=os.pathsep.join(
            ["/usr/lib/ccache", str(Path(sys.executable).parent), *os.get_exec_path()]
        ),
    )
    roots = []
    for project in projects_of(paths):
        if root := ready_root(project):
            print(f"{project.absolute()} needs no building, so its files are used as they are")
            roots.append(root)
        elif install(project, built / "site", cache):
            roots += copy_back(built / "site", project)
        elif needs_compiling(project):
            sys.exit(f"pip could not build {project.absolute()}; mend that, or set steps.build")
        else:
            print(f"{project} has nothing to compile, so its files are used as they are")
    (built / "import-roots").write_text("".join(f"{root}\n" for root in dict.fromkeys(roots)))


def settings_of(folder: Path) -> str:
    files = [folder / "pyproject.toml", folder / "setup.py", folder / "setup.cfg"]
    return "".join(file.read_text("utf-8", "replace") for file in files if file.is_file())


def is_project(folder: Path) -> bool:
    return (folder / "setup.py").is_file() or "[build-system]" in settings_of(folder)


def projects_of(paths: list[str]) -> list[Path]:
    """Return the nearest project at or above each path, or else those just below the top."""
    above = [filter(is_project, (path, *path.parents)) for path in map(Path, paths or ["."])]
    nearest = {project for each in above if (project := next(each, None))}
    return sorted(nearest or filter(is_project, Path().glob("[!.]*")))


def needs_compiling(project: Path) -> bool:
    compilers = re.search("cython|mypyc|cffi|maturin", settings_of(project), re.IGNORECASE)
    return bool(compilers) or any(file.suffix in COMPILED_SOURCES for file in project.rglob("*"))


def ready_root(project: Path) -> Path | None:
    """Return the folder to import from, if installing the project would only copy its files."""
    settings = settings_of(project)
    named = PROJECT_NAME.search(settings)
    has_script = (project / "pdm_build.py").exists()
    if not named or has_script or GENERATES_FILES.search(settings) or needs_compiling(project):
        return None
    if "build-backend" in settings and not PLAIN_BACKEND.search(settings):
        return None
    name = re.sub("[-.]", "_", named[1].lower())
    for root in (project / "src", project):
        if (root / name / "__init__.py").is_file():
            sources = (file.read_bytes() for file in (root / name).rglob("*.py"))
            return None if any(map(READS_METADATA.search, sources)) else root
    return None


def pip_program(cache: Path) -> list[str]:
    """Return the arguments of Python that run pip, which uv leaves out of its environments."""
    if importlib.util.find_spec("pip"):
        return ["-m", "pip"]
    folders = [Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
    folders += map(Path, filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR")]))
    wheel = next((wheel for folder in folders for wheel in folder.glob("pip-*.whl")), None)
    if wheel is None:
        sys.exit(f"{sys.executable} has no pip; install pip or uv, or set steps.build")
    unpacked = cache / wheel.stem
    if not unpacked.exists():
        partial = tempfile.mkdtemp(dir=cache)
        shutil.unpack_archive(wheel, partial, "zip")
        with contextlib.suppress(OSError):  # Another build may have been quicker.
            os.rename(partial, unpacked)
    return [str(unpacked / "pip")]


def install(project: Path, site: Path, cache: Path) -> bool:
    arguments = ["install", "--no-deps", "--no-compile", "--upgrade", "--target", str(site)]
    arguments.append(str(project.absolute()))
    if not importlib.util.find_spec("pip") and shutil.which("uv"):
        uv = ["uv", "pip", *arguments, "--python", sys.executable, "--link-mode", "copy"]
        return subprocess.call(uv) == 0
    pip = [sys.executable, "-I", *pip_program(cache), *arguments]
    # The environment's own build tools are quicker, and need no network.
    if subprocess.call([*pip, "--no-build-isolation", "--check-build-dependencies"]) == 0:
        return True
    print("Trying again, with build tools that pip fetches for itself", flush=True)
    return subprocess.call(pip) == 0


def copy_back(site: Path, project: Path) -> list[Path]:
    """Complete the checkout's packages from the installed ones. Return the folders they are in."""
    roots = []
    for package in sorted(site.iterdir()):
        files = [file.relative_to(site) for file in package.rglob("*") if file.is_file()]
        root = root_of(files, project)
        if root is None:
            continue
        roots.append(root)
        for file in files:
            if not (root / file).is_file() or not filecmp.cmp(site / file, root / file, False):
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                (root / file).unlink(missing_ok=True)
                shutil.copy2(site / file, root / file)
    return roots


def root_of(files: list[Path], project: Path) -> Path | None:
    """Return the folder of the checkout that holds most of a package's Python files."""
    sources = [file for file in files if file.suffix == ".py"]
    folders = [project, *sorted(each for each in project.iterdir() if each.is_dir())]
    counts = {folder: sum((folder / file).is_file() for file in sources) for folder in folders}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


if __name__ == "__main__":
    main(sys.argv[1:])
