"""These tests kill and freeze the private Slurm's daemons under a running job."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import TINY, is_alive, metrics, summary, wait_until
from watching import frozen, parent_of

# srun waits for KillWait and two seconds more before it gives up on a job step.
IMPATIENT = "--gpus 1 --conf KillWait=1"


def folder_of(cluster):
    return Path(cluster.environment["SLURM_CONF"]).parent


def start_probe(cluster, options, nodes=1, mode="loop"):
    wait_until(lambda: not cluster.run("squeue -h").out)
    running = cluster.start(f"exec yrun -N{nodes} --gres=gpu:1 {options} probe {mode}")
    return running, running.pids(nodes)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_dead_slurmstepd_is_named_and_ends_the_job(slurm, nodes):
    cluster = slurm(IMPATIENT)
    running, pids = start_probe(cluster, "", nodes)
    os.kill(parent_of(pids[-1]), signal.SIGKILL)
    running.wait(1, seconds=30).says("counts as failed")
    assert f" on n{nodes} has died" in running.err
    assert not any(map(is_alive, pids))
    wait_until(lambda: not cluster.run("squeue -h").out, 30)


def test_a_job_step_is_restarted_in_its_job_after_its_slurmstepd_has_died(slurm):
    stepd = "$(cut -d\\  -f4 /proc/$PPID/stat)"  # The rank's parent is its keeper.
    rank = f"test -e once && exit; touch once; kill -9 {stepd}; exec sleep 600"
    done = slurm(IMPATIENT).batch("--gres=gpu:1", f"yrun --yoke-max-restarts=1 sh -c '{rank}'")
    assert "restart 1 of 1" in done.err


def test_a_frozen_slurmstepd_does_not_hold_a_job_whose_ranks_have_ended(slurm):
    running, (pid,) = start_probe(slurm(IMPATIENT), "")
    with frozen(parent_of(pid)):
        os.kill(pid, signal.SIGKILL)
        running.wait(1, seconds=60)
    assert "on n1 is stopped" in running.err


def test_a_signal_that_slurm_cannot_deliver_still_ends_yrun(slurm):
    cluster = slurm(IMPATIENT)
    running, (pid,) = start_probe(cluster, "--yoke-stop-timeout=1")
    with frozen(int((folder_of(cluster) / "n1/slurmd.pid").read_text())):
        running.child.send_signal(signal.SIGHUP)
        running.wait(128 + signal.SIGHUP, seconds=15).says("has not ended 1 s after the signal")
    wait_until(lambda: not is_alive(pid))


def test_a_second_signal_does_not_wait_for_a_checkpoint(slurm):
    running, _ = start_probe(slurm(IMPATIENT), "", nodes=2, mode="stall")
    time.sleep(1)
    running.child.terminate()
    time.sleep(3)
    running.child.send_signal(signal.SIGINT)
    running.wait(128 + signal.SIGTERM, seconds=15).says("a second signal")


def test_signals_that_come_together_do_not_cut_a_save_short(slurm):
    running, _ = start_probe(slurm(IMPATIENT), "", mode="save")
    running.child.send_signal(signal.SIGTERM)
    running.child.send_signal(signal.SIGHUP)
    assert not running.wait(75).messages


def test_a_frozen_slurmctld_neither_holds_up_training_nor_counts_as_a_stall(slurm):
    cluster = slurm(IMPATIENT)
    rank = f"touch up; until test -e go; do sleep 0.1; done; exec trainer {TINY} --out run"
    running = cluster.start(f"yrun -N2 --gres=gpu:1 sh -c '{rank} --steps 8 --timeout 8'")
    wait_until(Path("up").exists)
    with frozen(int((folder_of(cluster) / "slurmctld.pid").read_text())):
        Path("go").touch()
        wait_until(Path("run/.lock").exists)
        # scontrol gives up only after ten seconds.
        wait_until(lambda: len(metrics()) == 8, 9)
    assert not running.wait().messages and summary()["status"] == "done"
