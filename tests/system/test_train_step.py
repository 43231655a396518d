"""These tests check DataParallel::train_step(), and what the library shares with the trainer."""

from pathlib import Path

import numpy as np
import pytest
from harness import digest, metrics, summary
from tensors import assert_same_parameters, initial_own_weights, load, weights


def own(shell, words, ranks=2, status=0):
    return shell.run(f"yrun --yoke-local -n{ranks} own_model {words}", status)


def model_file(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.parametrize("words", ["", "model=fixed optimizer=adamw clip=0.05"])
def test_train_step_learns_as_one_plain_process_does(shell, words):
    start = initial_own_weights(shell, words)
    shell.run(f"own_model plain=1 batch=14 {words}")
    # The last batch has two samples, so two of the ranks get none of it.
    own(shell, f"train_step=1 batch=14 global_batch=14 shuffle=0 {words}", 3)
    assert_same_parameters(load("plain.safetensors"), weights("run"), start, within=1e-7)
    assert digest(summary()) and summary()["replayed_steps"] == 0


def test_train_step_is_backward_and_step_even_across_a_stop(shell):
    words = "model=norm samples=96 epochs=3 checkpoint_steps=1"
    own(shell, f"{words} out=by_hand")
    own(shell, f"{words} train_step=1 fault=signal", status=75)
    own(shell, f"{words} train_step=1")
    assert summary()["resumed_from_step"] == 4
    assert model_file("run") == model_file("by_hand") and metrics() == metrics("by_hand")


def test_only_train_step_clips_at_a_steep_learning_rate(shell):
    steep = "model=norm batch=2 global_batch=20 rate=0.01 epochs=1"
    runs = {"default": "train_step=1", "one": "train_step=1 clip=1", "off": "train_step=1 clip=0"}
    for out, words in (runs | {"by_hand": ""}).items():
        assert (
            "train_step() clips the gradients to 1"
            in own(shell, f"{steep} {words} out={out}", 1).err
        )
    assert model_file("default") == model_file("one") != model_file("off") == model_file("by_hand")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optimizer=lbfgs", "cannot step LBFGS"),
        ("fault=many_losses", "must return one number"),
        ("clip=-1", ".max_gradient_norm from 0 up"),
    ],
)
def test_a_mistake_with_train_step_is_one_message(shell, words, message):
    own(shell, f"model=norm train_step=1 {words}", status=1).says(message)


def test_an_infinite_weight_is_not_saved_but_an_infinite_mask_is(shell):
    words = "model=fixed checkpoint_steps=1 fault=infinite_weight"
    own(shell, words, status=1).says("parameter never.weight has become NaN or infinite by step 4")
    assert summary()["status"] == "failed" and not Path("run/model.safetensors").exists()
    last = max(Path("run/checkpoints").iterdir())
    saved = load(last / "tensors.safetensors")
    assert last.name == "step-000000003"
    assert np.isneginf(saved["model.mask"]).all() and np.isfinite(saved["model.never.weight"]).all()


def test_an_infinite_loss_stops_the_run_at_once_unless_the_program_skips_it(shell):
    words = "model=fixed fault=overflow"
    own(shell, f"{words} epochs=100000 out=ruined", status=1).says("the loss", "by step 4")
    assert (summary("ruined")["status"], summary("ruined")["steps"]) == ("failed", 4)

    assert "warning: a loss was NaN or infinite" in own(shell, f"{words} skip_overflow=1").err
    assert summary()["status"] == "done"
    assert [line["step"] for line in metrics() if line["loss"] is None] == [4]


def test_autocast_scopes_nest(shell):
    # The outer scope is bf16. Within it come one of fp16, and one of fp32 that changes nothing.
    types = shell.run("autocast").out.split()
    assert types == ["BFloat16", "Half", "BFloat16", "BFloat16", "BFloat16", "Float"]
