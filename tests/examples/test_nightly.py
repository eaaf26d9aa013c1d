import json
import statistics

from tests.support.needs import need_program


def test_disks_ranks_the_classes_by_what_fio_reported_and_removes_its_volumes(example):
    need_program("fio")
    daemon = example("nightly")
    daemon.cli("run", "disks.toml", "--set", "size=1m", "--only", "block=4k")
    daemon.cli("outputs", 1, "raw")

    def reported(params):
        reports = (
            json.loads((daemon.folder / f"raw/{item['index']}/fio.json").read_text())
            for item in daemon.items(1)
            if item["params"] == params
        )
        return statistics.median(report["jobs"][0]["mixed"]["iops"] for report in reports)

    workloads = daemon.get("/runs/1/results")["workloads"]
    assert [workload["params"]["pattern"] for workload in workloads] == ["randread", "randwrite"]
    for workload in workloads:
        assert workload["best"] in ({"class": "disk"}, {"class": "memory"})
        assert [candidate["samples"] for candidate in workload["candidates"]] == [3, 3]
        for candidate in workload["candidates"]:
            assert candidate["median"] == reported(workload["params"] | candidate["params"])
    assert not (daemon.folder / "volumes").exists()


def test_network_measures_each_direction_against_its_server(example):
    need_program("iperf3")
    daemon = example("nightly")
    daemon.cli("run", "network.toml", "--set", "amount=50M")
    results = daemon.get("/runs/1/results")
    assert (results["objective"], results["unit"]) == ("receiver_bitrate", "bits/s")
    assert [
        (workload["params"]["direction"], [each["samples"] for each in workload["candidates"]])
        for workload in results["workloads"]
    ] == [("up", [3, 3]), ("down", [3, 3])]
    last = daemon.items(1)[-1]
    report = json.loads(daemon.item_log(1, last["index"]))
    started = report["start"]["test_start"]
    assert (started["reverse"], started["num_streams"]) == (1, 4)
    figures = {metric["name"]: metric["value"] for metric in last["metrics"]}
    assert figures["receiver_bitrate"] == report["end"]["sum_received"]["bits_per_second"]
