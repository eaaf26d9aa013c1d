from sweepd.analysis.results import build_results
from sweepd.engine.reports.result_gauges import MAX_SERIES, result_gauges
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Sample


def gauges(points, labels=None):
    """Each point's size is its place in the list."""
    samples = []
    for at, params in enumerate(points):
        size = Metric("size", at, "bytes", "higher", labels or {})
        samples.append(Sample(at, params, 0, None, "", 0, "succeeded", False, [size]))
    results = build_results(
        samples, workload_names=[], objective=None, declared=["size"], needs_objective=True
    )
    found = {}
    for gauge in result_gauges("s", "local", {}, results):
        found.setdefault(gauge.name, []).append((dict(gauge.labels), gauge.value))
    return found


def test_label_names_are_legal_and_never_clash():
    params = {
        "sweep": "mine",
        "job": True,
        "param_job": 1,
        "__name__": "x",
        "bs": "4k",
        "blank": "",
    }
    [(labels, _)] = gauges([params], {"bs": "4096", "block size": "y", "99": "z"})["sweepd_result"]
    assert labels == {
        "sweep": "s",
        "executor": "local",
        "metric": "size",
        "unit": "bytes",
        "param_sweep": "mine",
        "param_job": "true",
        "param_param_job": "1",
        "param___name__": "x",
        "bs": "4k",
        "label_bs": "4096",
        "block_size": "y",
        "label_99": "z",
    }


def test_points_with_the_same_labels_give_one_series_and_say_so():
    found = gauges([{"n": 1, "m": ""}, {"n": 1}])
    assert len(found["sweepd_result"]) == 1
    assert found["sweepd_results_truncated"] == [({"sweep": "s"}, 1)]


def test_the_best_is_kept_however_many_there_are():
    found = gauges([{"n": n} for n in range(MAX_SERIES + 50)])
    [(labels, value)] = found["sweepd_best"]
    assert (labels["n"], value) == (str(MAX_SERIES + 49), MAX_SERIES + 49)
    assert len(found["sweepd_result"]) == MAX_SERIES - 1
