"""Checkouts, builds and setups on real SSH hosts."""

import json
import random
from pathlib import Path

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.ssh_host import SshHost, config_for

ON_EXECUTOR = """
executor = "lab"
source.git = "repo"
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
steps.on = "executor"
"""
BUILD = """
steps.build = '''
echo "$(cat cost) on $(uname -n)" >>~/builds
git describe --tags --dirty >version
printf '#!/bin/sh\\necho "cost=$(cat %s/cost) $(cat version) on $(uname -n)"\\n' "$PWD" >bench
install bench "$SWEEPD_BUILT"
'''
"""
BENCH = "script = '\"$SWEEPD_BUILT/bench\"'\n"
ON_ONE = 'ssh.hosts = ["one"]\n'


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with SshHost(folder / "one", "one") as one, SshHost(folder / "two", "two") as two:
        yield one, two


@pytest.fixture
def daemon(hosts, tmp_path):
    for host in hosts:
        (host.home / "builds").write_text("")
        (host.home / ".bashrc").write_text("")
    config = executor_toml("lab", "ssh", **config_for(tmp_path, *hosts), slots_per_host=2)
    with Daemon(tmp_path / "daemon", config).start() as daemon:
        yield daemon
        wait_for(lambda: not hosts[0].leftovers() + hosts[1].leftovers(), "the hosts to be clean")


@pytest.fixture
def repo(daemon):
    repo = Commits(daemon.folder)
    repo.add(10)
    repo.git("tag", "-am", "One", "v1")
    return repo


def builds_on(*hosts):
    return sorted(
        line for host in hosts for line in (host.home / "builds").read_text().splitlines()
    )


def logs(daemon, record):
    assert record["phase"] == "succeeded", record["reason"]
    items = daemon.items(record["id"])
    return [daemon.item_log(record["id"], item["index"]).decode() for item in items]


def inputs_of(host):
    return {path.name: path.stat().st_size for path in (host.work / "inputs").iterdir()}


def test_an_item_starts_in_the_checkout_and_a_next_commit_sends_little(daemon, repo, hosts):
    noise = random.Random(0)
    for number in range(200):
        (repo.path / f"file{number}").write_bytes(noise.randbytes(20_000))
    (repo.path / "data").symlink_to(daemon.write("elsewhere/data", "far\n"))
    repo.git("add", ".")
    repo.add(11)
    sweep = """
    executor = "lab"
    source.git = "repo"
    inputs = ["data"]
    steps.build = 'cp cost made; ln -s "$PWD/made" "$SWEEPD_BUILT/link"'
    script = 'cat made "$SWEEPD_BUILT/link" data; ls file* | wc -l'
    """
    assert logs(daemon, daemon.run(sweep + ON_ONE)) == ["1111far\n200\n"]
    before = inputs_of(hosts[0])
    repo.add(12)
    assert logs(daemon, daemon.run(sweep + ON_ONE)) == ["1212far\n200\n"]
    sent = sum(size for name, size in inputs_of(hosts[0]).items() if name not in before)
    assert 0 < sent < sum(before.values()) / 8


def test_a_build_is_made_once_for_hosts_of_one_kind(daemon, repo, hosts):
    commit = repo.add(11)[0]
    sweep = ON_EXECUTOR + BUILD + BENCH
    for host in ("one", "two", "one"):
        seen = logs(daemon, daemon.run(f'{sweep}ssh.hosts = ["{host}"]'))
        assert seen == [f"cost=11 v1-1-g{commit[:7]} on {host}\n"]
    assert builds_on(*hosts) == ["11 on one"]


def test_each_kind_of_machine_gets_its_own_build(daemon, repo, hosts):
    (hosts[1].home / "bin").mkdir(exist_ok=True)
    (hosts[1].home / "bin/cc").write_text("another compiler")
    (hosts[1].home / ".bashrc").write_text("PATH=$HOME/bin:$PATH")
    sweep = ON_EXECUTOR + "steps.build = 'uname -n | tee -a ~/builds >maker'\n"
    sweep += "script = 'sleep 0.3; echo cost=1 $(cat maker) $(uname -n)'\nmatrix.n = [1, 2, 3, 4]"
    for _ in range(2):
        assert set(logs(daemon, daemon.run(sweep))) == {"cost=1 one one\n", "cost=1 two two\n"}
    assert builds_on(*hosts) == ["one", "two"]


def test_a_bisect_builds_each_commit_once_and_then_none(daemon, repo, hosts):
    commits = repo.add(10.001, 10.002, 20, 20.001)
    daemon.write("sweep.toml", ON_EXECUTOR + BUILD + BENCH + ON_ONE)
    made = []
    for _ in range(2):
        answer = daemon.cli("bisect", "sweep.toml", "v1", "main", "--json", status=None).stdout
        assert commits[2] in json.dumps(json.loads(answer))
        made.append(builds_on(*hosts))
    assert made[0] == made[1] == sorted(set(made[0]))


def test_a_kept_build_that_was_written_to_is_restored(daemon, repo, hosts):
    sweep = ON_EXECUTOR + ON_ONE + "steps.build = 'echo made >>~/builds; pwd >original'\n"
    sweep += "script = 'echo cost=$(cat $(cat original)/cost); printf 99 >$(cat original)/cost'"
    assert [logs(daemon, daemon.run(sweep)) for _ in range(2)] == [["cost=10\n"]] * 2
    assert builds_on(*hosts) == ["made"]


def test_builds_beyond_the_limit_are_evicted_and_failed_ones_removed(daemon, repo, hosts):
    kept = hosts[0].work / "builds"
    daemon.kill()
    daemon.configure(
        executor_toml("lab", "ssh", **config_for(daemon.folder, hosts[0]))
        + '[retention]\nmax_builds_size = "3MiB"\n'
    )
    daemon.start()
    sweep = ON_EXECUTOR + "script = 'echo cost=1'\n"
    sweep += "steps.build = 'head -c 2000000 /dev/zero >large; grep -qv broken cost'"
    for cost in (11, 12, "broken"):
        repo.add(cost)
        record = daemon.run(sweep)
    assert "build failed: exit code 1" in record["reason"]
    assert [path.with_name("cost").read_text() for path in kept.glob("*/src/large")] == ["12"]


def test_a_build_outlives_the_daemon(daemon, repo, hosts):
    gate = hosts[0].home / "gate"
    sweep = ON_EXECUTOR + ON_ONE + "script = 'echo cost=$(cat cost)'\n"
    sweep += "steps.build = 'echo x >>~/builds; until [ -e ~/gate ]; do sleep .1; done'"
    run = daemon.submit(sweep)
    wait_for(lambda: builds_on(*hosts), "the build to begin")
    daemon.kill()
    gate.touch()
    daemon.start()
    assert logs(daemon, daemon.wait(run)) == ["cost=10\n"]
    assert builds_on(*hosts) == ["x"]
    gate.unlink()


def test_a_build_waits_for_a_measurement_on_its_host(daemon, repo, hosts):
    busy = hosts[0].home / "busy"
    script = "touch ~/busy; while [ -e ~/busy ]; do sleep .1; done"
    measuring = daemon.submit(f"executor = 'lab'\n{ON_ONE}script = '{script}'", "other")
    wait_for(busy.exists, "the measurement to begin")
    sweep = (
        ON_EXECUTOR + ON_ONE + "script = 'echo cost=1'\nsteps.build = '! test -e ~/busy || exit 1'"
    )
    run = daemon.submit(sweep)
    wait_for(lambda: "waiting for an exclusive item" in daemon.cli("show", run).stdout, "its wait")
    busy.unlink()
    assert logs(daemon, daemon.wait(run)) == ["cost=1\n"]
    daemon.wait(measuring)


SETUP = """
steps.setup = 'uname -n >prepared; sleep 1000 & echo $! >server'
steps.teardown = '''
kill $(cat server) && grep -q succeeded "$SWEEPD_RESULTS"
cat "$SWEEPD_OUTPUTS"/*/out >"$SWEEPD_OUT/all"
echo "down $(cat prepared)" >>~/builds
'''
outputs = ["out"]
"""


def test_each_host_is_set_up_and_torn_down(daemon, repo, hosts, tmp_path):
    sweep = ON_EXECUTOR + SETUP + "steps.build = 'true'\nmatrix.n = [1, 2, 3, 4]\n"
    sweep += """script = '''
    kill -0 $(cat server); sleep 0.3; echo cost=1 $(cat prepared) $(uname -n)
    echo $n >"$SWEEPD_OUT/out"
    '''"""
    record = daemon.run(sweep)
    assert set(logs(daemon, record)) == {"cost=1 one one\n", "cost=1 two two\n"}
    assert builds_on(*hosts) == ["down one", "down two"]
    daemon.cli("outputs", record["id"], tmp_path / "out")
    assert {x.read_text() for x in Path(tmp_path / "out").glob("teardown/*/all")} == {
        "1\n2\n3\n4\n"
    }


def test_a_rebooted_host_is_set_up_again(daemon, repo, hosts):
    sweep = ON_EXECUTOR + ON_ONE + "steps.setup = 'echo up >>~/builds; touch prepared'\n"
    sweep += "script = 'cat prepared; ! mkdir ~/in 2>&- || sleep 99; echo cost=1'"
    run = daemon.submit(sweep)
    wait_for((hosts[0].home / "in").exists, "the item to begin")
    hosts[0].power_off()
    hosts[0].boot()
    assert logs(daemon, daemon.wait(run)) == ["cost=1\n"]
    assert builds_on(*hosts) == ["up", "up"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("steps.build = 'make'", "add [source]"),
        ("steps.setup = 'cat $SWEEPD_SWEEP_DIR/x'", "is on the daemon's host"),
        ("steps.setup = 'x'\nmatrix.h = ['one']\nssh.hosts = ['${{ h }}']", "steps.setup_for"),
        ("steps.setup = 'x'\nmatrix.f = { glob = '*', after = 'setup' }", "after a setup"),
        ("steps.setup = 'x'\n[stages.a]\nscript = 'x'\nssh.hosts = ['one']", "the same executor"),
    ],
)
def test_what_cannot_work_is_refused(daemon, keys, complaint):
    daemon.write("sweep.toml", f"executor = 'lab'\nscript = 'x'\nsteps.on = 'executor'\n{keys}")
    assert complaint in daemon.cli("run", "sweep.toml", status=2).stderr


def test_a_duet_runs_each_side_in_its_own_build(daemon, repo):
    repo.add(20)
    options = {"mode": "compare", "base": "v1", "build": "main", "duet": True, "max_pairs": 1}
    sweep = (
        'executor = "lab"\nsource.git = "repo"\nsteps = { build = "cp cost made", on = "executor" }'
    )
    record = daemon.run(f"{sweep}\nscript = 'cat made'", **options)
    seen = {
        daemon.item_log(record["id"], item["index"])[-2:] for item in daemon.items(record["id"])
    }
    assert seen == {b"10", b"20"}


def test_a_cancelled_build_leaves_nothing(daemon, repo, hosts):
    sweep = ON_EXECUTOR + ON_ONE + "script = 'true'\nsteps.build = 'pwd >>~/builds; sleep 99'"
    run = daemon.submit(sweep)
    [folder] = wait_for(lambda: builds_on(*hosts), "the build to begin")
    daemon.cli("cancel", run, status=None)
    assert daemon.wait(run)["phase"] == "cancelled"
    assert not list((hosts[0].work / "builds").glob(f"{Path(folder).parent.name}*"))


def test_git_knows_a_submodule_in_a_build(daemon, repo):
    inner = Commits(daemon.folder, "inner")
    inner.add(1)
    inner.git("tag", "inner-1")
    repo.add_submodule(str(inner.path), "lib")
    sweep = ON_EXECUTOR + "script = 'echo cost=1; cat version'\nsteps.build = '''\n"
    sweep += "{ git describe --dirty --abbrev=0; git -C lib describe --tags --dirty; } >version'''"
    assert logs(daemon, daemon.run(sweep)) == ["cost=1\nv1\ninner-1\n"]


def test_a_build_that_holds_a_secret_is_not_stored(hosts, tmp_path):
    config = executor_toml("lab", "ssh", **config_for(tmp_path, hosts[0]))
    (tmp_path / "key").write_text("open-sesame")
    with Daemon(tmp_path / "own", f'{config}secrets.key.file = "{tmp_path}/key"').start() as own:
        Commits(own.folder).add(1)
        sweep = ON_EXECUTOR + "script = 'true'\nsecrets.KEY = 'key'\nsteps.build = 'echo $KEY >f'"
        record = own.run(sweep)
        assert "build failed" in record["reason"]
        assert "hold a secret" in own.cli("logs", record["id"], "--step", "build").stdout


def test_a_build_fails_if_the_hosts_toolchain_is_replaced(daemon, repo, hosts):
    (hosts[0].home / "tools").mkdir()
    (hosts[0].home / "tools/cc").write_text("old")
    (hosts[0].home / ".bashrc").write_text("PATH=$HOME/tools:$PATH")
    sweep = ON_EXECUTOR + ON_ONE + "script = 'echo cost=1'\n"
    # A program that is only added would stand in for that of a build made on another host.
    for name in ("added", "cc"):
        record = daemon.run(sweep + f"steps.build = 'echo newer >~/tools/{name}'")
        assert "build failed" in record["reason"]
        log = daemon.cli("logs", record["id"], "--step", "build").stdout
        assert f"tools/{name} changed" in log


def test_a_checkout_need_not_be_sent(daemon, repo):
    sweep = "executor = 'lab'\nsource = { git = 'repo', send = false }\nscript = 'ls; echo end'"
    assert logs(daemon, daemon.run(sweep)) == ["end\n"]


def test_a_bisect_builds_beside_its_own_services_and_stages(daemon, repo):
    commits = repo.add(10.001, 20, 20.001)
    sweep = """
    steps.build = 'cp cost made'
    needs = ["first"]
    script = 'cmp made "$SWEEPD_IN/first/made"; echo "cost=$(cat served)"'
    stages.first = { script = 'cp made "$SWEEPD_OUT"', outputs = ["made"], ssh.hosts = ["one"] }
    services.db = { script = 'cp made served; sleep 999', ready = 'test -s served' }
    """
    daemon.write("sweep.toml", ON_EXECUTOR + ON_ONE + sweep)
    assert (
        commits[1] in daemon.cli("bisect", "sweep.toml", "v1", "main", "--json", status=None).stdout
    )


def test_a_write_to_a_build_that_two_runs_share_fails_both(daemon, repo, hosts):
    home = hosts[0].home
    sweep = ON_EXECUTOR + ON_ONE + "steps.build = 'pwd >original'\nretry.infra_failed = 0\n"
    wait = "touch ~/reading; until [ -e ~/written ]; do sleep .1; done"
    reader = daemon.submit(f"{sweep}script = '{wait}; echo cost=$(cat $(cat original)/cost)'", "a")
    wait_for((home / "reading").exists, "the reader to begin")
    writer = daemon.run(sweep + "script = 'printf 99 >$(cat original)/cost; echo cost=1'", "b")
    (home / "written").touch()
    for record in (writer, daemon.wait(reader)):
        [item] = daemon.items(record["id"])
        assert "another run was using it too" in item["reason"]
    later = daemon.run(sweep + "script = 'echo cost=$(cat $(cat original)/cost)'")
    assert logs(daemon, later) == ["cost=10\n"]


@pytest.mark.parametrize(
    "keys",
    [
        "steps.build = '/root/opt/cc >made'",
        "steps.build = 'cc >made'\nenv.PATH = '/root/opt:/usr/bin:/bin'",
        "steps.build = '$cc >made'\nsteps.build_for = ['cc']\nmatrix.cc = ['/root/opt/cc']",
    ],
)
def test_a_compiler_that_the_sweep_names_is_part_of_the_build(daemon, repo, hosts, keys):
    compiler = hosts[0].home / "opt/cc"
    compiler.parent.mkdir(exist_ok=True)
    for cost in (1, 22):
        compiler.write_text(f"#!/bin/sh\necho cost={cost}\n")
        compiler.chmod(0o755)
        record = daemon.run(f"{ON_EXECUTOR}{ON_ONE}script = 'cat made'\n{keys}")
        assert logs(daemon, record) == [f"cost={cost}\n"]


def test_a_build_with_another_secret_is_another_build(hosts, tmp_path):
    config = executor_toml("lab", "ssh", **config_for(tmp_path, hosts[0]))
    for name in ("trial", "production"):
        (tmp_path / name).write_text(f"key-for-{name}")
        config += f'secrets.{name}.file = "{tmp_path / name}"\n'
    with Daemon(tmp_path / "own", config).start() as own:
        Commits(own.folder).add(1)
        sweep = ON_EXECUTOR + "script = 'cat made'\nsteps.build = 'echo cost=${#KEY} >made'\n"
        assert logs(own, own.run(sweep + "secrets.KEY = 'trial'")) == ["cost=13\n"]
        assert logs(own, own.run(sweep + "secrets.KEY = 'production'")) == ["cost=18\n"]


@pytest.fixture
def empty_host(tmp_path):
    """The shared hosts keep other tests' builds, which count towards a limit."""
    with SshHost(tmp_path / "empty", "empty") as host:
        yield host


def test_archives_count_towards_the_limit_and_other_inputs_stay(empty_host, daemon, repo):
    daemon.kill()
    daemon.configure(
        executor_toml("lab", "ssh", **config_for(daemon.folder, empty_host))
        + '[retention]\nmax_builds_size = "3MiB"\n'
    )
    daemon.start()
    daemon.write("data", "x" * 4_000_001)
    logs(daemon, daemon.run("executor = 'lab'\ninputs = ['data']\nscript = 'true'"))
    sweep = "executor = 'lab'\nsource.git = 'repo'\nscript = 'wc -c <large'\n"
    for cost in (11, 12):
        repo.add(cost)
        record = daemon.run(sweep + "steps.build = 'head -c 2000000 /dev/urandom >large'")
        assert logs(daemon, record) == ["2000000\n"]
    sizes = inputs_of(empty_host)
    assert 0 < sum(size for name, size in sizes.items() if name.endswith(".archive")) < 3 * 2**20
    assert 4_000_001 in sizes.values()


def test_a_power_cut_while_a_build_is_restored_holds_up_no_later_run(daemon, repo, hosts):
    sweep = ON_EXECUTOR + "steps.build = 'pwd >>~/builds'\nscript = 'echo cost=1'\n"
    logs(daemon, daemon.run(sweep + ON_ONE))
    name = Path(builds_on(*hosts)[0]).parent.name
    for lock in (f"{name}.lock", f"{name}.lock.earlier-boot"):
        (hosts[1].work / "builds" / lock).mkdir(parents=True)
    run = daemon.submit(sweep + "ssh.hosts = ['two']")
    assert logs(daemon, daemon.wait(run, 100)) == ["cost=1\n"]
    assert not list((hosts[1].work / "builds").glob(f"{name}.lock*"))


def test_a_cached_result_from_an_empty_folder_is_not_that_of_a_checkout(daemon, repo):
    sweep = "executor = 'lab'\ncache = true\nscript = 'ls'\nsource.git = 'repo'\n"
    assert logs(daemon, daemon.run(sweep + "source.send = false")) == [""]
    assert logs(daemon, daemon.run(sweep)) == ["cost\n"]


def test_an_axis_is_read_from_a_build_that_the_daemon_does_not_copy(daemon, repo):
    sweep = ON_EXECUTOR + "steps.build = 'touch a.part b.part \"$SWEEPD_BUILT/c\"'\n"
    sweep += "matrix.part = { glob = '*.part', after = 'build' }\ninputs = ['cost']\ncache = true\n"
    sweep += "matrix.other = { glob = '$SWEEPD_BUILT/*', after = 'build' }\n"
    sweep += "script = 'echo cost=1 $part $other'"
    for _ in range(2):
        assert logs(daemon, daemon.run(sweep)) == ["cost=1 a.part c\n", "cost=1 b.part c\n"]


def test_a_history_confirms_and_bisects_a_change_on_the_hosts(daemon, repo, hosts):
    commits = repo.add(10.01, 9.99, 10.02, 10, 20, 20.01)
    sweep = ON_EXECUTOR + BUILD + BENCH + "repetitions = 3\nhistory.bisect = true\n"
    for commit in (*commits[:3], commits[5]):
        logs(daemon, daemon.run(sweep, build=commit))

    def with_culprit():
        return [each for each in daemon.get("/sweeps/sweep/changes") if each["culprit"]]

    [change] = wait_for(with_culprit, "the check to end")
    assert (change["confirmed"], change["culprit"]) == (True, commits[4])
    assert sum(line.startswith("20.01 ") for line in builds_on(*hosts)) > 1, "a check builds afresh"


def test_a_checkout_that_is_sent_after_each_setup_replaces_the_last(daemon, repo):
    sweep = "executor = 'lab'\nsource.git = 'repo'\nmatrix.n = [1, 2, 3]\n" + ON_ONE
    sweep += "script = 'echo $(cat loaded) $(ls ../.. | wc -l)'\nsteps.setup_for = ['n']\n"
    sweep += "steps.setup = 'echo $n >loaded'\nsteps.teardown = 'ls ../.sweepd-checkouts | wc -l'"
    record = daemon.run(sweep)
    assert logs(daemon, record) == ["1 1\n", "2 1\n", "3 1\n"]
    said = daemon.cli("logs", record["id"], "--step", "teardown").stdout.splitlines()
    assert [line for line in said if line.isdigit()] == ["1"] * 3


@pytest.mark.parametrize("on", ["daemon", "executor"])
def test_an_input_that_is_newer_than_the_sent_checkout_is_refused(daemon, repo, on):
    sweep = f"""
    executor = "lab"
    source.git = "repo"
    steps = {{ build = "true", on = "{on}" }}
    inputs = ["cost"]
    needs = ["edit"]
    script = "cat cost"
    stages.first = {{ script = "true" }}
    stages.edit = {{ script = "echo 99 >cost", executor = "local", needs = ["first"] }}
    """
    record = daemon.run(sweep)
    assert record["phase"] == "failed"
    assert "cost was written after the checkout went" in record["reason"]


def test_a_run_that_only_waits_for_a_changed_build_does_not_keep_it_changed(daemon, repo, hosts):
    sweep = ON_EXECUTOR + ON_ONE + "steps.build = 'pwd | tee original >>~/builds'\n"
    sweep += "script = 'echo cost=$(cat $(cat original)/cost)'"
    logs(daemon, daemon.run(sweep))
    original = Path(builds_on(*hosts)[0]).parent.name
    (hosts[0].work / "builds" / original / "src/cost").write_text("999")
    (hosts[0].work / "runs/waiting").mkdir()
    (hosts[0].work / "builds" / f"{original}.users/waiting").symlink_to("../../runs/waiting")
    assert logs(daemon, daemon.run(sweep)) == ["cost=10\n"]
