"""These tests follow yoke's advice on cores, which the private Slurm must then accept."""

import os
import re

import pytest
from harness import summary

CPUS = len(os.sched_getaffinity(0))
TRAINER = "trainer --data synthetic:1x28x28:10:4096 --batch-per-gpu 32 --steps 30 --out run"


def advice_in(text):
    return re.findall(r"ask for (--cpus-per-\w+=\d+)", text)


@pytest.mark.parametrize(
    ("gpus", "options", "expected"),
    [
        (1, "--gres=gpu:1", f"--cpus-per-gpu={CPUS}"),
        (1, "--gres=gpu:1 --cpus-per-gpu=1", f"--cpus-per-gpu={CPUS}"),
        (1, "--gres=gpu:1 -c1", f"--cpus-per-task={CPUS}"),
        (1, "-n1 --gpus-per-task=1", f"--cpus-per-task={CPUS}"),
        (2, "--gres=gpu:2", f"--cpus-per-gpu={CPUS // 2}"),
        (2, "--gres=gpu:2 -c1", f"--cpus-per-task={CPUS}"),
    ],
)
def test_slurm_accepts_the_advice_beside_the_jobs_own_options(slurm, gpus, options, expected):
    cluster = slurm(f"--nodes 1 --gpus {gpus}")
    assert advice_in(cluster.batch(options, "yrun probe").err) == [expected]
    followed = cluster.batch(f"{options} {expected}", "yrun probe")
    assert followed.ranks()[0]["env"]["SLURM_CPUS_ON_NODE"] == str(CPUS)
    assert "GPUs will wait" not in followed.err


@pytest.mark.parametrize("options", ["--gres=gpu:2", "--gres=gpu:2 -c1"])
def test_the_verdict_repeats_the_advice_of_the_start(slurm, options):
    done = slurm("--nodes 1 --gpus 2").batch(options, f"yrun {TRAINER}")
    assert summary()["verdict"]["cause"] == "shared_cores"
    assert advice_in(done.out) == advice_in(done.err) != []


def test_a_job_that_has_all_that_it_may_is_not_told_to_ask_for_more(slurm):
    limited = "--conf 'PartitionName=small Nodes=ALL MaxCPUsPerNode=1'"
    done = slurm(f"--nodes 1 --gpus 2 {limited}").batch("-p small --gres=gpu:2", f"yrun {TRAINER}")
    for text in (done.out, done.err):
        assert "n1 offers only 1 CPU" in text and not advice_in(text)
