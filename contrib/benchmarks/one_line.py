"""`sweepd time` and `sweepd each`, beside hyperfine and GNU parallel in the same run."""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sweepd
import sweepd_plugins
from contrib.benchmarks.noisy import bench


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def spread(values, unit=""):
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def overhead(ours, program, commands, arguments):
    """1,000 runs each of two 1 ms commands. Target: 1.15x hyperfine's time, medians within 5%"""
    texts = [commands[0].text(commands[0].units // share) for share in (200, 190)]
    times, medians = [], []
    for _ in range(arguments.rounds):
        own, answer = timed(ours.json, "time", "--runs", 1000, *texts)
        theirs, results = timed(bench.hyperfine, "--runs", "1000", *texts, env=ours.env)
        times.append(own / theirs)
        both = zip(answer["commands"], results, strict=True)
        medians += [one["median"] / other["median"] for one, other in both]
    yield f"time {spread(times, 'x')} hyperfine's, which was {theirs:.1f} s"
    median = 1000 * results[0]["median"]
    yield f"medians {spread(medians, 'x')} hyperfine's, which was {median:.2f} ms"


def order(ours, program, commands, arguments):
    """Two 100 ms commands 10% apart, with defaults. Target: the right order, and sooner"""
    right, sooner, own, theirs = 0, 0, [], []
    for number in range(arguments.rounds):
        command = commands[number % len(commands)]
        texts = [command.text(command.slower(0.1)), command.text(command.units)]
        seconds, answer = timed(ours.json, "time", *texts)
        own.append(seconds)
        theirs.append(timed(bench.hyperfine, *texts, env=ours.env)[0])
        right += answer["fastest"] == texts[1] and not answer["tied"]
        sooner += own[-1] < theirs[-1]
    yield f"right {right} of {len(own)}, sooner {sooner} of {len(own)}"
    yield f"{spread(own, ' s')}; hyperfine {spread(theirs, ' s')}"


def like(ours, program, commands, arguments):
    """Two like 10 ms commands beside busy neighbours. Target: different at most 5% of the time"""
    own = theirs = by_t_test = 0
    with bench.neighbours(program, 2):
        for _ in range(arguments.trials):
            text = commands[0].text(commands[0].units // 10)
            answer = ours.json("time", "--max-time", arguments.seconds, text, text)
            own += not answer["tied"]
            runs = max(2, answer["commands"][0]["samples"])
            results = bench.hyperfine("--runs", str(runs), text, text, env=ours.env)
            theirs += bench.hyperfine_verdict(*results) != "same"
            error = sum(each["stddev"] ** 2 / runs for each in results) ** 0.5
            by_t_test += abs(results[0]["mean"] - results[1]["mean"]) > 1.96 * error
    count = arguments.trials
    yield f"different {own} of {count}, with --max-time {arguments.seconds:g}"
    yield f"hyperfine with as many runs: {theirs} of {count} by its ±, {by_t_test} by a t-test"


def each(ours, program, commands, arguments):
    """`echo` for 2,000 lines, output in order. Target: 3x GNU parallel's rate"""
    lines, rates = "".join(f"{number}\n" for number in range(2000)), []
    options = {"input": lines, "env": ours.env, "capture_output": True, "text": True}
    for _ in range(arguments.rounds):
        own, done = timed(ours.call, "each", "/bin/echo", input=lines)
        theirs, other = timed(subprocess.run, ["parallel", "-k", "/bin/echo"], **options)
        assert done.stdout == other.stdout == lines
        rates.append(theirs / own)
    yield f"{spread(rates, 'x')} its rate; last, {own:.1f} s against {theirs:.1f} s"


ROWS = {row.__name__: row for row in (overhead, order, like, each)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=20, help="for the row `like`")
    parser.add_argument("--seconds", type=float, default=0.7, help="for each of those trials")
    arguments = parser.parse_args()
    bench.need("gcc", "hyperfine", "parallel")
    for package in (sweepd, sweepd_plugins):
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        program, commands = bench.build(Path(scratch))
        with bench.Sweepd(sys.executable, Path(scratch, "home")) as ours:
            for name in arguments.rows:
                print(f"{name}: {ROWS[name].__doc__}")
                ours.call("time", "--runs", 6, "true", "true")  # the daemon is up, and has imported
                for line in ROWS[name](ours, program, commands, arguments):
                    print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
