"""`sweepd doctor`: one small real job, and what it shows of its executor and its host."""

from sweepd.cli.doctor.command import doctor

__all__ = ["doctor"]
