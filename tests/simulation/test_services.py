"""When servers start and stop, where they run, and what becomes of their items."""

import itertools
import math
import random
import statistics

import pytest

from sweepd.engine.runs.server_tasks import PORT_CLOSED
from sweepd.engine.runs.servers.drivers import SETTLE_SECONDS
from sweepd.engine.runs.servers.pool import MAX_SERVERS
from sweepd.engine.submit import admit, retries
from sweepd.model.base.errors import Refused
from sweepd.model.run.plan import SERVICE_IDS
from tests.support.commits import Commits
from tests.support.simulation.ordeal import Faults
from tests.support.simulation.world import World, most_at_once, what

DB = "[services.db]\ncommand = ['serve']\n"
BY_SIZE = f"{DB}for = ['size']\n"
COMPARE = {"mode": "compare", "base": "x", "build": "y"}


def is_server(task):
    return task.index in SERVICE_IDS


def servers(world, run=None):
    return [each for each in world.executions(run) if is_server(each.task)]


def clients(world, run=None):
    return [each for each in world.executions(run) if not is_server(each.task)]


def server_of(world, client):
    (server,) = (s for s in servers(world) if str(s.port) == client.task.env["SWEEPD_DB_PORT"])
    return server


def script_servers(world, *starts, then=None):
    """The first starts of a server go as given, and the others as `then`."""
    number = itertools.count()

    def script(run, task):
        if not is_server(task):
            return {}
        at = next(number)
        return dict(starts[at] if at < len(starts) else then or {})

    world.backend.script = script


def check_served(world, run=None, names=()):
    """Each item ran within the life of a server of its build, and no server is left."""
    assert clients(world, run)
    for client in clients(world, run):
        server = server_of(world, client)
        assert server.ready_at <= client.start and client.end <= server.end < math.inf
        for name in ("SWEEPD_RUN", "SWEEPD_BUILD", *names):
            assert server.task.env[name] == client.task.env[name]


def test_each_value_has_a_server_that_ends_when_its_items_have(world):
    run = world.submit(f"matrix.size = [1, 2, 3]\nmatrix.n = [1, 2, 3]\nparallelism = 1\n{BY_SIZE}")
    record = world.wait(run)
    assert (record["phase"], record["counts"]["total"]) == ("succeeded", 9)
    check_served(world, names=["size"])
    assert (len(servers(world)), most_at_once(servers(world))) == (3, 1)
    assert {each.task.env["SWEEPD_DB_HOST"] for each in clients(world)} == {"127.0.0.1"}
    assert "n" not in servers(world)[0].task.env


@pytest.mark.parametrize("executor", ["local", "lab"])
def test_each_build_of_a_comparison_keeps_one_server_on_one_host(world, executor):
    world.wait(world.submit(f"compare.max_pairs = 6\n{DB}", executor=executor, **COMPARE))
    check_served(world)
    assert sorted(each.task.env["SWEEPD_BUILD"] for each in servers(world)) == ["x", "y"]
    assert len({each.host for each in world.executions()}) == 1


@pytest.mark.parametrize("executor", ["local", "lab"])
def test_builds_take_turns_on_a_fixed_port(world, executor):
    text = f"compare.max_pairs = 4\n{DB}port = 5432"
    runs = [world.submit(text, name, executor=executor, **COMPARE) for name in "ab"]
    assert {world.wait(run)["phase"] for run in runs} == {"succeeded"}
    check_served(world)
    assert most_at_once(servers(world)) == 1


def test_servers_that_take_turns_keep_to_one_host_though_another_is_emptier(world):
    run = world.submit(f"compare.max_pairs = 4\n{DB}port = 5432", executor="lab", **COMPARE)
    (first,) = world.run_until(lambda: servers(world))
    world.backend.script = lambda its_run, task: {} if its_run == run else {"seconds": 500}
    world.submit(f"executor = 'lab'\nssh.hosts = ['{first.host}']", "neighbour")
    world.run_until(lambda: len(servers(world)) == 3)
    world.restart()
    world.wait(run)
    assert {each.host for each in world.executions(run)} == {first.host}


def test_two_runs_that_each_want_two_fixed_ports_both_end(world):
    text = f"matrix.size = [1, 2, 3]\n{BY_SIZE}port = 1\n[services.web]\ncommand = ['w']\nport = 2"
    runs = [world.submit(text, name) for name in "ab"]
    assert {world.wait(run)["phase"] for run in runs} == {"succeeded"}


def test_interleaved_values_beyond_the_limit_take_turns(world):
    world.wait(world.submit(f"candidates.size.range = [1, 10]\nrepetitions = 2\n{BY_SIZE}"))
    check_served(world, names=["size"])
    assert most_at_once(servers(world)) == MAX_SERVERS


def test_a_bisection_gets_servers_as_it_learns_its_builds_and_skips_one_that_fails(world):
    commits = Commits(world.folder).add(*range(12))

    def script(run, task):
        at = commits.index(task.env["SWEEPD_BUILD"])
        if is_server(task):
            return {"seconds": 1, "outcome": "failed"} if at == 3 else {}
        return {"wall_time": (2 if at >= 9 else 1) + random.random() / 100}

    world.backend.script = script
    text = f"source.git = 'repo'\nsteps.build = 'build'\n{DB}"
    record = world.wait(world.submit(text, mode="bisect", base=commits[0], build=commits[-1]))
    assert record["answer"]["culprit"] == commits[9]
    check_served(world)
    assert any(each.fields["outcome"] == "failed" for each in servers(world))
    assert most_at_once(servers(world)) <= 4


def test_servers_hold_no_slot_and_keep_no_exclusive_item_out(tmp_path):
    with World(tmp_path, slots=1) as world:
        text = f"exclusive = true\nmatrix.n = [1, 2]\n{DB}[services.web]\ncommand = ['web']"
        runs = [world.submit(text, name) for name in "abc"]
        assert {world.wait(run)["phase"] for run in runs} == {"succeeded"}
        assert most_at_once(clients(world)) == 1


def test_an_item_fails_if_its_server_dies_under_it_even_with_exit_code_0(world):
    script_servers(
        world, {"seconds": 4.9, "outcome": "failed", "reason": "exit code 3"} | {"log": b""}
    )
    run = world.submit(f"matrix.n.range = [1, 5]\nparallelism = 1\ncache = true\n{DB}")
    assert world.wait(run)["phase"] == "failed"
    first, second = servers(world)
    victims = [c.task.index for c in clients(world) if c.start < second.start and c.end > first.end]
    failed = [item for item in world.items(run) if item["phase"] != "succeeded"]
    assert [item["index"] for item in failed] == victims != []
    assert {item["reason"] for item in failed} == {"service db died: exit code 3"}
    again = world.submit(f"matrix.n.range = [1, 5]\nparallelism = 1\ncache = true\n{DB}")
    assert world.wait(again)["counts"]["cached"] == 5 - len(failed)


@pytest.mark.parametrize(("lifetime", "phase"), [(15, "failed"), (math.inf, "succeeded")])
def test_an_item_that_saw_a_closed_port_waits_for_late_word_of_its_server(world, lifetime, phase):
    server, item = {"seconds": lifetime, "outcome": "failed"}, {"log": PORT_CLOSED.encode()}
    world.backend.script = lambda run, task: dict(server if is_server(task) else item)
    assert world.wait(world.submit(DB))["phase"] == phase
    assert clients(world)[0].end < servers(world)[0].end - 10


def test_a_server_s_last_words_are_in_the_cause_of_its_timeout(world):
    script_servers(world, then={"ready_after": math.inf})
    reason = world.wait(world.submit(f"{DB}ready = 'probe'"))["reason"]
    [server] = servers(world)  # a simulated task prints its name
    assert reason.endswith(f"not ready within 120 s (ready_timeout): {server.name!r}")


def test_an_item_that_hangs_on_a_dead_server_is_stopped(world):
    dying = {"seconds": 9, "outcome": "failed"}
    world.backend.script = lambda run, task: dying if is_server(task) else {"seconds": 10**6}
    assert "service db died" in world.wait(world.submit(DB), 60)["reason"]


@pytest.mark.parametrize("outcome", ["lost", "timed_out"])
def test_items_are_tried_again_if_the_backend_ended_their_server(world, outcome):
    script_servers(world, {"seconds": 3, "outcome": outcome})
    run = world.submit(f"matrix.n = [1, 2, 3]\n{DB}")
    assert world.wait(run)["phase"] == "succeeded"
    assert [each["outcome"] for each in world.items(run)[0]["attempts"]] == [
        "infra_failed",
        "succeeded",
    ]


@pytest.mark.parametrize(
    ("fields", "starts", "reason"),
    [
        ({"seconds": 1, "outcome": "failed", "reason": "exit code 2"}, 1, "ready: exit code 2"),
        ({"seconds": 1}, 1, "it must stay in the foreground"),
        ({"ready_after": math.inf}, 1, "did not listen on $SWEEPD_PORT within 120 s"),
        ({"seconds": 1, "outcome": "infra_failed"}, 4, "ended before it was ready"),
    ],
)
def test_a_server_that_cannot_start_fails_its_items_unrun(world, fields, starts, reason):
    script_servers(world, then=fields)
    run = world.submit(f"matrix.n = [1, 2, 3]\n{DB}")
    assert world.wait(run)["counts"]["failed"] == 3
    assert (len(servers(world)), clients(world)) == (starts, [])
    assert all(reason in item["reason"] for item in world.items(run))


def test_the_cache_knows_the_service_and_the_build_and_starts_no_server_for_hits(world):
    def counts(service=DB, build="x"):
        run = world.submit(f"cache.across_builds = true\n{service}", build=build)
        return world.wait(run)["counts"]["cached"], len(servers(world, run))

    assert [counts(), counts()] == [(0, 1), (1, 0)]
    assert counts(build="y") == counts(f"{DB}env.MODE = 'fast'") == (0, 1)


def test_a_server_lives_between_its_setup_and_its_teardown(world):
    steps = "steps = { setup = 'setup', teardown = 'teardown', setup_for = ['size'] }"
    world.wait(world.submit(f"matrix.size = [1, 2]\nmatrix.n = [1, 2]\n{steps}\n{DB}"))
    check_served(world, names=["size"])
    in_turn = [e for e in world.executions(steps=True) if e not in clients(world)]
    assert [what(each) for each in in_turn] == ["setup", "item", "teardown"] * 2
    assert most_at_once(in_turn) == 1


def test_only_the_stages_that_name_a_service_use_it(world):
    stages = "stages.first.command = ['a']\nstages.last = { command = ['b'], needs = ['main'] }"
    world.wait(world.submit(f"needs = ['first']\n{stages}\n{DB}"))
    first, server, main, last = world.executions()
    assert first.end <= server.start and server.end < last.end
    assert ["SWEEPD_DB_PORT" in each.task.env for each in (first, main, last)] == [0, 1, 0]


FED = "needs = ['load']\nstages.load.script = 'load $SWEEPD_DB_PORT'\n"


def test_a_stage_that_fills_a_server_is_never_cached_and_runs_again_in_a_retry(world):
    text = f"cache = true\nmatrix.n = [1, 2]\n{FED}{DB}"
    world.backend.script = lambda run, task: {"outcome": "failed"} if task.index == 1 else {}
    first = world.wait(world.submit(text))["id"]
    world.backend.script = lambda run, task: {}
    retry = retries.as_it_was(world.engine.services, first, {})
    retried = world.call(lambda engine: admit.admit(engine, retry, "test", "again"))
    for run, items in [(retried, 2), (world.submit(text), 3)]:
        assert world.wait(run)["phase"] == "succeeded"
        assert (len(clients(world, run)), len(servers(world, run))) == (items, 1)


def test_no_item_gets_a_new_server_in_place_of_one_that_an_earlier_stage_filled(world):
    script_servers(world, {"seconds": 9, "outcome": "failed"})
    run = world.submit(f"matrix.n.range = [1, 9]\nparallelism = 1\n{FED}{DB}")
    assert world.wait(run)["phase"] == "failed"
    assert len(servers(world)) == 1
    assert "has lost what that left there" in world.items(run)[-1]["reason"]


def test_a_filled_server_waits_for_the_stage_that_reads_it(world):
    stages = (
        "needs = ['wait']\nstages.wait = { command = ['w'], needs = ['load'] }\n"
        "stages.load = { script = 'l $SWEEPD_DB_PORT', matrix.size = [1, 2], parallelism = 1 }"
    )
    run = world.submit(f"matrix.size = [1, 2]\n{stages}\n{BY_SIZE}")
    assert (world.wait(run)["phase"], len(servers(world))) == ("succeeded", 2)


def test_quick_items_share_batches_and_a_death_among_them_has_them_tried_again(world):
    def script(run, task):
        if not is_server(task):
            return {"seconds": 0.01}
        return {} if servers(world) else {"seconds": 12, "outcome": "failed"}

    world.backend.script = script
    run = world.submit(f"matrix.n.range = [1, 300]\nparallelism = 1\n{DB}")
    assert world.wait(run)["phase"] == "succeeded"
    first, _ = servers(world)
    early = [each for each in clients(world) if each.end < first.end]
    gaps = [later.start - each.end for each, later in itertools.pairwise(early)]
    assert statistics.median(gaps) < SETTLE_SECONDS < gaps[0]
    assert len(clients(world)) > 300
    last = {each.task.index: each for each in clients(world)}
    assert all(each.end <= server_of(world, each).end for each in last.values())


@pytest.mark.parametrize("how", [{}, {"force": True}, {"force": True, "abandon": True}])
@pytest.mark.parametrize("seconds", [0, 1, 4])
def test_no_server_outlives_a_cancel(world, how, seconds):
    run = world.submit(f"matrix.n.range = [1, 50]\n{DB}")
    world.run_for(seconds)
    world.cancel(run, **how)
    assert world.wait(run)["phase"] == "cancelled"
    world.settle()
    assert not world.backend.batches and not world.run(run)["counts"]["failed"]
    states = {row["state"] for row in world.db.all("SELECT state FROM items")}
    assert states <= {"succeeded", "cancelled"}


def test_a_service_that_is_apart_has_its_own_host(world):
    text = f"executor = 'lab'\nmatrix.size = [1, 2]\nmatrix.n = [1, 2, 3]\n{BY_SIZE}apart = true"
    world.wait(world.submit(text))
    check_served(world, names=["size"])
    (host,) = {each.host for each in servers(world)}
    assert host not in {each.host for each in clients(world)}
    assert {each.task.env["SWEEPD_DB_HOST"] for each in clients(world)} == {f"{host}.lab"}


def test_an_item_that_its_backend_puts_beside_a_service_that_is_apart_is_no_success(world):
    run = world.submit(f"executor = 'lab'\n{DB}apart = true")
    world.run_until(lambda: clients(world))
    (server,), (client,) = servers(world), clients(world)
    client.host = server.host
    assert world.wait(run)["phase"] == "failed"
    (row,) = world.db.all("SELECT reason FROM items WHERE state = 'failed'")
    assert "beside a service that has `apart = true`" in row["reason"]


def test_with_the_host_as_an_axis_each_host_has_a_server(world):
    axis = (
        "executor = 'lab'\nssh.hosts = ['${{ host }}']\nmatrix.host = ['a', 'b']\nrepetitions = 2"
    )
    world.wait(world.submit(f"{axis}\n{DB}for = ['host']"))
    check_served(world)
    assert all(each.host == server_of(world, each).host for each in clients(world))


@pytest.mark.parametrize(
    ("text", "options", "fault"),
    [
        (DB, {"executor": "remote"}, "services.db.executor: 'remote' cannot run services"),
        (f"{DB}apart = true", {}, "services.db.apart: the executor 'local' has only one host"),
        (f"ssh.hosts = ['a']\n{DB}apart = true", {"executor": "lab"}, "has only one host"),
        (DB, COMPARE | {"duet": True}, "duet"),
        (f"matrix.sizes = [1]\n{BY_SIZE}", {}, "'size' is not a parameter .* 'sizes'"),
        ("matrix.n = [1]\nservices.db.script = 'serve ${n:-5}'", {}, 'depends on n, .* add "n"'),
        ("matrix.n = [1]\nservices.db.script = 'serve --n=${n:-5}'", {}, "depends on n"),
        ("matrix.n = [1]\nservices.db.command = ['sh', '-c', 'serve $n']", {}, "depends on n"),
        (
            "matrix.n = [1]\nenv.N = '${{ n }}'\nservices.db.script = 'serve ${N:-5}'",
            {},
            "depends on n",
        ),
        (
            "matrix.n = [1]\nneeds = ['a']\nstages.a = { command = ['a'], matrix.n = [1] }\n"
            "services.db.script = 'serve $SWEEPD_IN/a'",
            {},
            r"would not get \$SWEEPD_IN/a",
        ),
        ("services.db.script = 'serve ${{ build }}'", {}, "would turn a value into code"),
        ("services.db.command = ['${{ nope }}']", {}, "services.db.command: .*nope"),
        ("services.db.command = ['s', '-p', '$SWEEPD_PORT']", {}, "db.command: no shell reads"),
        (f"env.PGPORT = '$SWEEPD_DB_PORT'\n{DB}", {}, "env.PGPORT: no shell reads"),
        (f"{DB}[services.web]\nscript = 'w $SWEEPD_DB_PORT'", {}, "services.web: only items get"),
        ("services.db.port = 1", {}, "services.db.command: is required"),
        (f"{DB}fro = []", {}, "services.db.fro: unknown key; did you mean 'for'"),
        (f"stages.db.command = ['x']\n{DB}", {}, "a stage or a step has that name"),
        (f"{DB}[services.DB]\ncommand = ['x']", {}, r"would share \$SWEEPD_DB_HOST"),
        (
            f"stages.x = {{ script = 'a $SWEEPD_DB_PORT', executor = 'lab' }}\n{DB}",
            {},
            "stage x uses the service, but has another executor",
        ),
    ],
)
def test_what_cannot_be_served_is_refused_before_anything_runs(world, text, options, fault):
    with pytest.raises(Refused, match=fault):
        world.submit(text, **options)


@pytest.mark.parametrize("seed", range(6))
def test_under_crashes_no_item_succeeds_unserved_and_no_server_is_left(tmp_path, seed):
    random.seed(seed)  # for the engine's jitter
    chance = random.Random(seed)
    faults = Faults(chance, 0.05)

    def script(run, task):
        dies = is_server(task) and chance.random() < 0.4
        return {"seconds": chance.uniform(3, 12), "outcome": "failed"} if dies else {}

    with World(tmp_path, script) as world:
        faults.afflict(world)
        text = f"matrix.size = [1, 2]\nmatrix.n = [1, 2, 3]\nretry.failed = 9\n{BY_SIZE}"
        run = world.submit(text, executor=["local", "lab"][seed % 2])
        world.wait(run)
        faults.end(world)
        by_name = {each.name: each for each in clients(world)}
        for item in world.items(run):
            if item["phase"] != "succeeded":
                assert "service db" in item["reason"]
                continue
            client = by_name[run, item["index"], len(item["attempts"]) - 1]
            server = server_of(world, client)
            assert server.ready_at <= client.start and client.end <= server.end
        assert {world.backend.starts()[each.name] for each in servers(world)} == {1}
        assert faults.counts["crashes"] and not world.backend.batches
        assert all(each.end < math.inf for each in servers(world))
