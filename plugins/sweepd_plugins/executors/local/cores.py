"""The host's cores."""

from collections.abc import Collection
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")


def read_setting(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def one_cpu_per_core(cpus: Collection[int], root: Path = CPUS) -> list[int]:
    """Two threads of one core slow each other. CPU 0 comes last, as it takes most interrupts."""
    cores: dict[str, int] = {}
    for cpu in sorted(cpus):
        siblings = read_setting(root / f"cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or str(cpu), cpu)
    return sorted(cores.values(), reverse=True)
