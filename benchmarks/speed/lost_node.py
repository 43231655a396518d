"""This suite takes a node from a job on the private Slurm, and times the return to training."""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from .parts import cluster
from .processes import parent_of, processes_of, with_descendants
from .results import Comparison, in_turn
from .runs import BUILD, Bench, Failed
from .watch import job_step

TRAINER = [
    str(BUILD / "bin/trainer"),
    *["--model=mlp", "--data=synthetic:1x28x28:10:65536", "--precision=fp32", "--epochs=1000"],
    "--checkpoint-every=1s",
]
LIMIT = 30


def wait_until(condition: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + 4 * LIMIT
    while not condition():
        if time.monotonic() > deadline:
            raise Failed(failure)
        time.sleep(0.05)


def processes_on(node: str, job: Mapping[str, str]) -> list[int]:
    """Returns a node's slurmd, its slurmstepd, and what that has started."""
    name = f"SLURMD_NODENAME={node}\0".encode()
    (rank,) = (p for p in processes_of(job, "trainer") if name in (p / "environ").read_bytes())
    slurmd = (Path(job["SLURM_CONF"]).with_name(node) / "slurmd.pid").read_text()
    return [int(slurmd), *(int(each.name) for each in with_descendants(parent_of(rank)))]


def trains_without(node: str, out: Path) -> bool:
    summary = json.loads((out / "summary.json").read_text())
    if any(rank["host"] == node for rank in summary["ranks"]):
        return False
    return bool((out / "metrics.jsonl").read_bytes().count(b"\n") > summary["resumed_from_step"])


def seconds_lost(fault: signal.Signals) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, cluster(nodes=3) as job:
        out = Path(folder)
        with job_step(["--gres=gpu:1", "--yoke-min-nodes=2", *TRAINER, f"--out={out}"], job):
            wait_until(lambda: list(out.glob("checkpoints/step-*")), "the run has not begun")
            pids = processes_on("n2", job)
            began = time.monotonic()
            try:
                # They are stopped first, so that none of them sees another die.
                for number in (signal.SIGSTOP, fault):
                    for pid in pids:
                        os.kill(pid, number)
                wait_until(partial(trains_without, "n2", out), "the run has not gone on")
                return [time.monotonic() - began]
            finally:
                for pid in pids if fault != signal.SIGKILL else []:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def lost_node(bench: Bench) -> Iterator[Comparison]:
    """the time until training goes on without one of three nodes of a private Slurm"""
    # A node that has lost its power closes no connection, and so looks like a frozen one.
    for title, fault in (("is killed", signal.SIGKILL), ("falls silent", signal.SIGSTOP)):
        (samples,) = in_turn(bench.rounds, {"yoke": partial(seconds_lost, fault)})
        yield Comparison(
            f"from when a node {title} to the next training step",
            "s",
            samples | {"the most allowed": [LIMIT]},
            {"the most allowed": 1},
            more_is_better=False,
        )
