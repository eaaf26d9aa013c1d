"""What SSH and Slurm share in looking after the folder that keeps checkouts and builds."""

import shlex
from collections.abc import Callable, Sequence

from sweepd.plugin import Batch, JobFiles, launcher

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
    spare = {file.digest for file in inputs} - needed
    return {name: size for name, size in sizes.items() if name not in spare}


def end_run_command(run: str, max_builds_size: int) -> str:
    return shlex.join(["sw_end_run", run, str(max_builds_size // 1024)])


def runs_with_checkouts(batch: Batch) -> Sequence[str]:
    return list({checkout.run for task in batch.tasks for checkout in task.checkouts})


def script_in(home: str, command: str) -> str:
    """Return a script that runs a command with the functions that look after this folder."""
    return f"{launcher.keeping_functions()}sw_home={shlex.quote(home)}\n{command}\n"
