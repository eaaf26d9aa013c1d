import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepd.model.base.tables import validate
from sweepd.plugin import Batch, Refused, Shape, Task
from sweepd_plugins.executors.swarming import SwarmingConfig, SwarmingSettings
from sweepd_plugins.executors.swarming.request import new_task
from sweepd_plugins.executors.swarming.rules import check_settings
from tests.support.swarming import rules, wire

CONFIG = {"server": "https://lab.appspot.com", "pool": "bench", "realm": "lab:ci"}


def package(name="tools/fio", version="latest", path="."):
    return {"name": name, "version": version, "path": path}


def server_refusal(table, folder):
    """What the stand-in, which shares no code with `check`, says of the request for a table."""
    shape = Shape(sweep="s", folder=folder, settings=SwarmingSettings.model_validate(table))
    job = [
        Task(position=n, index=n, attempt=n, argv=[], env={"SWEEPD_INDEX": str(n)}, workdir=folder)
        for n in range(50)
    ]
    batch = Batch(name="b", run=1, shape=shape, jobs=[job], width=1)
    request = new_task(SwarmingConfig.model_validate(CONFIG), batch, 0, {"command": ["true"]})
    try:
        decoded = wire.decode("swarming.v2.NewTaskRequest", request)
        rules.pool_of(decoded)
        rules.check_new_task(decoded)
    except wire.RpcFailure as failure:
        return failure
    return None


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ({"dimensions": {"9os": "x"}}, "dimensions.9os"),
        ({"dimensions": {"os": " Linux"}}, "dimensions.os"),
        ({"dimensions": {"os": "é" * 129}}, "dimensions.os"),
        ({"dimensions": {"os": "a|"}}, "dimensions.os"),
        ({"dimensions": {"os": "a|a"}}, "dimensions.os"),
        ({"dimensions": {"os": ["a|b", "b|a"]}}, "dimensions.os"),
        ({"dimensions": {"id": "a|b"}}, "dimensions.id"),
        ({"dimensions": {"id": "a:b"}}, "dimensions.id"),
        ({"dimensions": {"pool": "a|b"}}, "dimensions.pool"),
        ({"dimensions": {"os": "a|b|c", "cpu": "a|b|c"}}, "dimensions"),
        ({"dimensions": {"os": [str(number) for number in range(512)]}}, "dimensions"),
        ({"tags": ["plain"]}, "tags"),
        ({"tags": ["key: value"]}, "tags"),
        ({"tags": ["swarming.terminate:1"]}, "tags"),
        ({"tags": [f"n:{number}" for number in range(200)]}, "tags"),
        ({"cipd_packages": [package(name="Tools/fio")]}, "cipd_packages[0].name"),
        ({"cipd_packages": [package(name="a/../b")]}, "cipd_packages[0].name"),
        ({"cipd_packages": [package(version="Latest")]}, "cipd_packages[0].version"),
        ({"cipd_packages": [package(path="")]}, "cipd_packages[0].path"),
        ({"cipd_packages": [package(path="./bin")]}, "cipd_packages[0].path"),
        ({"cipd_packages": [package(), package(version="v:1")]}, "cipd_packages"),
        ({"cipd_packages": [package(f"p{number}") for number in range(65)]}, "cipd_packages"),
        ({"cipd_packages": [package()], "cipd_server": "http://example.com"}, "cipd_server"),
        ({"caches": {"Git": "git"}}, "caches.Git"),
        ({"caches": {"git": "git/"}}, "caches.git"),
        ({"caches": {"a": "x", "b": "x/y"}}, "caches.b"),
        ({"caches": {"a": "x"}, "cipd_packages": [package(path="x/bin")]}, "caches.a"),
        ({"caches": {f"c{number}": f"c{number}" for number in range(33)}}, "caches"),
    ],
)
def test_what_the_server_would_refuse_is_refused_first_by_key(table, key, tmp_path):
    assert server_refusal(table, tmp_path)
    with pytest.raises(Refused) as caught:
        check_settings(SwarmingSettings.model_validate(table))
    assert str(caught.value).startswith(f"swarming.{key}: ")


def test_a_dimension_of_the_wrong_type_is_named_plainly():
    with pytest.raises(Refused) as caught:
        validate(SwarmingSettings, {"dimensions": {"ssd": 1, "os": ["a", {}]}}, "s.toml")
    assert str(caught.value) == "s.toml: dimensions.os[1]: must be text, a number, true or false"


def test_the_fullest_table_is_taken(tmp_path):
    table = {
        "dimensions": {"os": ["a|b", "c|d", "e|f"], "id": "bot", "x" * 64: "é" * 128},
        "tags": [f"n{number}:" for number in range(128)],
        "cipd_packages": [package(f"p{number}/${{platform}}", "v:1 A") for number in range(64)],
        "caches": {f"c{number}": f"cache/{number}" for number in range(32)},
    }
    check_settings(SwarmingSettings.model_validate(table))
    assert server_refusal(table, tmp_path) is None


words = st.lists(st.sampled_from([*"aab/|:. A_é\\\n", "..", "${os}"]), max_size=4).map("".join)
usual = st.just("a") | words


@settings(max_examples=500)
@given(
    st.fixed_dictionaries(
        {"dimensions": st.dictionaries(usual, st.lists(usual, min_size=1), max_size=2)}
    )
    | st.fixed_dictionaries({"tags": st.lists(words, max_size=1)})
    | st.fixed_dictionaries(
        {
            "cipd_packages": st.lists(st.builds(package, usual, usual, usual), max_size=2),
            "caches": st.dictionaries(usual, usual.filter(lambda path: path != "."), max_size=1),
        }
    )
)
def test_check_and_the_server_agree(table):
    try:
        check_settings(SwarmingSettings.model_validate(table))
    except Refused:
        assert server_refusal(table, None)
    else:
        assert server_refusal(table, None) is None


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"timeout": 700_000}, "timeout: Swarming allows at most 601140"),
        ({"queue_timeout": 700_000}, "queue_timeout: Swarming allows at most 604800"),
        ({"grace": 4000}, "grace: Swarming allows at most 3600"),
        ({"secrets": {"KEY": "db"}}, "secrets.KEY: executor 'farm' has no secret 'db'"),
        ({"settings": {"snapshot_dimensions": ["pool"]}}, "swarming.snapshot_dimensions"),
        ({"settings": {"tags": ["sweepd_run:1"]}}, "reserved"),
        ({"outputs": ["*.csv"]}, "cas.instance"),
    ],
)
def test_check_refuses_offline_what_cannot_work(farm, server, fields, complaint):
    farm.restart(cas={})
    with pytest.raises(Refused, match=complaint):
        farm.executor.check(farm.shape(**fields))
    assert not server.calls


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"server": "http://swarming.example.com"}, "server: plain HTTP is allowed only to loop"),
        ({"server": "http://127.0.0.1.example.com"}, "server: plain HTTP"),
        ({"server": "swarming.example.com"}, "server: is not an HTTP address"),
        ({"server": "https://me:pw@example.com"}, "server: takes no user"),
        ({"pool": "a|b"}, "pool: must be one pool's name"),
        ({"realm": "ci"}, "realm: must be like"),
        ({"service_account": "me"}, "service_account: must be"),
        ({"token_file": "t", "token_command": ["t"]}, "not both"),
        ({"cas": {"instance": "default"}}, "cas.instance: must be like"),
        ({"pubsub": {"topic": "projects/my-lab/topics/google"}}, "pubsub.topic: must be like"),
        (
            {"pubsub": {"topic": "projects/my-lab/topics/tasks", "endpoint": "http://example.com"}},
            "pubsub.endpoint: plain HTTP",
        ),
    ],
)
def test_a_bad_config_names_its_key(keys, complaint):
    with pytest.raises(Refused, match=complaint):
        validate(SwarmingConfig, CONFIG | keys, "config.toml")


@pytest.mark.parametrize("server", ["http://localhost:80", "http://[::1]:80", "http://127.0.0.2"])
def test_plain_http_to_loopback_is_allowed(server):
    assert SwarmingConfig.model_validate(CONFIG | {"server": f"{server}/"}).server == server


def test_the_usual_cas_instance_follows_from_the_server():
    config = SwarmingConfig.model_validate(CONFIG)
    assert config.cas_instance == "projects/lab/instances/default_instance"


@pytest.mark.parametrize(
    "request_fields",
    [{"requestUUID": "x"}, {"priority": "high"}, {"poolTaskTemplate": "NEW"}, {"tags": "a:b"}],
)
def test_the_stand_in_itself_refuses_what_a_real_server_would_drop(request_fields):
    with pytest.raises(wire.RpcFailure):
        wire.decode("swarming.v2.NewTaskRequest", request_fields)
