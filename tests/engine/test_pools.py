import threading

from sweepd.engine.services.workers import GENERAL, THREADS_PER_POOL, ThreadPools
from tests.support.daemon import wait_for


def test_slow_jobs_do_not_hold_up_a_quick_one():
    pools, release, ran = ThreadPools(), threading.Event(), threading.Event()
    for _ in range(2 * THREADS_PER_POOL):
        pools.put(GENERAL, release.wait)
    pools.put(GENERAL, ran.set)
    try:
        wait_for(lambda: not pools.relieve() and ran.is_set(), "the quick job")
    finally:
        release.set()
