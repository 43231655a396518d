"""These tests drive the Python package's DataParallel through own_loop.py."""

import re
import shutil
import signal
import sys
from pathlib import Path

import own_loop
import pytest
import torch
from harness import ROOT, digest, exhaustive, metrics, summary, wait_until
from own_loop import SCRIPT, error_of


def on_ranks(shell, words, ranks=2, status=0):
    return shell.run(f"yrun --yoke-local -n{ranks} {SCRIPT} {words}", status)


def test_three_ranks_learn_as_one_process_in_every_way(shell):
    on_ranks(shell, "every_way", 3)
    assert len(own_loop.OPTIMIZERS) >= 15
    for name, way in own_loop.WAYS.items():
        bound = {"autocast": 0.02}.get(name, 1e-7)
        error, expected_loss = error_of(name, **way)
        assert error < bound and digest(summary(name)), name
        if "every" not in way:
            (loss,) = {float(Path(name, f"losses{rank}").read_text()) for rank in range(3)}
            assert loss == pytest.approx(expected_loss, rel=bound), name
    assert error_of("SGD", lr=0.051)[0] > 0.005
    assert metrics("scaler")[0]["loss"] == pytest.approx(metrics("SGD")[0]["loss"])


@pytest.mark.exhaustive
def test_a_model_that_inductor_compiles_learns_as_one_process(shell):
    shell.start(f"yrun --yoke-local -n2 {SCRIPT} plain backend=inductor").wait(seconds=600)
    assert error_of("run")[0] < 1e-7


def test_every_optimizer_resumes_bit_for_bit(shell):
    on_ranks(shell, "every_optimizer_stops_and_resumes")
    for name in own_loop.OPTIMIZERS:
        whole, parts = summary(f"whole/{name}"), summary(f"parts/{name}")
        assert digest(whole) == digest(parts) and 0 < parts["resumed_from_step"] < 8, name


@pytest.mark.parametrize("sender", ["yrun", "scancel"])
def test_term_saves_and_the_run_goes_on_to_the_very_same_weights(slurm, sender):
    cluster = slurm()
    command = f"yrun -N2 --gres=gpu:1 {SCRIPT} untidy epochs=4 workers=1"
    whole = cluster.run(f"{command} out=whole")
    for path in Path().glob("step*"):
        path.unlink()
    running = cluster.start(f"exec {command} pause=0.5 other_loader={int(sender == 'yrun')}")
    wait_until(Path("step3").exists)
    if sender == "yrun":
        running.child.send_signal(signal.SIGTERM)
    else:
        cluster.run("scancel --me --signal=TERM")
    running.wait(75).says("stopped on a signal and saved step")
    assert sorted(running.out.splitlines()) == ["finally on rank 0", "finally on rank 1"]
    assert "Traceback" not in running.err and summary()["steps"] >= 3

    resumed = cluster.run(command)
    assert digest(summary()) == digest(summary("whole")) and metrics() == metrics("whole")
    assert re.search("tally .*", resumed.err, re.S)[0] == re.search("tally .*", whole.err, re.S)[0]


def test_a_stored_run_goes_on_alone_with_more_epochs_and_another_learning_rate(shell):
    shutil.copytree(ROOT / "tests/fixtures/python-run-format-1", "run")
    shutil.copytree("run", "changed")
    shell.run(f"{SCRIPT} untidy")
    rates = [line["lr"] for line in metrics()]
    optimizer = torch.optim.AdamW([torch.zeros(1)])

    def one_cycle(peak, steps):
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak, steps)
        for _ in range(steps):
            yield scheduler.get_last_lr()[0]
            optimizer.step()
            scheduler.step()

    assert summary()["resumed_from_step"] == 6 and rates == pytest.approx([*one_cycle(0.05, 16)])
    done = shell.run(f"{SCRIPT} untidy epochs=3 lr=0.01 out=changed")
    assert "now AdamW's learning rate is 0.01 (was 0.05)" in done.err
    rates = [line["lr"] for line in metrics("changed")]
    assert rates[6:] == pytest.approx([*one_cycle(0.01, 24)][6:])


def test_a_validation_counts_each_sample_once_and_is_in_the_report(shell):
    done = on_ranks(shell, "validate", 3)
    for mean in (5.0, 6.0):
        assert done.out.count(str({"index": mean, "count": 1.0})) == 3
    lines = metrics()
    assert [(line["step"], line["val_index"]) for line in lines if "val_index" in line] == [
        (7, 5),
        (14, 6),
    ]
    assert [line["step"] for line in lines if line.get("val_early") == 1] == [3]
    shell.run("yoke report run")
    assert "Validation index" in Path("run/report.html").read_text()


def test_break_finishes_the_run_and_an_exception_does_not(shell):
    done = on_ranks(shell, "leave_early")
    for out in ("break", "tqdm"):
        assert (summary(out)["status"], summary(out)["steps"]) == ("done", 4)
    for out in ("raise", "tqdm raise"):
        assert summary(out)["status"] == "running"
    assert done.err.count("was left after step 4, and not by break") == 1


@pytest.mark.parametrize(
    ("how", "status", "message", "tracebacks"),
    [
        ("raise", 1, "in training after step 3, failed: KeyError: 'a made-up fault'", 1),
        ("exit", 1, "has left while the others still need it", 0),
        ("input", 2, ".batch takes the batch on one GPU, not 0", 1),
    ],
)
def test_a_failure_is_one_message(shell, how, status, message, tracebacks):
    done = on_ranks(shell, f"fail how={how}", status=status)
    assert done.err.count("Traceback") == tracebacks
    done.says(message)


def test_a_wait_releases_the_gil(shell):
    on_ranks(shell, "wait_beside_a_thread")


@pytest.mark.parametrize("options", ["--no-plugin", exhaustive("")])
def test_a_plain_srun_starts_a_rank_for_each_gpu(slurm, options):
    slurm(options).run(f"srun --gres=gpu:2 {SCRIPT} plain")
    assert summary()["world_size"] == 2 and error_of("run")[0] < 1e-7


def test_no_launcher_makes_ranks_that_train_alone_in_silence(slurm):
    done = slurm().run(f"salloc -N2 --gres=gpu:1 {SCRIPT} plain")
    assert summary()["world_size"] == 1 and "this process trains alone" in done.err
    torchrun = f"{sys.executable} -m torch.distributed.run"
    done = slurm().run(f"yrun --gres=gpu:2 {torchrun} {own_loop.__file__} plain", None)
    assert "leave out torchrun" in done.err
