"""The line with which cargo announces each program that it runs."""

import re

RUNNING = r" +Running (?:unittests )?(\S+)(?: \((.*)\)$)?.*"


def scope_of(running: re.Match[str]) -> dict[str, str]:
    """Return the labels of the program's benchmarks, without the hash that differs by build."""
    source, program = running[1], running[2] or running[1]
    name = re.sub(r"^.*[/\\]deps[/\\](.*)-[0-9a-f]{16}(?:\.exe)?$", r"\1", program)
    if not running[2]:  # Older versions name only the program.
        return {"target": name}
    # Every crate has a src/lib.rs or the like, whose program is named after the crate.
    is_crate = name != program and re.search(r"(?:^|[/\\])(?:lib|main)\.rs$", source)
    return {"target": source, "crate": name} if is_crate else {"target": source}
