"""These tests bring about each cause of lost time for real, and the run must name it.

Nothing else may run beside them.
"""

import fcntl
import itertools
import json
import os
import re
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensors
import watching
from harness import BUILD, digest, metrics, on_test_hosts, summary, trainer_pids, wait_until
from PIL import Image

FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]
TWO_CORES = f"taskset -c {FIRST},{SECOND} yrun --yoke-local"
SEPCNN = "--data synthetic:1x28x28:10:8192 --val-fraction 0 --precision fp32 --lr 0.001"


def train(shell, flags, ranks=2, out="run"):
    done = shell.run(f"{TWO_CORES} -n{ranks} trainer {flags} --out {out}")
    done.summary = summary(out)
    done.cause = done.summary["verdict"]["cause"]
    assert "\n".join(done.summary["verdict"]["lines"]) in done.out
    return done


def hog(shell, core, count, prefix=""):
    """Leaves a rank on that core about 1 / (count + 1) of it.

    A virtual machine's cores can differ 1.7 times in speed by themselves. A test that needs a
    straggler must slow it by enough to hold against that.
    """
    for _ in range(count):
        shell.start(f"exec {prefix} taskset -c {core} sh -c 'while :; do :; done'")


def photos(count, side):
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    for i in range(count):
        Path(f"data/c{i % 2}").mkdir(parents=True, exist_ok=True)
        if i and side > 32:
            os.link("data/c0/0.png", f"data/c{i % 2}/{i}.png")
        else:
            Image.fromarray(pixels).save(f"data/c{i % 2}/{i}.png")


def test_a_healthy_run_on_a_noisy_machine_raises_no_alarm(shell):
    bursts = (
        "import os, random, time\n"
        "while True:\n"
        f"    os.sched_setaffinity(0, [random.choice(({FIRST}, {SECOND}))])\n"
        "    end = time.time() + random.uniform(0, 0.4)\n"
        "    while time.time() < end: pass\n"
        "    time.sleep(random.uniform(0, 0.3))\n"
    )
    Path("noise.py").write_text(bursts)
    shell.start(f"exec {sys.executable} noise.py")
    done = train(shell, f"{SEPCNN} --steps 60")
    assert (done.cause, done.summary["stragglers"], done.err) == ("none", [], "")
    for rank in done.summary["ranks"]:
        in_steps = sum(rank["time"].values()) - rank["time"]["saving"]
        assert 0.8 * done.summary["seconds"] < in_steps < 1.01 * done.summary["seconds"]
    assert done.summary["images_per_second"] == pytest.approx(60 * 256 / done.summary["seconds"])


def test_a_healthy_script_on_a_busy_machine_raises_no_alarm_from_the_watch(slurm, shell):
    running = watching.start(
        slurm(), f"yrun {watching.TWO_NODES} --yoke-out=run", "compiled none 12"
    )
    running.pids(4)
    hog(shell, FIRST, 2)
    hog(shell, SECOND, 1)
    assert not running.wait().messages and not watching.warnings(running)
    assert "recompile" not in running.err and "yoke: time " in running.err
    assert summary()["stragglers"] == [] and summary()["steps"] > 550


def test_too_few_cores_for_loading(shell):
    photos(400, 400)
    done = train(
        shell,
        "--model mlp --data data --val-fraction 0 --batch-per-gpu 8 --cache 0 --epochs 2 --lr 1e-4",
    )
    assert done.cause == "loading" and "cure   use a machine with more cores" in done.out


@contextmanager
def slow_to_open(paths, seconds):
    """The kernel holds up the opening of a file that is leased, until the lease is given up."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    leased = {os.open(path, os.O_RDWR) for path in paths}
    for file in leased:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    over = threading.Event()

    def serve():
        while not over.wait(seconds):
            for file in [
                file for file in leased if fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
            ]:
                leased.remove(file)
                os.close(file)

    server = threading.Thread(target=serve)
    server.start()
    try:
        yield
    finally:
        over.set()
        server.join()
        for file in leased:
            os.close(file)


def test_slow_storage(shell):
    photos(400, 32)
    with slow_to_open(Path("data").glob("*/*"), 0.01):
        done = train(
            shell, "--model mlp --data data --val-fraction 0 --batch-per-gpu 8 --epochs 1 --lr 1e-4"
        )
    assert done.cause == "storage" and "to read a file" in done.out


def test_saving_too_often(shell):
    flags = "--model mlp --data synthetic:3x64x64:4:512 --batch-per-gpu 8 --steps 40"
    done = train(shell, f"{flags} --checkpoint-every 1")
    assert done.cause == "storage" and "--checkpoint-every" in done.out


def test_a_slow_link(shell):
    shell.run(on_test_hosts(2, "trainer --model mlp --steps 40 --out run"), LINK_RATE="200mbit")
    verdict = summary()["verdict"]
    assert verdict["cause"] == "link" and "--compress bf16" in verdict["lines"][-1]
    assert [rank["bytes_per_step"] for rank in summary()["ranks"]] == pytest.approx(
        [4 * 235146] * 2, rel=0.01
    )


def test_a_batch_that_is_too_small(shell):
    done = train(shell, "--model mlp --batch-per-gpu 4 --steps 2500")
    assert done.cause == "small_batch" and "--batch-per-gpu 32 would be" in done.out


def test_a_straggler_does_not_hide_a_small_batch_that_costs_more(shell):
    hog(shell, SECOND, 2)  # If this made no straggler, the cause would be busy_cores.
    done = train(shell, "--model mlp --batch-per-gpu 4 --steps 2500")
    assert done.cause == "small_batch"


def test_ranks_that_share_cores(shell):
    assert train(shell, f"{SEPCNN} --batch-per-gpu 32 --steps 30", ranks=4).cause == "shared_cores"


def test_a_run_that_has_its_cores_to_itself_is_healthy(shell):
    done = train(shell, f"{SEPCNN} --steps 40", ranks=1)
    assert done.summary["verdict"]["lines"][1:] == ["cause  none: the run is healthy"]
    assert done.summary["ranks"][0]["suspended"] == 0


def test_a_busy_process_on_each_core(shell):
    for core in (FIRST, SECOND):
        hog(shell, core, 1)
    done = train(shell, f"{SEPCNN} --batch-per-gpu 32 --steps 40")
    assert done.cause == "busy_cores" and "--exclude" not in done.out
    assert float(re.search(r"processes keep (\S+) of", done.out)[1]) == pytest.approx(0.55, abs=0.2)


@pytest.mark.parametrize(("fault", "cause"), [("slow_data", "loading"), ("slow_rank", "slow_rank")])
def test_a_program_that_uses_the_library(shell, fault, cause):
    done = shell.run(f"{TWO_CORES} -n2 own_model fault={fault} samples=800 epochs=3")
    assert summary()["verdict"]["cause"] == cause and summary()["verdict"]["lines"][-1] in done.err
    assert "--balance" not in done.err


def test_far_more_threads_than_cores(shell):
    flags = f"{SEPCNN} --steps 25 --out run"
    done = shell.run(f"{TWO_CORES} -n1 trainer {flags}", OMP_NUM_THREADS="16", MKL_DYNAMIC="false")
    assert summary()["verdict"]["cause"] == "busy_cores" and "OMP_NUM_THREADS" in done.out


@pytest.mark.parametrize(
    ("stopped", "seconds", "after"), [([0, 1], 3, 1), ([1], 3, 1), ([0, 1], 0.8, 6)]
)
def test_a_suspension_is_named_and_is_not_booked_as_work(shell, stopped, seconds, after):
    running = shell.start(f"exec {TWO_CORES} -n2 trainer {SEPCNN} --epochs 1000 --out run")
    wait_until(lambda: len(metrics()) > 12)
    pids = trainer_pids()
    for name, pause in ((signal.SIGSTOP, seconds), (signal.SIGCONT, after)):
        for rank in stopped:
            os.kill(pids[rank], name)
        time.sleep(pause)
    running.child.terminate()
    running.wait(75)
    result = summary()
    assert result["verdict"]["cause"] == ("suspended" if seconds > after else "none")
    line = result["verdict"]["lines"][1]
    assert "was suspended for" in line and line in shell.run("yoke report run").out
    assert result["stragglers"] == []
    for rank in result["ranks"]:
        lost = seconds if rank["rank"] in stopped else 0
        assert rank["suspended"] == pytest.approx(lost, abs=0.2)
        in_steps = sum(rank["time"].values()) - rank["time"]["saving"]
        assert in_steps < result["seconds"] - lost + 0.2


def test_a_slow_rank_is_named_while_the_job_runs(slurm):
    cluster = slurm()
    for core in json.loads(cluster.run("yoke plan --json").out)["ranks"][1]["cpus"]:
        # Linux's autogroups share a core by session, and Slurm gives its tasks their own.
        hog(cluster, core, 3, prefix="setsid")
    running = cluster.start(
        f"exec yrun -w n1 --gres=gpu:2 trainer {SEPCNN} --batch-per-gpu 32 --out run"
    )
    wait_until(
        lambda: re.search(r"warning: rank 1 \(n1, GPU 0000:02:00.0, .*\) is slow", running.err), 60
    )
    running.child.terminate()
    assert "add --balance" in running.wait(75).out and "it waits for a core" in running.out
    result = summary()
    assert (result["verdict"]["cause"], result["stragglers"]) == ("slow_rank", [1])
    assert result["ranks"][0]["time"]["waiting"] > 3 * result["ranks"][1]["time"]["waiting"]


def test_balancing_keeps_the_batch_and_the_gradient(shell):
    tensors.write_idx("data", 1000, 50)  # Each epoch ends with a short batch.
    flags = (
        "--data data --precision fp32 --global-batch 128 --lr 0.001 --epochs 4 --augment crop,flip"
    )
    start = tensors.initial_weights(shell, "--data data")
    train(shell, flags, out="even")
    hog(shell, SECOND, 4)
    result = train(shell, f"{flags} --balance", out="balanced").summary
    fast, slow = (rank["batch"] for rank in result["ranks"])
    assert fast + slow == 128 and fast > 1.6 * slow and digest(result)
    assert [line["samples_seen"] for line in metrics("balanced")] == [
        line["samples_seen"] for line in metrics("even")
    ]
    assert len(metrics("even")) == 32
    tensors.assert_same_training("even", "balanced", start=start, within=5e-3)


def test_a_trace_is_on_one_clock_though_the_nodes_clocks_differ(shell):
    skewed = "sh -c 'exec unshare -rT --fork --monotonic $((RANK * 5000)) \"$@\"' sh"
    flags = f"{SEPCNN} --batch-per-gpu 64 --trace --out run"
    command = f"{TWO_CORES} -n2 {skewed} {BUILD}/bin/trainer {flags}"
    for steps in (3, 15):
        shell.run(f"{command} --steps {steps}")
    assert (
        json.loads(Path("run/trace-before-step-4.json").read_text())["traceEvents"][-1]["args"][
            "step"
        ]
        == 3
    )
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    assert [event["args"]["name"][:7] for event in events if event["ph"] == "M"] == [
        "rank 0:",
        "rank 1:",
    ]
    spans = {
        pid: [event for event in events if event["ph"] == "X" and event["pid"] == pid]
        for pid in (1, 2)
    }
    for own in spans.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1000 for a, b in itertools.pairwise(own))
    ends = {
        (e["pid"], e["name"], e["args"]["step"]): e["ts"] + e["dur"]
        for own in spans.values()
        for e in own
    }
    # No rank's all-reduce ends before the other has its gradients, and both end at about the same
    # time.
    for step, (one, other) in itertools.product(range(4, 16), ((1, 2), (2, 1))):
        assert ends[one, "communication", step] > ends[other, "compute", step] - 500
    assert (
        np.median(
            [abs(ends[1, "communication", s] - ends[2, "communication", s]) for s in range(4, 16)]
        )
        < 2000
    )
    assert max(ends.values()) < 60e6
