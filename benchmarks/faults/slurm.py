"""Faults of a batch job on the private Slurm, among them the death of each kind of daemon."""

import os
import random
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from faults.run import OFTEN, RANKS, ROOT, Run

# The short KillWait and MessageTimeout only shorten the time for which Slurm waits for the dead.
CLUSTER = [
    str(ROOT / "scripts/cluster"),
    *["--gpus", "2,1", "--conf", "KillWait=2", "--conf", "MessageTimeout=5", "--"],
]
SECONDS_TO_END = 60


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1])


def slurm(*command: str) -> str | None:
    """Runs one of Slurm's commands. Returns its output, or None if it failed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else None


class SlurmRun(Run):
    def __init__(self, folder: Path, generator: random.Random) -> None:
        super().__init__(folder, generator)
        self.launcher = [f"-G{RANKS}"]
        self.environment = dict(os.environ)
        self.cluster = Path(os.environ["SLURM_CONF"]).parent
        self.status = folder / "status"
        self.job = ""
        self.requeued = False
        self.frozen: list[int] = []
        self.deck: list[tuple[str, Callable[[int], None]]] = []

    def next_fault(self) -> tuple[str, Callable[[int], None]]:
        """Deals the faults in shuffled rounds, each of which begins with those of the daemons."""
        if not self.deck:
            daemons: list[tuple[str, Callable[[int], None]]] = [
                ("KILL slurmstepd", lambda rank: os.kill(parent_of(rank), signal.SIGKILL)),
                ("KILL slurmd", lambda rank: self.kill_daemon(self.node_of(rank), rank)),
                ("KILL slurmctld", lambda rank: self.kill_daemon("slurmctld", rank)),
            ]
            others: list[tuple[str, Callable[[int], None]]] = [
                ("STOP slurmstepd", self.freeze_stepd),
                ("requeue", lambda _: self.requeue()),
                ("scancel", lambda _: self.tell("scancel", self.job)),
                ("KILL a rank", lambda rank: os.kill(rank, signal.SIGKILL)),
                ("STOP a rank", lambda rank: os.kill(rank, signal.SIGSTOP)),
                ("TERM yrun", lambda _: os.kill(self.pids("yrun")[0], signal.SIGTERM)),
                ("KILL yrun", lambda _: os.kill(self.pids("yrun")[0], signal.SIGKILL)),
            ]
            for faults in (daemons, others):
                self.deck += self.generator.sample(faults, len(faults))
        return self.deck.pop(0)

    def tell(self, *command: str) -> None:
        self.require(slurm(*command) is not None, f"{shlex.join(command)} failed")

    @staticmethod
    def node_of(rank: int) -> str:
        variables = Path(f"/proc/{rank}/environ").read_text().split("\0")
        return next(entry for entry in variables if entry.startswith("SLURMD_NODENAME="))[16:]

    def kill_daemon(self, name: str, rank: int) -> None:
        """Training must go on without the daemon, which comes back as the run is stopped."""
        pid_file = "slurmctld.pid" if name == "slurmctld" else f"{name}/slurmd.pid"
        if name == "slurmctld":
            self.wait_for_saved_state()
        os.kill(int((self.cluster / pid_file).read_text()), signal.SIGKILL)
        for _ in range(2):
            self.wait_for_a_training_step()
        os.kill(rank, signal.SIGTERM)
        (self.cluster / f"start-{name}").touch()

    def wait_for_saved_state(self) -> None:
        """A slurmctld that has not saved a job's start launches it again, and drains the node."""
        now = time.time()
        self.tell("scontrol", "update", "job", self.job, "Comment=saved")

        def is_saved() -> bool:
            with suppress(FileNotFoundError):
                return (self.cluster / "state/job_state").stat().st_mtime > now - 0.01
            return False

        self.wait_until(is_saved, SECONDS_TO_END, "slurmctld did not save its state")

    def freeze_stepd(self, rank: int) -> None:
        self.frozen.append(parent_of(rank))
        os.kill(self.frozen[-1], signal.SIGSTOP)
        os.kill(rank, signal.SIGTERM)

    def requeue(self) -> None:
        self.tell("scontrol", "requeue", self.job)
        self.requeued = True

    def submit(self) -> None:
        # The trap lets the script outlive Slurm's TERM, and record the status.
        command = shlex.join(self.command(self.out, *OFTEN))
        script = self.folder / "job"
        script.write_text(
            f"#!/bin/bash\ntrap : TERM\n{command}\necho $? >{shlex.quote(str(self.status))}\n"
        )
        options = ["-N2", f"-G{RANKS}", "--exclusive", "-o/dev/null", f"-e{self.errors}"]
        self.errors.write_text("")
        self.job = slurm("sbatch", "--parsable", *options, str(script)) or ""
        self.require(self.job, "sbatch failed")

    def thaw(self) -> None:
        while self.frozen:
            with suppress(ProcessLookupError):
                os.kill(self.frozen.pop(), signal.SIGCONT)

    def wait_for_an_empty_queue(self) -> None:
        def is_empty() -> bool:
            time.sleep(0.1)
            return slurm("squeue", "-h") == ""

        self.wait_until(is_empty, SECONDS_TO_END, "the job did not leave the queue")

    def inject_fault(self) -> tuple[str, float]:
        name, inject = self.next_fault()
        victim = self.generator.randrange(RANKS)
        self.status.unlink(missing_ok=True)
        # A requeued job comes back by itself, as the next start.
        if not self.requeued:
            self.submit()
        self.requeued = False
        inject(self.wait_for_a_moment()[victim])
        hit = time.monotonic()
        self.wait_until(lambda: not self.processes(), SECONDS_TO_END, f"{name} did not end the run")
        took = time.monotonic() - hit
        self.thaw()
        if not self.requeued:
            self.wait_for_an_empty_queue()
        # Slurm may kill the script before it has recorded the status.
        recorded = self.status.read_text() if self.status.exists() else ""
        self.check_ending(name, int(recorded) if recorded else None)
        return f"Slurm: {name}", took

    def kill_all(self) -> None:
        self.thaw()
        super().kill_all()

    def compare_with_unbroken_run(self) -> int:
        if self.requeued:
            self.tell("scancel", self.job)
            self.wait_for_an_empty_queue()
        return super().compare_with_unbroken_run()
