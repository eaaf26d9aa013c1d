"""A real sshd on loopback, with its own processes, boot id, /tmp and home. It needs root."""

import contextlib
import glob
import os
import signal
import subprocess
from pathlib import Path

from tests.support.daemon import is_alive, wait_for
from tests.support.needs import need_program, unavailable
from tests.support.servers import free_port

# The shell is the namespace's first process, so it adopts the jobs of sessions that have ended.
# It starts sshd for each line that it is sent.
_BOOT = """
hostname "$2"
mount -t tmpfs none /run && mkdir /run/sshd /run/host && mount --bind "$1" /run/host
cat /proc/sys/kernel/random/uuid >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount --bind /run/host/tmp /tmp && mount --bind /run/host/home /root
while read -r line; do
    /usr/sbin/sshd -D -E /run/host/sshd.log -f /run/host/sshd_config </dev/null || :
done
"""


def _descendants(pid):
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):  # `Path.glob` raises if it ends
        try:
            children = Path(listing).read_text().split()
        except OSError:
            continue
        for child in children:
            yield int(child)
            yield from _descendants(child)


def _command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    except OSError:
        return ""


class SshHost:
    def __init__(self, folder, name):
        need_program("ssh")
        if os.geteuid() or not Path("/usr/sbin/sshd").exists():
            unavailable("a test host needs root and openssh-server")
        self.folder, self.name, self.port = folder, name, free_port()
        self.home, self.tmp = folder / "home", folder / "tmp"
        self.work = self.home / ".cache/sweepd-jobs"
        self.known_hosts, self.ssh_config = folder / "known_hosts", folder / "ssh_config"
        self._process = None
        self.home.mkdir(parents=True)
        self.tmp.mkdir()
        for key in "host_key", "user_key":
            subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
        host_key = (folder / "host_key.pub").read_text()
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {host_key}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey /run/host/host_key\nPidFile none\n"
            "StrictModes no\nAuthorizedKeysFile /run/host/user_key.pub\n"
            "PasswordAuthentication no\nUsePAM no\n"
        )
        self.ssh_config.write_text(
            f"Host {name}\nHostName 127.0.0.1\nPort {self.port}\nUser root\nIdentitiesOnly yes\n"
            f"IdentityAgent none\nIdentityFile {folder}/user_key\n"
            f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile /dev/null\n"
            # The default exchange takes a tenth of a second for each connection.
            "KexAlgorithms curve25519-sha256\n"
        )

    def boot(self):
        isolate = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "boot.log").open("ab") as log:
            self._process = subprocess.Popen(
                [*isolate, "sh", "-ec", _BOOT, "sh", self.folder, self.name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
            )
        return self.connect()

    def connect(self):
        log = self.folder / "sshd.log"
        log.write_text("")
        self._process.stdin.write(b"\n")
        wait_for(lambda: "listening" in log.read_text() or self._process.poll(), "sshd")
        assert self._process.poll() is None, (self.folder / "boot.log").read_text()
        return self

    def cut_off(self):
        """Its connections break and no new one is taken, but what it runs goes on."""
        while servers := [pid for pid, line in self._processes() if line.startswith("sshd")]:
            for pid in servers:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def power_off(self):
        if self._process:
            inside = list(_descendants(self._process.pid))
            self._process.kill()
            self._process.wait()
            self._process.stdin.close()
            self._process = None
            wait_for(lambda: not any(map(is_alive, inside)), "the host to go down")

    def _processes(self):
        return [(pid, _command_line(pid)) for pid in _descendants(self._process.pid)]

    def leftovers(self):
        """Files and processes of jobs. Copies of inputs, and kept builds, are meant to stay."""
        files = [*self.work.glob("*-*"), *self.work.glob("runs/*-*"), *self.tmp.glob("sweepd-*")]
        own = ("sh -ec", "sshd", "sh -s")
        return files + [x for _, x in self._processes() if x and not x.startswith(own)]

    def __enter__(self):
        return self.boot()

    def __exit__(self, *_):
        self.power_off()


def config_for(folder, *hosts):
    """The keys of an executor that has these hosts."""
    path = folder / "ssh_config"
    path.write_text("".join(host.ssh_config.read_text() for host in hosts))
    return {"hosts": [host.name for host in hosts], "ssh_config": str(path)}
