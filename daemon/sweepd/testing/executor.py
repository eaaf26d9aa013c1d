"""What every executor must do. Its commands need no more than a busybox image."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from sweepd.plugin import Executor, ExecutorContext, Input, ObjectStore, Refused, Storage
from sweepd.testing.executor_driver import Driver, MemoryStorage, log_of

_AWKWARD = ["it's $5", "a\nb\n\n", "", "3.10", "$(HOME) $$ `id` \\n %s * Ref::x", "µ×", "x" * 9000]


def _sh(text: str, **env: str) -> dict[str, Any]:
    return {"argv": ["sh", "-c", text], "env": env}


def _file_input(folder: Path, name: str, content: bytes, executable: bool = False) -> Input:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)
    digest = hashlib.sha256(content).hexdigest()
    return Input(name=name, size=len(content), digest=digest, executable=executable)


def _handed_on(driver: Driver, name: str, files: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the fields of a task whose `$SWEEPD_IN` holds these outputs of an earlier stage."""
    inputs = [_file_input(driver.folder, f"{name}/{path}", data) for path, data in files.items()]
    if driver.executor.remote:
        return {"env": {"SWEEPD_IN": name}, "inputs": inputs}
    folder = driver.folder / name
    folder.mkdir(exist_ok=True)
    return {"env": {"SWEEPD_IN": str(folder.rename(driver.folder.parent / name))}, "inputs": []}


class ExecutorContract:
    """The tests that every executor must pass. Subclass this as `Test...`, with two fixtures.

    `make_executor` is a function from an `ExecutorContext` to an `Executor`; it is called again to
    mimic a restart. `shape_defaults` holds fields of `Shape`: `settings`, and perhaps `image`.
    Override `storage` with an `ObjectStore`, and `secret` with the name and value of a secret in
    the executor's config, or the tests of those are skipped.
    """

    @pytest.fixture
    def storage(self) -> Storage:
        return MemoryStorage()

    @pytest.fixture
    def secret(self) -> tuple[str, str]:
        pytest.skip("no `secret` fixture was given")

    @pytest.fixture
    def driver(
        self,
        make_executor: Callable[[ExecutorContext], Executor],
        shape_defaults: Mapping[str, Any],
        storage: Storage,
        tmp_path: Path,
    ) -> Iterator[Driver]:
        context = ExecutorContext(name="contract", scratch=tmp_path / "scratch", storage=storage)
        (tmp_path / "sweep").mkdir()
        driver = Driver(make_executor, context, tmp_path / "sweep", shape_defaults)
        yield driver
        driver.tidy_up()

    def test_checking_and_preparing_leave_no_trace(self, driver: Driver) -> None:
        with pytest.raises(Refused, match="no-such-secret"):
            driver.executor.check(driver.shape(secrets={"KEY": "no-such-secret"}))
        launch = driver.prepare([_sh("true")])
        assert "version" in launch.handle
        assert not [path for path in driver.context.scratch.rglob("*") if path.is_file()]

    def test_each_task_has_its_own_values_status_and_log(self, driver: Driver) -> None:
        show = ["sh", "-c", 'printf "[%s][%s]" "$0" "$value"']
        echoes = [{"argv": [*show, value], "env": {"value": value}} for value in _AWKWARD]
        others = [
            _sh(r"printf 'a\r\n\0\377'; printf b >/dev/stderr; printf c; exit 3"),
            {"argv": ["no-such-program"]},
            _sh('sleep 0.3; touch "$TMPDIR/x" "$SWEEPD_OUT/x"'),
            _sh('ls -A "$SWEEPD_OUT"; seq 200000'),
        ]
        *echoed, failed, missing, slow, long = driver.run(echoes, others)
        assert [log_of(x) for x in echoed] == [f"[{x}][{x}]".encode() for x in _AWKWARD]
        assert {(x.outcome, x.exit_code) for x in [*echoed, slow, long]} == {("succeeded", 0)}
        assert (failed.outcome, failed.exit_code) == ("failed", 3)
        assert log_of(failed) == b"a\r\n\0\xffbc"
        assert missing.outcome == "failed"
        assert slow.wall_time is not None and 0.29 <= slow.wall_time < 60
        assert log_of(long) == b"".join(b"%d\n" % number for number in range(1, 200001))
        assert not any(x.log_incomplete for x in [*echoed, failed, slow, long])

    def test_steps_surround_the_measured_execution(self, driver: Driver) -> None:
        good, *failures = driver.run(
            [{"env": {"fails": step}} for step in ("none", "before", "script", "after")],
            before='sleep 600 & echo $! >"$TMPDIR/server"; echo before; [ $fails != before ]',
            script="""echo x >>"$TMPDIR/turns"; turn=$(grep -c x "$TMPDIR/turns"); echo "turn $turn"
                touch "$SWEEPD_OUT/$turn"; [ $fails != script ]; true""",
            after='kill -0 "$(cat "$TMPDIR/server")"; echo after; [ $fails != after ]',
            warmup=1,
            outputs=["*"],
        )
        assert (good.outcome, log_of(good)) == ("succeeded", b"before\nturn 1\nturn 2\nafter\n")
        assert good.measured and log_of(good)[slice(*good.measured)] == b"turn 2\n"
        assert good.outputs and [path.name for path in good.outputs.iterdir()] == ["2"]
        assert [x.outcome for x in failures] == ["failed"] * 3
        assert [log_of(x) for x in failures] == [
            b"before\nafter\n",
            b"before\nturn 1\nafter\n",
            log_of(good),
        ]

    def test_limits_end_one_task_and_spare_the_next(self, driver: Driver) -> None:
        busy, silent, loud, _, following = driver.run(
            [_sh("trap '' TERM; while :; do echo .; sleep 0.2; done")],
            [_sh("echo hush; exec sleep 600"), _sh("seq 100000")],
            [_sh("sleep 600 & echo left"), _sh("true")],
            timeout=5.0,
            idle_timeout=3.0,
            log_limit=5000,
        )
        assert (busy.outcome, silent.outcome) == ("timed_out", "timed_out")
        assert busy.reason != silent.reason
        assert log_of(silent).startswith(b"hush\n")
        assert (loud.outcome, loud.log_incomplete) == ("succeeded", True)
        assert log_of(loud).startswith(b"1\n2\n") and 5000 < len(log_of(loud)) < 5300
        assert following.outcome == "succeeded"

    def test_inputs_arrive_and_outputs_return_even_from_a_failure(self, driver: Driver) -> None:
        tool = b'#!/bin/sh\nmkdir "$SWEEPD_OUT/d"; cp "$1" "$SWEEPD_OUT/d/copy"\n'
        name, tasks = "data/Q3 team's $5.bin", []
        for code, build in enumerate(["old", "new"]):
            folder = driver.folder / build
            inputs = [
                _file_input(folder, "tool", tool, executable=True),
                _file_input(folder, name, build.encode() + bytes(range(256))),
            ]
            env = {"file": name, "code": str(code)}
            previous = {"build": build}
            tasks.append({"workdir": folder, "inputs": inputs, "env": env, "previous": previous})
        script = './tool "$file"; cp "$SWEEPD_PREVIOUS" "$SWEEPD_OUT/output.json"; exit "$code"'
        results = driver.run(tasks, script=script, has_inputs=True, outputs=["d/*"])
        assert [x.outcome for x in results] == ["succeeded", "failed"]
        for result, build in zip(results, ["old", "new"], strict=True):
            assert result.outputs
            assert (result.outputs / "d/copy").read_bytes() == build.encode() + bytes(range(256))
            assert json.loads((result.outputs / "output.json").read_bytes()) == {"build": build}

    def test_outputs_of_earlier_stages_are_in_their_folder(self, driver: Driver) -> None:
        tasks = [_handed_on(driver, "it's in", {"split/0/a b": b"1"}), _handed_on(driver, "no", {})]
        script = 'cd /; cd "$SWEEPD_IN"; find . -type f; find . -type f -exec cat {} ";"'
        script += '; if touch new 2>/dev/null; then echo " writable"; fi'
        results = driver.run(tasks, script=script, has_inputs=True)
        assert [x.outcome for x in results] == ["succeeded"] * 2
        logs = [log_of(x) for x in results]
        if not driver.executor.is_sandboxed:
            logs = [log.removesuffix(b" writable\n") for log in logs]
        assert logs == [b"./split/0/a b\n1", b""]

    def test_an_object_joins_the_outputs_of_earlier_stages(self, driver: Driver) -> None:
        store = driver.context.storage
        if not isinstance(store, ObjectStore):
            pytest.skip("`storage` is not an ObjectStore")
        (driver.folder / "object").write_bytes(b"stored")
        store.put("contract/joins", driver.folder / "object")
        found = store.stat(store.uri("contract/joins"))
        assert found

        def task(folder: str, key: str) -> dict[str, Any]:
            fields = _handed_on(driver, folder, {"split/a": b"made "})
            fields["inputs"] += [Input(name=key, size=6, digest=found.version, uri=found.uri)]
            return fields

        script = 'cat "$SWEEPD_IN/split/a" "$SWEEPD_IN/data/b"'
        [joined] = driver.run([task("apart", "data/b")], script=script, has_inputs=True)
        assert (joined.outcome, log_of(joined)) == ("succeeded", b"made stored")
        try:
            [clash] = driver.run([task("clash", "split/a")], script="true", has_inputs=True)
        except Refused as refusal:
            assert "$SWEEPD_IN/split/a" in str(refusal)
        else:
            assert clash.outcome != "succeeded" and "$SWEEPD_IN/split/a" in clash.reason

    def test_an_object_arrives_only_in_its_planned_version(self, driver: Driver) -> None:
        store = driver.context.storage
        if not isinstance(store, ObjectStore):
            pytest.skip("`storage` is not an ObjectStore")
        (driver.folder / "object").write_bytes(b"stored")
        store.put("contract/it's a+b%20µ", driver.folder / "object")
        found = store.stat(store.uri("contract/it's a+b%20µ"))
        assert found
        key = found.uri.split("/", 3)[3]

        def task(version: str) -> dict[str, Any]:
            file = Input(name=key, size=found.size, digest=version, uri=found.uri)
            return _sh('cat "$SWEEPD_IN/$key"', key=key) | {"inputs": [file]}

        [good] = driver.run([task(found.version)], has_inputs=True)
        assert (good.outcome, log_of(good)) == ("succeeded", b"stored")
        try:
            [stale] = driver.run([task("0" * 32)], has_inputs=True)
        except Refused:
            return
        assert stale.outcome != "succeeded"

    def test_a_secret_arrives_and_is_masked(self, driver: Driver, secret: tuple[str, str]) -> None:
        name, value = secret
        launch = driver.prepare(
            [_sh('echo "<$KEY>"; printf %s "$KEY" | md5sum')], secrets={"KEY": name}
        )
        launch.submit()
        digest = hashlib.md5(value.encode(), usedforsecurity=False).hexdigest()
        assert log_of(launch.finish()[0]) == f"<***>\n{digest}  -\n".encode()
        assert value not in json.dumps(launch.handle)

    def test_every_call_can_be_repeated_by_a_new_process(self, driver: Driver) -> None:
        unique = _sh("""head -c 16 /dev/urandom | md5sum; echo '{}' >"$SWEEPD_OUT/output.json" """)
        launch = driver.prepare([unique], [unique])
        launch.submit()
        first = [(x.external_id, log_of(x)) for x in launch.finish()]
        driver.restart()
        launch.forget_results()
        assert [(x.external_id, log_of(x)) for x in launch.finish()] == first

        driver.restart()
        launch.forget_results()
        launch.handle = launch.prepared
        launch.submit()
        again = launch.finish()
        assert [(x.external_id, log_of(x)) for x in again] == first
        assert all(x.outputs and (x.outputs / "output.json").exists() for x in again)

        launch.release()
        driver.restart()
        launch.release()
        assert not [x for x in driver.context.scratch.rglob("*") if launch.batch.name in str(x)]

    def test_a_running_job_can_be_read_and_cancelled_alone(self, driver: Driver) -> None:
        endless = _sh("echo started; exec sleep 600")
        launch = driver.prepare([_sh("true"), endless, _sh("true")], [endless])
        launch.submit()
        launch.poll_until(lambda: launch.log(1) == launch.log(3) == b"started\n")
        driver.restart()
        launch.poll_until(lambda: launch.log(1, 3) == b"rted\n")
        launch.cancel([0])
        launch.cancel([0])
        launch.poll_until(lambda: launch.pending == {3})
        done, stopped, waiting = (launch.latest[position] for position in range(3))
        assert done.outcome == "succeeded"
        assert stopped.outcome == "cancelled" and log_of(stopped).startswith(b"started\n")
        assert waiting.state == "skipped"
        launch.poll_until(lambda: 3 in launch.latest and launch.latest[3].state == "running")
        launch.cancel([1])
        assert launch.finish()[3].outcome == "cancelled"

    @pytest.mark.parametrize("submitted", [False, True], ids=["never-submitted", "reply-lost"])
    def test_cancel_needs_only_the_prepared_handle(self, driver: Driver, submitted: bool) -> None:
        launch = driver.prepare([_sh("exec sleep 600"), _sh("exec sleep 600")])
        if submitted:
            launch.submit()
            launch.handle = launch.prepared
            driver.restart()
        launch.cancel([0])
        assert {x.outcome or x.state for x in launch.finish()} <= {"cancelled", "skipped"}
