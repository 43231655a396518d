"""The same command starts a run, saves it and carries it on."""

import json
import os
import shutil
import signal
import threading
import time
import zlib
from pathlib import Path

import pytest
import tensors
from harness import ROOT, TINY, digest, metrics, summary, trainer_pids, wait_until

ENDLESS = f"{TINY} --epochs 100000 --batch-per-gpu 2"


def steps_saved(folder="run"):
    return sorted(int(path.name[5:]) for path in Path(folder, "checkpoints").glob("step-*"))


def training(shell, command):
    """Starts a run in "run", and returns once it has made new steps."""
    before = len(metrics())
    running = shell.start(command)
    wait_until(lambda: len(metrics()) > before + 1)
    return running


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        (
            "--model resnet20 --data synthetic:3x8x8:4:100 --optimizer adamw --augment crop,cutout",
            3,
        ),
        # This model has dropout.
        ("--model mobilenetv2 --data synthetic:3x8x8:4:80 --lr 0.00001 --precision fp32", 2),
        ("--model mlp --data synthetic:1x8x8:4:70 --precision fp16", 2),
    ],
)
def test_a_resumed_run_is_bit_for_bit_the_unbroken_one(shell, flags, ranks):
    flags += " --batch-per-gpu 8 --epochs 2"
    unbroken = shell.train(flags, ranks, "unbroken").summary
    shell.train(f"{flags} --steps 3", ranks)
    resumed = shell.train(flags, ranks).summary
    assert resumed["resumed_from_step"] == 3
    assert (
        Path("run/model.safetensors").read_bytes()
        == Path("unbroken/model.safetensors").read_bytes()
    )
    assert [resumed[key] for key in ("train_loss", "eval", "samples_seen")] == [
        unbroken[key] for key in ("train_loss", "eval", "samples_seen")
    ]
    assert len(metrics()) == unbroken["steps"] > 3
    assert [line["loss"] for line in metrics()] == [line["loss"] for line in metrics("unbroken")]


def test_on_other_ranks_the_global_batch_and_the_schedule_stay(shell):
    flags = f"{TINY} --batch-per-gpu 24 --epochs 2 --precision fp32"
    shell.train(flags, 2, "unbroken")
    shell.train(f"{flags} --steps 5", 2)
    tensors.copy_without_momentum("run", "forgetful")
    assert shell.train(flags, 1, "forgetful").summary["resumed_from_step"] == 5
    done = shell.train(flags, 3)
    assert "stored global batch of 48 and its learning rate are kept" in done.out
    assert len(metrics()) == 22
    assert [line["lr"] for line in metrics()] == [line["lr"] for line in metrics("unbroken")]
    start = tensors.initial_weights(shell, TINY)
    tensors.assert_same_training("unbroken", "run", start=start, within=1e-3, control="forgetful")
    before = Path("run/summary.json").read_text()
    assert (
        "finished already" in shell.train(flags, 1).out
        and Path("run/summary.json").read_text() == before
    )


def test_a_changed_flag_is_applied_and_announced_or_refused(shell):
    shell.train(f"{TINY} --epochs 1 --lr 0.01")
    for flags, phrase in (
        ("--model sepcnn", "--model mlp"),
        ("--seed 1", "--seed 0"),
        ("--data synthetic:1x8x8:4:500", "other data"),
    ):
        shell.train(flags, 2, status=2).says(phrase)
    done = shell.train("--epochs 2 --lr 0.03")
    assert "--lr 0.03 (was 0.01)" in done.out and (
        done.summary["steps"],
        done.summary["peak_lr"],
    ) == (16, 0.03)
    shutil.rmtree("run/checkpoints")
    shell.train(TINY, status=2).says("no checkpoint")


def test_a_new_batch_keeps_the_batch_that_the_learning_rate_was_tuned_for(shell):
    peaks = [
        shell.train(f"{flags} --steps {step}", 2).summary["peak_lr"]
        for step, flags in enumerate(
            [
                f"{TINY} --lr 0.01 --batch-per-gpu 16",
                "--global-batch 32",
                "--lr 1e-2 --global-batch 64",
                "--lr 0.02",
                "--lr 0.03 --global-batch 48",
                "--lr-batch 24",
            ],
            1,
        )
    ]
    assert peaks == pytest.approx([0.02, 0.02, 0.04, 0.08, 0.03, 0.06])


def test_the_last_three_and_the_best_are_kept_and_damage_is_passed_over(shell):
    flags = f"{TINY} --epochs 6 --checkpoint-every 3"
    result = shell.train(flags).summary
    assert steps_saved() == sorted({result["best_step"], 42, 45, 48})
    Path("run/checkpoints/step-000000048/state.json").write_text("{}")
    with Path("run/checkpoints/step-000000045/tensors.safetensors").open("r+b") as file:
        file.seek(-9, os.SEEK_END)
        file.write(b"damage")
    done = shell.train(flags)
    assert (
        len(done.messages) == 2
        and done.summary["resumed_from_step"] == 42
        and digest(done.summary) == digest(result)
    )
    assert [line["step"] for line in metrics()] == list(range(1, 49))

    for path in Path("run/checkpoints").glob("step-*/tensors.safetensors"):
        os.truncate(path, 100)
    before = steps_saved()
    shell.train(flags, 2, status=2).says("every checkpoint")
    assert steps_saved() == before and len(metrics()) == 48


def test_a_run_of_format_1_opens(shell):
    shutil.copytree(ROOT / "tests/fixtures/run-format-1", "run")
    assert (
        f"({summary()['eval']['correct']} of 8)" in shell.train("--evaluate --precision fp32").out
    )
    result = shell.train("", 2).summary
    assert (result["resumed_from_step"], result["steps"], result["global_batch"]) == (3, 16, 8)
    flags = "--model mlp --data synthetic:1x1x2:2:64"
    shell.train(f"{flags} --global-batch 8 --epochs 2 --precision fp32", 2, "anew")
    tensors.copy_without_momentum(ROOT / "tests/fixtures/run-format-1", "forgetful")
    assert shell.train("", 1, "forgetful").summary["resumed_from_step"] == 3
    start = tensors.initial_weights(shell, flags)
    tensors.assert_same_training("anew", "run", start=start, within=1e-3, control="forgetful")


def test_a_later_format_is_refused_and_left_whole(shell):
    shell.train(f"{TINY} --steps 1")
    folder = Path("run/checkpoints/step-000000001")
    text = (folder / "state.json").read_text().replace('"format": 1', '"format": 2')
    (folder / "state.json").write_text(text)
    (folder / "checksums.json").write_text(
        json.dumps({"state.json": f"{zlib.crc32(text.encode()):08x}"})
    )
    shell.train(TINY, status=2).says("format 2", "newer yoke")


def test_a_full_disk_and_a_read_only_folder(shell):
    Path("disk").mkdir()
    train = f"yrun --yoke-local -n2 trainer {TINY} --out disk/run"
    script = f"""
        mount -t tmpfs -o size=4m none disk && {train} --steps 2 || exit
        head -c 9m /dev/zero > disk/filler 2> /dev/null; truncate -s -100k disk/filler
        {train} --steps 4; test $? = 1 || exit
        rm disk/filler; mount -o remount,ro disk
        {train} --steps 4; test $? = 2 || exit
        mount -o remount,rw disk; {train} --steps 4; cp -r disk/run ."""
    Path("script").write_text(script)
    full, read_only = shell.run("unshare -rm bash script").messages
    assert "No space left" in full and "Read-only" in read_only
    assert summary()["resumed_from_step"] == 2 and len(metrics()) == 4


def test_a_second_writer_is_refused_and_a_killed_one_blocks_nothing(shell):
    running = training(
        shell, f"exec yrun --yoke-local -n1 trainer {ENDLESS} --out run --checkpoint-every 1"
    )
    shell.train(ENDLESS, status=2).says("another run is writing", f"process {trainer_pids()[0]}")
    os.kill(trainer_pids()[0], signal.SIGKILL)
    running.wait(137)
    assert "accuracy" in shell.train("--evaluate").out
    last = steps_saved()[-1]
    assert shell.train(f"{ENDLESS} --steps {last + 2}").summary["resumed_from_step"] == last
    assert [line["step"] for line in metrics()] == list(range(1, last + 3))


def test_a_writer_on_another_machine_is_seen_without_kernel_locks(shell):
    Path("run").mkdir()
    stop = threading.Event()

    def renew():
        while not stop.wait(0.5):
            Path("run/.lock").write_text(f"process 7 on far\nanother kernel\n{time.time()}\n")

    writer = threading.Thread(target=renew)
    writer.start()
    try:
        wait_until(Path("run/.lock").exists)
        shell.train(TINY, status=2).says("process 7 on far")
    finally:
        stop.set()
        writer.join()
    shell.train(f"{TINY} --steps 1")


@pytest.mark.parametrize(
    ("launcher", "name", "target"),
    [
        ("srun --gres=gpu:2", "TERM", "rank 1"),
        ("srun -N2 -n2 --gres=gpu:2", "USR2", "rank 0"),
        ("srun -N2 -n2 --gres=gpu:2", "USR1", "scancel"),
        ("yrun --gres=gpu:2", "TERM", "launcher"),
        ("yrun --gres=gpu:2", "INT", "launcher"),
        ("yrun --yoke-local -n2", "INT", "all"),
        ("", "TERM", "launcher"),
    ],
)
def test_a_signal_saves_once_and_returns_75(slurm, launcher, name, target):
    cluster = slurm()
    running = training(
        cluster, f"CUDA_VISIBLE_DEVICES=0,1 exec {launcher} trainer {ENDLESS} --out run"
    )
    pids = trainer_pids()
    if target == "scancel":
        cluster.run(f"scancel --signal={name} $(squeue -ho %i)")
    for pid in {
        "rank 0": [pids[0]],
        "rank 1": [pids[1]],
        "all": pids.values(),
        "launcher": [running.child.pid],
    }.get(target, []):
        os.kill(pid, getattr(signal, "SIG" + name))
    running.wait(75, seconds=20).says("on a signal")
    assert summary()["status"] == "stopped" and summary()["steps"] == steps_saved()[-1] == len(
        metrics()
    )
    assert digest(summary())


def test_a_signal_during_validation_loses_no_score(shell):
    flags = "--model resnet20 --data synthetic:3x16x16:4:8000 --steps 1 --batch-per-gpu 2"
    running = shell.start(f"exec yrun --yoke-local -n2 trainer --out run {flags}")
    timing = Path("run/timing.jsonl")
    wait_until(lambda: timing.exists() and timing.read_text())
    running.child.send_signal(signal.SIGUSR1)
    running.wait(75)
    assert "eval" not in metrics()[0]
    assert shell.train(flags, 2).summary["eval"]["total"] == metrics()[0]["eval"]["total"] == 1000


def test_yrun_starts_the_job_step_again_from_the_last_checkpoint(slurm):
    flags = f"{TINY} --epochs 8 --batch-per-gpu 2 --checkpoint-every 50"
    running = slurm().start(f"yrun --gres=gpu:2 --yoke-max-restarts=1 trainer {flags}")
    wait_until(lambda: list(Path("runs").glob("*/checkpoints/step-*")))
    os.kill(trainer_pids()[0], signal.SIGKILL)
    assert "rank 0 on n" in running.wait().messages[0]
    (folder,) = Path("runs").iterdir()
    assert summary(folder)["resumed_from_step"] > 0 and [
        line["step"] for line in metrics(folder)
    ] == list(range(1, 1025))


def test_a_rank_that_is_stuck_in_a_save_is_named(shell):
    Path("run").mkdir()
    os.mkfifo("run/.model.safetensors.partial")  # Opening it blocks, as on a dead file server.
    shell.train(f"{TINY} --steps 2 --timeout 5", 3, status=1).says(
        "rank 0 on", "in a save after step 2", "has made no progress"
    )
