"""These tests take a node from under a running job, with its daemons and its ranks."""

import os
import signal
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from harness import Cluster, metrics, summary, trainer_pids, wait_until
from watching import children_of, frozen, parent_of

TRAINER = (
    "trainer --model mlp --data synthetic:1x8x8:4:65536 --precision fp32 --epochs 1000 "
    "--checkpoint-every 1s --out run"
)


@pytest.fixture
def cluster():
    with closing(Cluster("--nodes 3 --gpus 1")) as started:
        yield started
        for pid in trainer_pids().values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        started.run("scancel --me")


def submit(cluster, options, command):
    Path("job.sh").write_text(f"#!/bin/bash\n{command}\necho $? >status\n")
    job = cluster.run(f"sbatch --parsable --no-kill -o job.out -e job.err {options} job.sh").out
    wait_until(lambda: list(Path("run/checkpoints").glob("step-*")))
    return job.strip()


def processes_of(cluster, node):
    """Returns a node's slurmd, its slurmstepd, and the rank and the sentinel below that."""
    wanted = f"SLURMD_NODENAME={node}\0".encode()
    (rank,) = (
        p for p in trainer_pids().values() if wanted in Path(f"/proc/{p}/environ").read_bytes()
    )
    slurmd = Path(cluster.environment["SLURM_CONF"]).with_name(node) / "slurmd.pid"
    return [int(slurmd.read_text()), parent_of(rank), *children_of(parent_of(rank))]


def reboot(cluster, node):
    """What Slurm's PMIx has left would keep a job step of the same number from starting."""
    folder = Path(cluster.environment["SLURM_CONF"]).parent
    cluster.run(f"rm -rf {folder}/{node}/spool/*pmix* {folder}/{node}/tmp/*pmix*")
    (folder / f"start-{node}").touch()


@contextmanager
def without(cluster, node, silently):
    """A node that has lost its power closes no connection, and so looks like a frozen one."""
    pids = processes_of(cluster, node)

    def kill():
        for pid in pids:
            os.kill(pid, signal.SIGKILL)

    with frozen(*pids):
        if not silently:
            kill()
        try:
            yield
        finally:
            if silently:
                kill()
            reboot(cluster, node)


def hosts():
    return [rank["host"] for rank in summary()["ranks"]]


def seconds_until_training_on(nodes):
    begun = time.monotonic()
    wait_until(lambda: hosts() == nodes or Path("status").exists(), 60)
    assert hosts() == nodes, Path("job.err").read_text()
    wait_until(lambda: len(metrics()) > summary()["resumed_from_step"], 30)
    seconds = time.monotonic() - begun
    print(f"training goes on after {seconds:.1f} s, on {nodes}")
    return seconds


def test_the_run_goes_on_with_fewer_nodes_and_a_requeue_grows_it_again(cluster):
    job = submit(cluster, "-N3 -G3 --requeue", f"yrun --yoke-min-nodes=2 {TRAINER}")
    with without(cluster, "n2", silently=False):
        assert seconds_until_training_on(["n1", "n3"]) < 30
    assert summary()["global_batch"] == 192 and summary()["resumed_from_step"] > 0
    errors = Path("job.err").read_text()
    assert "node n2 is lost; the job step starts again without it, on 2 nodes" in errors

    cluster.run(f"scontrol requeue {job}")
    wait_until(lambda: cluster.run(f"squeue -h -o%T -j {job}").out == "PENDING\n")
    Path("status").unlink(missing_ok=True)
    cluster.run(f"scontrol update job {job} StartTime=now")
    seconds_until_training_on(["n1", "n2", "n3"])
    steps = [line["step"] for line in metrics()]
    assert steps == list(range(1, len(steps) + 1))


def test_a_spare_replaces_a_silent_node_until_too_few_are_left(cluster):
    submit(cluster, "-N3 --gres=gpu:1", f"yrun -N2 --yoke-min-nodes=2 {TRAINER}")
    assert hosts() == ["n1", "n2"]
    with without(cluster, "n2", silently=True):
        assert seconds_until_training_on(["n1", "n3"]) < 30
        time.sleep(1)  # A rank is named only once its heartbeats have been heard.
        with without(cluster, "n3", silently=False):
            assert (
                wait_until(lambda: Path("status").exists() and Path("status").read_text()) == "1\n"
            )
    errors = Path("job.err").read_text()
    assert "node n3 is lost, which leaves 1 node for --yoke-min-nodes=2" in errors


def test_what_cannot_work_is_refused_at_once(slurm):
    cluster = slurm()
    cluster.run("yrun -N2 --yoke-min-nodes=1 true", 2).says("sbatch --no-kill")
    for options, phrase in (
        ("--yoke-min-nodes=3", "has only 2 nodes"),
        ("--yoke-min-nodes=1 -n3 -O", "not 3 on 2 nodes"),
        ("--yoke-min-nodes=1 -o log", "give --output to sbatch"),
    ):
        cluster.batch("-N2 --gres=gpu:2", f"yrun {options} true", 2).says(phrase)
