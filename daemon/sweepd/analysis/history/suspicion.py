"""The first build that looks off. A suspicion is cheap, since it is measured or waited out."""

import math
from collections.abc import Collection
from statistics import NormalDist

from sweepd.analysis.history.levels import FAR, NEAR, Array, middle, spread
from sweepd.analysis.history.shifts import Shift

# The share of quiet builds that may look off in one way, in any of the series that share a check.
_FALSE_SHARE = 0.1
# A build is off if it is beyond all doubt, or if it is that unlikely and also large.
_CERTAIN_SIGMAS, _LARGE = 10.0, math.log(1.12)
# It must also pass what noise is known to have reached, by this factor.
_MARGIN = 1.1
# A level that has lasted for this many builds is no spike, whatever spikes were dismissed before.
_LASTING = 3
_FEWEST_BEFORE, _LOOK_BACK, _ENOUGH_TO_KNOW_NOISE = 2, 10, 5


def find_suspect(
    levels: Array,
    effect: float,
    least_noise: float,
    dismissed: Collection[int],
    sharing: int,
    is_first_sure: bool,
) -> Shift | None:
    """The first of the latest builds, if it looks off and all after it have stayed there.

    `levels` begin at the series' last change. `dismissed` has the index of each build that
    measuring showed to be noise: it is not suspected again, and for the next `NEAR` builds a
    like level is suspected only if it lasts. `sharing` is how many series one check serves. If a
    check has measured the first level, it `is_first_sure` and needs no second build to bear it out.
    """
    count = len(levels)
    for index in range(max(1 if is_first_sure else _FEWEST_BEFORE, count - _LOOK_BACK), count):
        if index in dismissed or abs(levels[index] - levels[index - 1]) < effect / 2:
            continue
        before = levels[max(0, index - FAR) : index]
        level = middle(before[-NEAR:])
        way = math.copysign(1, levels[index] - level)
        run, past = (levels[index:] - level) * way, (before - level) * way
        if run[0] < max(effect, 1e-12) or run.min() < min(run[0] / 2, _LARGE):
            continue
        # A spike of twice the size, or the other way, says little about this one.
        is_known = any(
            run[0] / _MARGIN <= (levels[at] - level) * way <= 2 * run[0]
            for at in dismissed
            if max(0, index - NEAR) <= at < index
        )
        # A step begins from the old level. Otherwise this is the rest of a dismissed spell.
        if dismissed and len(run) >= _LASTING and past[-1] < run[0] / 2:
            first = index - len(before)
            is_known = False
            past = past[[at not in dismissed for at in range(first, index)]]
        if (
            len(past)
            and not is_known
            and run[0] > _limit(past, least_noise, _FALSE_SHARE / sharing)
        ):
            return Shift(index, level, way * middle(run), held=True)
    return None


def _limit(past: Array, least_noise: float, share: float) -> float:
    sigma = max(spread(past[-NEAR:]), least_noise)
    limit = max(_LARGE, NormalDist().inv_cdf(1 - share) * sigma)
    if len(past) == 1:
        return limit
    # A few builds can agree by luck, unless they agree exactly or their samples vouch for them.
    if len(past) >= _ENOUGH_TO_KNOW_NOISE or least_noise or not sigma:
        limit = min(limit, _CERTAIN_SIGMAS * sigma)
    # Real noise has longer tails than the normal. One spike must not blind the series, though.
    reached = sorted(past.tolist())[-2 - int(share * len(past))]
    return max(limit, _MARGIN * float(reached))
