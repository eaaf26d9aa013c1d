"""The loop that the stand-in operators share."""

import contextlib
import threading

from sweepd.plugin import TryLater


class Controller:
    def reconcile(self):
        raise NotImplementedError

    def __enter__(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.2):
            with contextlib.suppress(TryLater):
                self.reconcile()
