"""A Slurm of one node, on loopback, with its own key and all of its state in one folder."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import wait_until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=main Nodes=node Default=YES
"""


class Cluster:
    def __init__(self, configuration):
        self.environment = {"SLURM_CONF": str(configuration)}

    def ask(self, *command):
        return subprocess.run(
            command, env=os.environ | self.environment, capture_output=True, text=True
        ).stdout

    def states(self):
        return self.ask("squeue", "--noheader", "--format=%T").split()


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def one_node_slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (key := folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        settings = {
            "host": socket.gethostname().partition(".")[0],
            "ports": free_ports(2),
            "user": getpass.getuser(),
        }
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **settings))
        cluster = Cluster(folder / "slurm.conf")

        def start(program, *arguments):
            environment = os.environ | cluster.environment | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
            daemon = stack.enter_context(subprocess.Popen([program, *arguments], env=environment))
            stack.callback(daemon.terminate)

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        wait_until(lambda: cluster.ask("sinfo", "--noheader", "--format=%T").strip() == "idle")
        try:
            yield cluster
        finally:
            cluster.ask("scancel", "--partition=main")
            wait_until(lambda: not cluster.states())
