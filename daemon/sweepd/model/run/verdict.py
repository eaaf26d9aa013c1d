"""Whether enough items succeeded."""

import math
from fractions import Fraction


def minimum_successes(size: int, count: int | None, ratio: float | None, default: int) -> int:
    if ratio is not None:
        # Through text, because 0.07 * 100 is more than 7 in binary floating point.
        return math.ceil(Fraction(repr(ratio)) * size)
    return default if count is None else count
