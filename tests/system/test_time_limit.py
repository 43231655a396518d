"""A job's time limit. Slurm's shortest is a minute, so these tests mostly wait."""

from pathlib import Path

from harness import BUILD, ROOT, TINY, metrics, summary, wait_until


def test_a_run_outlasts_its_time_limit(slurm):
    cluster = slurm("--gpus 4 --cores 16")
    flags = "--epochs 1000 --out run --precision fp32"
    job = cluster.run(
        f"sbatch --parsable --time=1 --gres=gpu:1 -o job.out"
        f" {ROOT}/sbatch_examples/long-run.sbatch {flags}"
    ).out.strip()
    wait_until(metrics)
    saved = wait_until(lambda: summary()["resumed_from_step"], 120)
    assert f"before the job's time limit and saved step {saved}." in Path("job.out").read_text()
    cluster.run(f"scancel {job}")
    wait_until(lambda: not cluster.run("squeue -h").out)
    assert "Restarts=1 " in cluster.run(f"scontrol show job {job}").out


def test_a_time_limit_that_is_lifted_no_longer_stops_the_run(slurm):
    cluster = slurm()
    running = cluster.start(
        f"exec yrun --time=1 --gres=gpu:1 trainer {TINY} --epochs 1000000 --out run"
    )
    wait_until(metrics)
    job = cluster.run("squeue -h -o %i").out.strip()
    cluster.run(f"scontrol update job {job} TimeLimit=UNLIMITED")
    wait_until(
        lambda: running.child.poll() is not None
        or "RunTime=00:00:5" in cluster.run(f"scontrol show job {job}").out
    )
    running.child.terminate()
    running.wait(75).says("on a signal")


def test_with_no_scontrol_the_jobs_end_time_stops_the_run(slurm):
    # Slurm sets this variable from 23.02 on. A container has it, and often no scontrol.
    inside = f"env PATH=/absent SLURM_JOB_END_TIME=$(($(date +%s) + 25)) {BUILD}/bin/trainer"
    done = slurm().run(f"yrun --gres=gpu:1 {inside} {TINY} --epochs 1000000 --requeue", 75)
    assert "will not be requeued at its time limit: there is no scontrol" in done.err
    assert "before the job's time limit and saved step" in done.out + done.err


def test_a_requeue_that_cannot_work_is_named_at_the_start(slurm):
    cluster = slurm()
    train = f"yrun --gres=gpu:1 trainer {TINY} --steps 1 --requeue"
    assert "at its time limit: only a batch job" in cluster.run(train).err
    assert "with sbatch --requeue" in cluster.batch("--no-requeue --gres=gpu:1", train).err
    assert "requeued" not in cluster.batch("--requeue --gres=gpu:1", train).err
