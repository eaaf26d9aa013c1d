import hashlib
import json
import shutil
import subprocess

import pytest

from sweepd.plugin import Input, Refused, launcher
from tests.support.launcher import log_of, make_batch
from tests.support.minio import Minio
from tests.support.needs import need_program
from tests.support.s3_regions import Elsewhere

BY_DIGEST = launcher.Transport(fetch=lambda task, file: launcher.copy_from(file.digest))


def blob(folder, name, content, **fields):
    digest = hashlib.sha256(content).hexdigest()
    (folder / digest).write_bytes(content)
    return Input(name=name, size=len(content), digest=digest, **fields)


def test_each_task_starts_in_a_fresh_folder_with_its_own_inputs(image):
    name = "data/Q3 team's $5.txt"
    tool = blob(
        image.folder, "tool", b'#!/bin/sh\ncat data/*; echo x >>"$1"; ls\n', executable=True
    )
    old, new = (blob(image.folder, name, text) for text in (b"old\n", b"new\n"))
    tasks = [{"inputs": [tool, data]} for data in (old, new, old)]
    results = image.run(make_batch(*tasks, script="./tool data/*; touch litter"), BY_DIGEST)
    assert [log_of(x) for x in results] == [x + b"\ndata\ntool\n" for x in (b"old", b"new", b"old")]


def test_objects_the_previous_result_and_a_transports_files_are_named_by_variables(image):
    task = {"inputs": [blob(image.folder, "a/b", b"object", uri="s3://x/a/b")], "previous": {}}
    transport = launcher.Transport(fetch=BY_DIGEST.fetch, files=lambda task: {"ABOUT": "me"})
    batch = make_batch(task, script='cat "$SWEEPD_IN/a/b" "$SWEEPD_PREVIOUS" "$ABOUT"')
    assert log_of(image.run(batch, transport)[0]) == b"object{}me"


def test_an_input_that_is_absent_or_altered_stops_only_its_task(image):
    altered, absent = blob(image.folder, "a", b"one"), blob(image.folder, "b", b"two")
    (image.folder / altered.digest).write_bytes(b"uno")
    (image.folder / absent.digest).unlink()
    batch = make_batch({"inputs": [altered]}, {"inputs": [absent]}, {}, script="echo ran")
    results = image.run(batch, BY_DIGEST)
    assert [x.outcome for x in results] == ["infra_failed", "infra_failed", "succeeded"]
    assert b"work/a arrived with other content" in log_of(results[0])


def test_small_outputs_travel_in_the_stream_without_links_to_the_host(image):
    script = """cd "$SWEEPD_OUT"; mkdir d; printf '\\0' >"d/it's"; ln "d/it's" twin
        ln -s /etc/passwd link; ln -s ../wake up; ln -s loop loop; ln -s d folder
        ln -s "folder/it's" near; ln -s "$SWEEPD_OUT/near" d/far
        echo '{"a": 1}' >output.json; exit 1"""
    [result] = image.run(make_batch(script=script, outputs=["*"]))
    files = {str(x.relative_to(result.outputs)) for x in result.outputs.rglob("*")}
    assert files == {"d", "d/it's", "twin", "near", "d/far", "output.json"}
    assert (result.outputs / "d/far").read_bytes() == b"\0"
    assert (result.outputs / "twin").read_bytes() == (result.outputs / "d/it's").read_bytes()
    assert json.loads((result.outputs / "output.json").read_text()) == {"a": 1}


def test_large_outputs_are_sent_and_checked(image):
    batch = make_batch({}, {}, {}, script='seq 9000 >"$SWEEPD_OUT/n"', outputs=["n"])
    transport = launcher.Transport(
        send=lambda task: launcher.copy_to(f"{task.position}.tar"), inline_limit=20_000
    )

    def retrieve(task, target):
        shutil.copy(image.folder / f"{task.position}.tar", target)
        if task.position == 1:
            target.write_bytes(target.read_bytes().replace(b"9000", b"9001"))
        return task.position < 2

    good, changed, absent = image.run(batch, transport, retrieve=retrieve)
    assert (good.outputs / "n").read_text().endswith("\n9000\n")
    assert (changed.outcome, absent.outcome) == ("infra_failed", "infra_failed")
    assert image.read(batch, retrieve).observe({2})[0].state == "running"


def test_large_outputs_with_nowhere_to_go_fail_clearly(image):
    batch = make_batch(script='seq 9000 >"$SWEEPD_OUT/n"', outputs=["n"])
    [result] = image.run(batch, launcher.Transport(inline_limit=20_000))
    assert (result.outcome, result.exit_code) == ("failed", 0)
    assert "configure S3 storage" in result.reason


def test_a_copy_of_the_stream_can_be_kept(image):
    image.run(make_batch(["echo", "hello"]), launcher.Transport(keep=launcher.copy_to("copy")))
    assert (image.folder / "copy").read_bytes() == image.stream.read_bytes()


def test_a_script_larger_than_one_argument_runs_with_no_file(image):
    batch = make_batch(script=f"# {'x' * 200_000}\necho end")
    _, *arguments = launcher.inline_command(launcher.script(batch, launcher.Transport()), 0)
    env = {"PATH": str(image.path), "TMPDIR": str(image.tmp)}
    image.stream.write_bytes(subprocess.check_output([image.shell, *arguments], env=env))
    assert log_of(image.results(batch, launcher.JobEnd("succeeded"))[0]) == b"end\n"


@pytest.mark.parametrize("name", ["../up", "/etc/absolute"])
def test_an_input_outside_the_folder_is_refused(name, tmp_path):
    batch = make_batch({"inputs": [blob(tmp_path, name, b"")]})
    with pytest.raises(Refused, match="relative path"):
        launcher.script(batch, BY_DIGEST)


def test_a_file_that_changed_since_it_was_hashed_is_not_copied(tmp_path):
    file = blob(tmp_path, "data", b"planned")
    [task] = make_batch({"workdir": tmp_path}).tasks
    (tmp_path / "data").write_bytes(b"planned")
    launcher.copy_input(task, file, tmp_path / "to/good")
    (tmp_path / "data").write_bytes(b"changed")
    with pytest.raises(Refused, match="changed after the run began"):
        launcher.copy_input(task, file, tmp_path / "to/bad")
    assert [(x.name, x.read_bytes()) for x in (tmp_path / "to").iterdir()] == [("good", b"planned")]


@pytest.mark.parametrize("image", ["busybox"], indirect=True)
@pytest.mark.parametrize("program", ["curl", "wget"])
def test_files_travel_by_presigned_url(image, program):
    with Minio(image.folder / "minio") as minio:
        store, path = minio.storage(), need_program(program)
        file = blob(image.folder, "in", b"content")
        store.put("in", image.folder / file.digest)
        transport = launcher.Transport(
            fetch=lambda task, file: launcher.http_get(store.presign("GET", store.uri("in"), 600)),
            send=lambda task: launcher.http_put(store.presign("PUT", store.uri("out"), 600)),
            inline_limit=0,
            prelude=f'{program}() {{ {path} "$@"; }}',
        )
        batch = make_batch({"inputs": [file]}, script='cp in "$SWEEPD_OUT"', outputs=["in"])

        def retrieve(task, target):
            store.download(store.uri("out"), target)
            return True

        [result] = image.run(batch, transport, retrieve=retrieve)
    assert (result.outputs / "in").read_bytes() == b"content"


@pytest.mark.parametrize("image", ["busybox"], indirect=True)
@pytest.mark.parametrize("program", ["curl", "wget"])
def test_a_redirect_is_not_an_upload(image, program):
    with Elsewhere() as bucket:
        transport = launcher.Transport(
            send=lambda task: launcher.http_put(f"{bucket.url}/out"),
            inline_limit=0,
            prelude=f'{program}() {{ {need_program(program)} "$@"; }}',
        )
        [result] = image.run(make_batch(script='echo >"$SWEEPD_OUT/x"', outputs=["x"]), transport)
    assert (result.outcome, "could not be sent" in result.reason) == ("infra_failed", True)
    assert program == "wget" or b"HTTP 307" in log_of(result)


def test_quick_tasks_get_empty_folders_and_their_logs_whole_on_both_sides_of_a_short_one(image):
    content = bytes(range(256)) * 2
    (image.folder / "bytes").write_bytes(content)
    sizes = [0, 1, 255, 256, 257, 258, 10] * 5  # more tasks than get their folders at once
    script = f"""ls -A . "$SWEEPD_OUT" "$TMPDIR" | grep litter || head -c $size {image.folder}/bytes
        [ $size != 10 ] || touch .litter "$TMPDIR/litter" """
    tasks = [{"env": {"size": str(size)}} for size in sizes]
    results = image.run(make_batch(*tasks, script=script))
    assert [log_of(x) for x in results] == [content[:size] for size in sizes]
