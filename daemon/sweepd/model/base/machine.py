"""What something was measured on."""

from typing import NamedTuple

_NAME_WIDTH = 200


class Machine(NamedTuple):
    """The hardware and kernel that ran a task. What is not known is empty, or None."""

    cpu: str
    """The model's name."""
    cores: int | None
    """The logical CPUs of the whole machine."""
    kernel: str

    @classmethod
    def named(cls, cpu: str, cores: int | None, kernel: str) -> "Machine":
        """From text as a system prints it, so that one machine always gets one name."""
        cpu, kernel = (
            "".join(filter(str.isprintable, " ".join(text.split())))[:_NAME_WIDTH]
            for text in (cpu, kernel)
        )
        return cls(cpu, cores or None, kernel)

    def __str__(self) -> str:
        cores = f"{self.cores} core{'s' * (self.cores != 1)}" if self.cores else ""
        return ", ".join(filter(None, [self.cpu, cores, self.kernel]))
