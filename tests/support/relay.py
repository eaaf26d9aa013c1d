"""Files that are handed on, between stages and between rungs, on one executor after another."""

import json

FIRST = r"""
[stages.first]
script = '''
cd "$SWEEPD_OUT"; mkdir -p "files/sub folder"
printf '#!/bin/sh\necho ran\n' > files/tool; chmod +x files/tool
seq "$n" 300000 > files/large
: > files/empty
printf '%s\0\377' "$n" > "files/sub folder/-it's \$é *.bin"
'''
matrix.n = [1, 2]
outputs = ["files"]
"""
HOP = """
[stages.{name}]
executor = "{executor}"
needs = ["{before}"]
script = '''
test "$("$SWEEPD_IN/{before}/files/tool")" = ran
test ! -x "$SWEEPD_IN/{before}/files/large"
cp -R "$SWEEPD_IN/{before}/files" "$SWEEPD_OUT/"
echo {executor} > "$SWEEPD_OUT/files/{name}"
'''
matrix.n = [1, 2]
outputs = ["files"]
"""
LAST = """
[stages.last]
executor = "{executor}"
needs = ["{before}"]
script = 'cp -R "$SWEEPD_IN/{before}" "$SWEEPD_OUT/all"'
outputs = ["all"]
"""
RUNGS = """
script = '''
echo "cost=$x"
{ cat "$SWEEPD_IN/main/steps" || true; echo "$x at $size"; } > "$SWEEPD_OUT/steps"
'''
outputs = ["steps"]
parallelism = 2
metrics.cost = { regex = 'cost=(.+)', better = "lower" }
tune = { space.x = [1], rungs.size = [1, 2], leader_runs = 1 }
"""


def check_rungs(daemon, executors, image):
    """A promoted trial finds what its first rung left, and a leader finds nothing."""
    text = f"image = {json.dumps(image)}\n{RUNGS}"
    for run in [daemon.submit(text, f"rungs-{each}", executor=each) for each in executors]:
        record = daemon.wait(run)
        assert record["phase"] == "succeeded", record["reason"]
        found = [daemon.get(f"/runs/{run}/items/{index}/outputs/steps") for index in range(3)]
        assert found == [b"1 at 1\n", b"1 at 1\n1 at 2\n", b"1 at 2\n"]


def check_relay(daemon, executors, image):
    """Each executor has a stage of two items, and the last one also merges them."""
    text, before = f"image = {json.dumps(image)}\n{FIRST}", "first"
    for executor in executors:
        text += HOP.format(name=f"on-{executor}", executor=executor, before=before)
        before = f"on-{executor}"
    record = daemon.run(text + LAST.format(executor=executors[-1], before=before), "relay")
    assert record["phase"] == "succeeded", record["reason"]
    assert [stage["executor"] for stage in record["stages"]] == ["local", *executors, executors[-1]]

    outputs = daemon.folder.parent / "relayed"
    daemon.cli("outputs", record["id"], outputs, "--stage", "last")
    for index, n in enumerate([1, 2]):
        folder = outputs / f"0/all/{index}/files"
        files = (path for path in folder.rglob("*") if path.is_file())
        assert {str(path.relative_to(folder)): path.read_bytes() for path in files} == {
            "tool": b"#!/bin/sh\necho ran\n",
            "large": b"".join(b"%d\n" % line for line in range(n, 300_001)),
            "empty": b"",
            "sub folder/-it's $é *.bin": b"%d\0\xff" % n,
            **{f"on-{executor}": f"{executor}\n".encode() for executor in executors},
        }
