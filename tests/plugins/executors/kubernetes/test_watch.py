"""The watch on pods, with no cluster."""

import threading
from types import SimpleNamespace

from sweepd_plugins.executors.kubernetes.api import ApiRefusal
from sweepd_plugins.executors.kubernetes.pods import PodWatch


def test_the_watch_outlives_being_forbidden_to_list_pods():
    stop, asked = threading.Event(), []

    def refuse(path, **query):
        asked.append(path)
        if len(asked) == 2:
            stop.set()
        raise ApiRefusal(403, "pods is forbidden")

    api = SimpleNamespace(namespace="bench", get=refuse)
    PodWatch(api, wake=lambda batch: None, interval=1).run(stop)
    assert asked == ["/api/v1/namespaces/bench/pods"] * 2
