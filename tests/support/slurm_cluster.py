"""A real Slurm cluster of two nodes on loopback, with no accounting database. It needs root."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import wait_for
from tests.support.needs import need_program, unavailable
from tests.support.servers import free_port

_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=256
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize={max_array_size}
MinJobAge={min_job_age}
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=2048
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} Gres=gpu:1
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=60
PartitionName=closed Nodes=n1,n2 State=DOWN
"""
# The daemons listen on their host name's address. They all end with the namespace's first process.
_BOOT = """
hostname localhost
munged --foreground --force --key-file munge.key --socket "$PWD/munge.sock" \
    --pid-file munge.pid --seed-file munge.seed &
until [ -S munge.sock ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
wait
"""


class SlurmCluster:
    def __init__(self, max_array_size=1001, min_job_age=300):
        for program in "sbatch", "slurmctld", "slurmd", "munged":
            need_program(program)
        if os.geteuid():
            unavailable("a test cluster needs root")
        self._limits = {"max_array_size": max_array_size, "min_job_age": min_job_age}

    def __enter__(self):
        # Its sockets need a short path.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.conf = folder / "slurm.conf"
        self.env = os.environ | {"SLURM_CONF": str(self.conf)}
        ports = [free_port() for _ in range(3)]
        self.conf.write_text(_CONF.format(folder=folder, ports=ports, **self._limits))
        (folder / "gres.conf").write_text("NodeName=n1 Name=gpu File=/dev/null\n")
        for name in "state", "n1", "n2":
            (folder / name).mkdir()
        self.run("mungekey", "--create", "--keyfile", folder / "munge.key")
        isolate = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [*isolate, "sh", "-ec", _BOOT], cwd=folder, env=self.env, stdout=log, stderr=log
            )
        try:
            wait_for(self._is_ready, "Slurm's nodes")
        except BaseException:
            self.__exit__()
            raise
        return self

    def _is_ready(self):
        log = (self.folder / "log").read_text()
        assert self._process.poll() is None and "fatal" not in log, log
        if "Running as primary" not in log:
            return False
        return self.run("sinfo", "-hp", "main", "-t", "idle", "-o", "%D") == "2"

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command, check=True):
        done = subprocess.run(command, env=self.env, text=True, stdout=subprocess.PIPE, check=check)
        return done.stdout.strip()

    def jobs(self, fields="%i", states="all"):
        return self.run("squeue", "-hr", f"--states={states}", "-o", fields).splitlines()

    def config(self, work_dir, **keys):
        """The keys of an executor."""
        return {"work_dir": str(work_dir), "slurm_conf": str(self.conf), **keys}

    def leftovers(self, work_dir):
        """Copies of inputs, and kept builds, are meant to stay."""
        kept = ("inputs-", "builds-")
        files = [path for path in work_dir.glob("*") if not path.name.startswith(kept)]
        files += work_dir.glob("builds-*/runs/*")
        return files + self.jobs("%i %j %T", "PD,R,S,CG")
