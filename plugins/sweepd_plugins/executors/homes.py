"""What SSH and Slurm share in looking after the folder that keeps checkouts and builds."""

import shlex
from collections.abc import Callable, Sequence

from sweepd.plugin import Batch, JobFiles, Shape, launcher
from sweepd.plugin._internal import ARCHIVE_SUFFIX

OFFERS = ("setups", "service_beside", "service_apart")
"""`setups` says that what one job does in a checkout is there for the next."""


def inputs_to_send(batch: Batch, files: JobFiles, run: Callable[[str], str]) -> dict[str, int]:
    """Return the sizes of the inputs, less the archives of checkouts that are already in place.

    `run` runs sh that may use `launcher.keeping_functions`, and returns what it prints.
    """
    sizes = dict(files.input_sizes)
    tasks = {id(task.inputs): task for task in batch.tasks}.values()
    checkouts = list({each: None for task in tasks for each in task.checkouts if not each.cache})
    if not (checkouts and sizes):
        return sizes
    questions = (
        f"! {shlex.join(['sw_has_checkout', each.name, each.run, each.making])} || echo {number}"
        for number, each in enumerate(checkouts)
    )
    answer = run("{\n" + "\n".join(questions) + "\n} 2>/dev/null")
    present = tuple(checkouts[int(number)].folder for number in answer.split())
    inputs = [file for task in tasks for file in task.inputs if not file.uri]
    needed = {file.digest for file in inputs if not file.name.startswith(present)}
    spare = {file.digest + ARCHIVE_SUFFIX for file in inputs if file.digest not in needed}
    return {name: size for name, size in sizes.items() if name not in spare}


def programs_setting(shape: Shape) -> str:
    """Return the assignment that tells `sw_describe_kind` which programs a build names."""
    return f"sw_programs={shlex.quote(':'.join(shape.programs))}"


def end_run_command(run: str, max_builds_size: int, inputs: str) -> str:
    """Return sh that clears up after a run. `inputs` is the folder of the kept inputs."""
    return shlex.join(["sw_end_run", run, str(max_builds_size // 1024), inputs])


def runs_with_checkouts(batch: Batch) -> Sequence[str]:
    return list({checkout.run for task in batch.tasks for checkout in task.checkouts})


def script_in(home: str, command: str) -> str:
    """Return a script that runs a command with the functions that look after this folder."""
    return f"{launcher.keeping_functions()}sw_home={shlex.quote(home)}\n{command}\n"
