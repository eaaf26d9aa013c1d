"""Runs in a toy project's checkout, and answers its adapter a line at a time."""

import json
import os
import runpy
import sys
import time
import traceback
import zlib


def benchmarks(folder):
    found = runpy.run_path(os.path.join(folder, "toy_bench.py"))
    return {name[6:]: value for name, value in found.items() if name.startswith("bench_")}


def digest(function):
    return str(zlib.crc32(function.__code__.co_code + repr(function.__code__.co_names).encode()))


def run(function, iterations):
    if hasattr(function, "seconds"):
        seconds = function.seconds and function.seconds * iterations
        return seconds, None, function() or {}
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(iterations):
        figures = function()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return wall, cpu, figures if isinstance(figures, dict) else {}


def replies():
    own = benchmarks(".")
    heads = own if os.path.samefile(".", sys.argv[1]) else benchmarks(sys.argv[1])
    for command, *arguments in map(json.loads, sys.stdin):
        try:
            if command == "list":
                yield "ok", [(name, digest(function)) for name, function in own.items()]
            elif command == "open" and arguments[0] not in own:
                yield "absent", "this build has no such benchmark"
            elif command == "open":
                function = own[arguments[0]]
                if digest(function) != digest(heads.get(arguments[0], function)):
                    yield "edited", "its code differs from the head's"
                else:
                    getattr(function, "setup", lambda: None)()
                    yield "ok", None
            else:
                yield "ok", run(function, *arguments)
        except NotImplementedError as error:
            yield "skipped", str(error)
        except Exception as error:
            traceback.print_exc()
            yield "failed", repr(error)


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    for reply in replies():
        print(json.dumps(reply), file=channel, flush=True)
