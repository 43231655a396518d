"""These tests submit every file in sbatch_examples/."""

from pathlib import Path

import pytest
from harness import ROOT, TINY, metrics, summary, wait_until, with_python

EXAMPLES = ROOT / "sbatch_examples"
LARGE = "--gpus 4 --cores 16 --no-plugin"


def test_every_example_is_submitted():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = [path.name for path in EXAMPLES.glob("*.sbatch")]
    assert names and [name for name in names if name not in tests] == []


@pytest.mark.parametrize(
    ("name", "ranks"), [("one-node.sbatch", 4), ("several-nodes.sbatch", 8), ("long-run.sbatch", 4)]
)
def test_trainer_examples(slurm, name, ranks):
    slurm(LARGE).submit(f"{EXAMPLES / name} {TINY} --epochs 1 --out run")
    assert (summary()["status"], summary()["world_size"]) == ("done", ranks)


def test_pytorch_example(slurm):
    cluster = slurm(LARGE)
    job = f"--gres=gpu:1 {EXAMPLES}/pytorch-ddp.sbatch {EXAMPLES}/ddp.py"
    assert "2 ranks agree" in cluster.submit(job, **with_python(cluster)).out


def test_tensorflow_example_gives_each_worker_its_place(slurm):
    Path("index.py").write_text(
        "import json, os; print(json.loads(os.environ['TF_CONFIG'])['task']['index'])"
    )
    assert sorted(
        slurm(LARGE).submit(f"{EXAMPLES}/tensorflow.sbatch index.py").out.split()
    ) == list("01234567")


def test_a_preempted_job_carries_on_and_a_cancelled_one_stays_cancelled(slurm):
    cluster = slurm(LARGE + " --nodes 1")
    flags = f"{TINY} --epochs 100000 --requeue"
    job = cluster.run(
        f"sbatch --parsable --gres=gpu:2 -o job.out {EXAMPLES}/preemptible.sbatch {flags}"
    ).out.strip()
    (folder,) = wait_until(lambda: [path for path in Path("runs").glob("*") if metrics(path)])
    cluster.run("srun -p urgent --exclusive true")
    stopped = wait_until(lambda: summary(folder)["resumed_from_step"])
    assert f"saved step {stopped}." in Path("job.out").read_text()
    wait_until(lambda: len(metrics(folder)) > stopped)

    cluster.run(f"scancel {job}")
    wait_until(lambda: not cluster.run("squeue -h").out)
    assert "JobState=CANCELLED" in cluster.run(f"scontrol show job {job}").out
    assert summary(folder)["status"] == "stopped"
    assert [line["step"] for line in metrics(folder)] == list(
        range(1, summary(folder)["steps"] + 1)
    )


def test_a_signal_to_the_batch_shell_alone_saves(slurm):
    cluster = slurm(LARGE)
    script = f"{EXAMPLES}/preemptible.sbatch {TINY} --epochs 100000 --out run"
    job = cluster.run(f"sbatch --parsable --gres=gpu:2 {script}").out.strip()
    wait_until(metrics)
    cluster.run(f"scancel --batch --signal=USR1 {job}")
    wait_until(lambda: not cluster.run("squeue -h").out)
    assert (
        "ExitCode=75:" in cluster.run(f"scontrol show job {job}").out
        and summary()["status"] == "stopped"
    )
