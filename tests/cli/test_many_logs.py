"""`logs` fetches small logs a page at a time, and prints what it would get one by one."""

from tests.support.daemon import Daemon

SWEEP = """
script = 'test $n = 2 || seq $((n == 3 ? 5000 : n)); test $n != 4'
matrix.n.range = [1, 5]
"""


def test_small_large_empty_and_damaged_logs(tmp_path):
    with Daemon(tmp_path / "daemon").start() as daemon:
        run = daemon.run(SWEEP)["id"]
        alone = [daemon.cli("logs", run, index).stdout for index in range(5)]
        assert [text.count("\n") for text in alone] == [1, 0, 5000, 4, 5]
        assert daemon.cli("logs", run).stdout == "".join(alone)
        assert daemon.cli("logs", run, "--phase", "failed").stdout == alone[3]

        daemon.query("UPDATE files SET data = ? WHERE idx = 0", b"9\n")
        assert daemon.cli("logs", run, status=None).returncode
