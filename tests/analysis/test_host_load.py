import pytest

from sweepd.analysis.host_load import HostLoad


@pytest.mark.parametrize(
    ("measures", "said"),
    [
        ({"cpu_time": 0.1, "cpu_wait": 0.56, "steal": 0.035}, "for 80% of their wall time, and"),
        ({"cpu_time": 0.1}, "Wall time is 7.0 times CPU time"),
        ({"cpu_time": 0.1, "cpu_wait": 0.001}, None),
        ({}, None),
    ],
)
def test_a_busy_host_is_pointed_out_and_a_sleeping_command_is_not(measures, said):
    host = HostLoad()
    host.add({"wall_time": 0.7} | measures)
    remark = host.remark(even_if_calm=False)
    assert said in remark if said else not remark
