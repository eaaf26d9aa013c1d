import json
import subprocess

import pytest

from sweepd.cli.shell_text import needs_shell, with_variables
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.live_folder import files_holding
from tests.support.ssh_host import SshHost, config_for

AWKWARD = ["a  b", "$(touch ran)", "`touch ran`; touch ran", 'it\'s "q" \\', "*", "007", "${{ x }}"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("one_line")).start() as daemon:
        yield daemon


def each(daemon, lines, *arguments, **options):
    text = lines if isinstance(lines, bytes) else "".join(f"{x}\n" for x in lines).encode()
    (daemon.folder / "stdin").write_bytes(text)
    with (daemon.folder / "stdin").open() as stdin:
        return daemon.cli("each", *arguments, stdin=stdin, **options)


@pytest.mark.parametrize("text", ["a | b", "a *.c", 'a "$X"', "X=1 a", "cd x", "a ~", "a {1,2}"])
def test_shell_syntax_needs_a_shell(text):
    assert needs_shell(text)


@pytest.mark.parametrize("text", ["a 'x | $y'", 'a "(b)" --c=d', "a \\* x~ b#c", "find -exec {} +"])
def test_quoted_syntax_needs_none(text):
    assert not needs_shell(text)


@pytest.mark.parametrize(
    "script",
    [
        "P {}",
        'P "{}"',
        "P '{}'",
        'P "$(P {})"',
        'P "$(P "{}")"',
        ": \"'\" '\\'; (P {})",
        'P "`P {}`"',
        "# it's {}\nP {} # \"",
        ': a#b $# " #" "<<E"\nP {}',
    ],
)
def test_a_mark_is_one_word_wherever_it_stands(script):
    code = 'P() { printf %s "$1"; }; ' + with_variables(script, {"{}": "line"})
    line = "a  * '\"$(echo no)"
    assert subprocess.check_output(["sh", "-c", code], env={"line": line}, text=True) == line


def test_time_names_the_fastest_and_leaves_nothing_behind(shared):
    answer = shared.json("time", "sleep 0.1", "true", "--max-time", "1m")
    slow, fast = answer["commands"]
    assert (answer["fastest"], answer["tied"], fast["ratio"]) == ("true", [], 1)
    assert 1 < slow["ratio_low"] <= slow["ratio"] <= slow["ratio_high"]
    assert "'true' is " in shared.cli("results", answer["run"]).stdout
    assert "x faster" in shared.http.get(f"http://localhost/runs/{answer['run']}").text
    assert shared.http.get("/sweeps/time/history").status_code == 404
    assert 'sweep="time"' not in shared.exposition()


def test_time_takes_hyperfines_flags_and_saves_a_sweep_that_runs(shared):
    flags = ["-L", "n", "a,b", "-r", 3, "-w", 2, "-p", "echo {n} >> prepared", "--save", "t.toml"]
    done = shared.cli("time", *flags, "echo {n} >> calls", "--json")
    assert "needs a shell" in done.stderr
    assert [entry["samples"] for entry in json.loads(done.stdout)["commands"]] == [3, 3]
    assert sorted((shared.folder / "calls").read_text().split()) == [*"aaaaabbbbb"]
    assert sorted((shared.folder / "prepared").read_text().split()) == [*"aaaaabbbbb"]
    assert shared.json("run", "t.toml", status=None)["counts"]["succeeded"] == 6


def test_a_saved_time_runs_as_time_does(shared):
    commands = ["true", "sleep 0.02", "sleep 0.06"]
    timed = shared.json("time", "--max-time", "60s", "--save", "order.toml", *commands)
    run = shared.json("run", "order.toml", status=None)
    for answer in (timed, run["answer"]):
        assert [each["verdict"] for each in answer["commands"]] == ["fastest", "slower", "slower"]
        # A race for a winner would have dropped the slowest.
        assert len({each["samples"] for each in answer["commands"]}) == 1
    assert "best" in shared.cli("results", run["id"]).stdout
    with (shared.folder / "order.toml").open("a") as file:
        file.write("\n[matrix]\nn = [1, 2]\n")
    assert "race.until" in shared.cli("run", "order.toml", status=2).stderr


def test_time_takes_one_command_twice_as_a_duet(shared):
    answer = shared.json("time", "--duet", "-r", 2, "true", "true")
    assert (answer["metric"], len(answer["commands"])) == ("cpu_time", 2)


def test_a_failing_command_stops_time_with_its_error(shared):
    late = "test -e once && { echo oh no >&2; exit 3; }; touch once"
    assert "oh no" in shared.cli("time", "-r", 5000, "sleep 0.01", late, status=1).stderr
    assert shared.get("/runs/last")["counts"]["cancelled"] > 5000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["'a"], "quotes"),
        (["-L", "n", "1", "true"], "no command has {n}"),
        (["-p", "a", "-p", "b", "true"], "--prepare"),
        (["-L", "n", "1," * 60, "a {n}"], "at most 50"),
        (["--duet", "true"], "two commands"),
    ],
)
def test_time_refuses(shared, arguments, cause):
    assert cause in shared.cli("time", *arguments, status=2).stderr


@pytest.mark.parametrize(
    "argv",
    [
        ["printf", "%s\\n"],
        ["printf '%s\\n' {} | cat"],
        ["env", "sh", "-ec", 'printf "%s\\n" "{}"'],
        ["bash", "-euo", "pipefail", "-O", "extglob", "-c", "printf '%s\\n' {}"],
        ["""sh -c 'printf "%s\\n" "$1"' sh {} | cat"""],
    ],
)
def test_lines_are_values_and_come_out_in_order(shared, argv):
    lines = [*AWKWARD, *AWKWARD[:1]]
    assert each(shared, lines, "--", *argv).stdout.splitlines() == lines
    assert not (shared.folder / "ran").exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo start;", "put {} where it belongs"),
        ("echo # all", "put {} where it belongs"),
        ('bash -eo pipefail -c "echo {}" | cat', "as code"),
        ("cat <<END\n{}\nEND", "here-document"),
    ],
)
def test_a_script_that_would_run_lose_or_alter_the_line_is_refused(shared, script, cause):
    assert cause in each(shared, ["true"], script, status=2).stderr


def test_each_reads_nuls_and_marks_and_prints_large_output_whole(shared):
    done = each(shared, b"d/a\nb.c\0", "-0", "echo", "{.}|{/}|{//}|{/.}|{#}|${{ x }}")
    assert done.stdout == "d/a\nb|a\nb.c|d|a\nb|1|${{ x }}\n"
    counted = each(shared, [100_000, 2], "seq").stdout.split()
    assert counted == [*map(str, range(1, 100_001)), "1", "2"]
    assert each(shared, [], "false").stdout == ""
    assert each(shared, b"\xef\xbb\xbfa\r\n", "echo").stdout == "a\n"
    assert "add -0" in each(shared, b"a\0b", "echo", status=2).stderr
    assert "line 2 is not UTF-8" in each(shared, b"a\n\xff", "echo", status=2).stderr
    assert "as code" in each(shared, ["a"], "sh", "-c", status=2).stderr


def test_marks_take_a_path_apart_as_gnu_parallel_does(shared):
    printed_by_parallel = {
        ".rc": "|.rc|.|",
        "a/.rc": "a/|.rc|a|",
        "a.b/c": "a.b/c|c|a.b|c",
        "a/b/": "a/b/||a|",
        "/": "/||/|",
        "/a.": "/a|a.|/|a",
    }
    done = each(shared, printed_by_parallel, "echo", "{.}|{/}|{//}|{/.}")
    assert done.stdout.splitlines() == [*printed_by_parallel.values()]


@pytest.mark.parametrize(
    "words", ["{1}", "{2/.}", "{-1}", "{%}", "{=s/a/b/=}", "::: a", "{} | wc", "{} >{.}.gz"]
)
def test_words_that_gnu_parallel_would_act_on_are_refused(shared, words):
    assert not each(shared, ["a"], "echo", *words.split(), status=2).stdout


@pytest.mark.parametrize(
    "word",
    ["| wc -c", "> out", "2>err", "<{}", "{};", "$(basename {})", "$HOME/{}", "$PARALLEL_SEQ"],
)
def test_a_word_that_gnu_parallels_shell_would_act_on_is_refused(shared, word):
    assert not each(shared, ["a"], "echo", word, status=2).stdout


def test_text_that_only_resembles_shell_syntax_is_an_argument(shared):
    assert each(shared, ["a"], "echo", "<{}>", "$1", "|{}|").stdout == "<a> $1 |a|\n"


def test_each_reads_lines_as_an_axis_does(shared):
    for data in (b"a\rb \r\n  \n\t\nc\r", "a\nb \nc".encode("utf-16")):
        done = each(shared, data, "sh", "-c", 'echo "<${1}>"', "sh")
        assert done.stdout == "<a>\n<b >\n<c>\n"


@pytest.mark.parametrize(
    "script",
    [
        "[[ {} -eq 1 ]]",
        "echo $(( (1+(2)) + {} ))",
        "a=(1); echo ${a[{}]}",
        "x=abc; echo ${x:{}}",
        "let x={}",
        "x={}; (( x ))",
        "test -v {} && :",
    ],
)
def test_a_line_never_reaches_arithmetic_as_code(shared, script):
    assert "arithmetic" in each(shared, ["a[$(touch ran)]"], script, status=2).stderr


def test_whole_numbers_may_stand_in_arithmetic(shared):
    assert each(shared, [2, -3], "echo $(( {} * {#} ))").stdout == "2\n-6\n"
    assert each(shared, ["a"], "[[ {} == a && 1 -eq 1 ]] && echo $(( {#} ))").stdout == "1\n"


def test_an_exported_function_runs_and_is_known_to_the_cache(shared, tmp_path):
    def exporting(word):
        inner = f'() {{ echo "{word} $1 {{}}" | tee -a {tmp_path}/calls\n}}'
        outer = '() { inner "$@"\n}'
        return {"env": shared.env | {"BASH_FUNC_inner%%": inner, "BASH_FUNC_cat%%": outer}}

    for argv in (["cat"], ["cat", "{}"], ["cat {} | tail"], ["bash", "-c", "cat {}"]):
        for word in ("old", "new"):
            done = each(shared, ["a b"], "--cache", *argv, **exporting(word))
            assert done.stdout == f"{word} a b {{}}\n"
    (tmp_path / "calls").unlink()
    shared.cli("time", "-r", 1, "-w", 1, "-p", "inner p", "cat c", **exporting("t"))
    assert (tmp_path / "calls").read_text().split()[1::3] == [*"pcpc"]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["-L", "n", "1,2", "-p", ": {n}", "true"], ["true (n = 1)", "true (n = 2)"]),
        (["-p", ": a", "-p", ": b", "true", "true"], ["true (after : a)", "true (after : b)"]),
        (["true", "true"], ["true (1)", "true (2)"]),
        (["-L", "n", r"a\,b,c\\,", ": '{n}'"], [": 'a,b'", ": 'c\\'", ": ''"]),
    ],
)
def test_each_row_of_time_has_a_name_of_its_own(shared, arguments, names):
    assert [row["command"] for row in shared.json("time", "-r", 1, *arguments)["commands"]] == names


def test_the_cache_knows_the_lines_file_the_script_and_the_folder(shared):
    def cached(folder="one"):
        done = each(shared, ["in [1]", "word"], "--cache", "--json", "sh", "job", cwd=here / folder)
        return json.loads(done.stdout)["counts"]["cached"]

    here = shared.folder
    for name in ("one/in [1]", "one/job", "two/in [1]", "two/job"):
        shared.write(name, ":")
    assert [cached(), cached(), cached("two")] == [0, 2, 0]
    shared.write("one/in [1]", "changed")
    assert cached() == 1
    shared.write("one/job", "true")
    assert cached() == 0


def test_the_cache_knows_a_folder_and_a_far_script_and_a_name_made_from_the_line(shared):
    def cached(*lines):
        return each(shared, lines, "--cache", "sh", "../show", "{}/f", cwd=shared.folder / "far")

    shared.write("show", 'test ! -e "$1" || cat "$1"')
    shared.write("far/d/f", "old")
    (shared.folder / "far/empty").mkdir()
    done = cached("d", "empty")
    assert done.stdout == "old" and "warning" not in done.stderr
    shared.write("far/d/f", "new")
    assert cached("d").stdout == "new"
    shared.write("show", "echo edited")
    assert cached("d").stdout == "edited\n"
    for text in ("old", "new"):
        shared.write("stem.txt", text)
        assert each(shared, ["stem"], "--cache", "cat", "{}.txt").stdout == text


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("gzip -c {} > {.}.gz", "a.gz"),
        ("cp {} {.}.bak", "a.bak"),
        ("gzip -kf {}", "a.log.gz"),
        ("cp {} out/", "out/a.log"),
    ],
)
def test_a_line_whose_output_is_gone_runs_again(shared, tmp_path, command, made):
    def cached():
        done = each(shared, ["a.log", "b.log"], "--cache", "--json", command, cwd=tmp_path)
        return json.loads(done.stdout)["counts"]["cached"]

    (tmp_path / "out").mkdir()
    for name in ("a.log", "b.log"):
        (tmp_path / name).write_text(name)
    assert [cached(), cached()] == [0, 2]
    (tmp_path / made).unlink()
    assert cached() == 1 and (tmp_path / made).exists()


def test_the_cache_knows_the_variables_that_the_command_names(shared):
    def printed(**env):
        command = "echo $LEVEL $SWEEPD_RUN {}"
        return each(shared, ["x"], "--cache", command, env=shared.env | env).stdout

    first = printed(LEVEL="1")
    assert printed(LEVEL="1", OTHER="2") == first
    assert printed(LEVEL="9").startswith("9 ")


def test_each_keeps_what_items_write_to_sweepd_out(shared, tmp_path):
    done = each(shared, ["a"], 'mkdir "$SWEEPD_OUT/d"; echo {} | tee "$SWEEPD_OUT"/{.f,d/g}')
    assert "sweepd outputs" in done.stderr
    shared.cli("outputs", "last", tmp_path)
    assert [(tmp_path / "0" / name).read_text() for name in (".f", "d/g")] == ["a\n"] * 2


def test_time_prepares_every_run_and_every_warm_up(shared, tmp_path):
    shared.write("note", 'echo "$1" >> trace')
    note = f"sh {shared.folder}/note"
    shared.cli("time", "-r", 2, "-w", 1, "-p", f"{note} p", f"{note} c", cwd=tmp_path)
    assert (tmp_path / "trace").read_text().split() == [*"pcpcpc"]


def test_the_callers_environment_outlives_a_crash_but_not_the_run(daemon):
    secret = "s3cret-of-the-caller"
    script = "until [ -e go ]; do sleep 0.05; done; test {} != 3 -o -e fixed; echo ${#KEY}"

    def holders():
        return [path.name for path in files_holding(daemon.state, secret)]

    env = daemon.env | {"KEY": secret}
    run = each(daemon, [1, 2, 3], "--detach", "-j1", "sh", "-ec", script, env=env).stdout.strip()
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"])
    assert holders() == ["caller-env.json"]
    daemon.restart()
    daemon.write("go", "")
    assert daemon.cli("wait", run, status=1).stdout == "20\n20\n"
    daemon.write("fixed", "")
    assert daemon.cli("retry", run, env=env | {"KEY": "new"}).stdout == "20\n20\n3\n"
    daemon.cli("stop")
    assert holders() == []


def test_a_batch_job_names_its_failures_and_outputs_and_prints_no_table(shared):
    sweep = """
    script = '''
    case $n in 7|250) echo "bad header in $n"; exit 1;; 299) echo full; exit 2;; esac
    touch "$SWEEPD_OUT/made"
    '''
    outputs = ["made"]
    matrix.n = [1, 7, 8, 250, 299]
    """
    done = shared.cli("run", shared.write("convert.toml", sweep), status=1)
    assert done.stdout == ""
    expected = [
        "2 failed: exit code 1",
        "  item 1  n=7  | bad header in 7",
        "  item 3  n=250  | bad header in 250",
        "1 failed: exit code 2",
        "  item 4  n=299  | full",
    ]
    assert "\n".join(expected) in done.stderr
    assert "`sweepd outputs " in done.stderr.splitlines()[-1]


def test_words_give_an_argument_each(shared):
    sweep = """
    command = ["printf", "<%s>", "${{ flags.words }}", "end"]
    matrix.flags = ["-a 'b c' $d", "", "'open"]
    """
    run = shared.run(sweep, "words")["id"]
    assert [shared.item_log(run, n) for n in (0, 1)] == [b"<-a><b c><$d><end>", b"<end>"]
    assert "cannot split" in shared.items(run)[2]["reason"]
    inside = shared.write("inside.toml", sweep.replace('"${{', '"x${{'))
    assert "whole entry" in shared.cli("run", inside, status=2).stderr


def test_both_run_on_another_host_with_the_named_files_and_without_the_environment(tmp_path):
    with SshHost(tmp_path / "far", "far") as host:
        config = executor_toml("lab", "ssh", **config_for(tmp_path, host))
        with Daemon(tmp_path / "near", config, {"KEY": "secret"}) as daemon:
            daemon.write("d/a b", "content\n")
            script = 'test -f {} && cat {}; echo "$(hostname) ${KEY-none}"'
            done = each(daemon, ["./d/a b", "word"], "--executor", "lab", script)
            assert done.stdout == "content\nfar none\nfar none\n"
            answer = daemon.json("time", "--executor", "lab", "-r", 2, "cat 'd/a b'", "true")
            assert [entry["samples"] for entry in answer["commands"]] == [2, 2]


def test_a_reader_that_leaves_cancels_the_run(shared):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with shared.spawn("each", "sleep {}; echo", **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"0\n600\n")
    assert shared.wait(shared.get("/runs/last")["id"])["phase"] == "cancelled"
