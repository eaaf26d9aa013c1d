"""What a comparison of two builds says of a change that their history suggests."""

import math
from typing import Literal, TypeAlias

from sweepd.model.base.values import Json

Finding: TypeAlias = Literal["confirmed", "dismissed", "open"]

# Noise that passes for a difference is small, while what arouses suspicion is not. So this keeps
# false reports far below the comparison's own error rate.
_LEAST_SHARE_MEASURED = 1 / 3
_UNBOUNDED = 20.0


def judge(before: float, after: float, compared: Json, min_effect: float) -> Finding:
    """`compared` is one metric of a comparison's answer. It need not have been a judged one."""
    way = 1 if after > before else -1
    suggested = abs(math.log(after / before)) if before * after > 0 else min_effect
    low, high = _log(compared["low"], -_UNBOUNDED), _log(compared["high"], _UNBOUNDED)
    rises = (compared["head"] or 0) > (compared["base"] or 0)
    centre = way * _log(compared["change"], _UNBOUNDED if rises else -_UNBOUNDED)
    least, most = sorted((way * low, way * high))
    verdict = compared.get("verdict")
    is_shown = verdict in ("worse", "better") or least > 0
    if is_shown and centre >= max(suggested * _LEAST_SHARE_MEASURED, math.log1p(min_effect) / 2):
        return "confirmed"
    if is_shown and centre > 0:
        return "open"  # real, perhaps, but not what was seen; more builds will tell
    is_ruled_out = verdict in ("same", "worse", "better") or most < suggested / 2
    return "dismissed" if is_ruled_out else "open"


def _log(change: float | None, unbounded: float) -> float:
    return unbounded if change is None else math.log1p(max(change, -1 + 1e-9))
