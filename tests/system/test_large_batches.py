"""Muon, LARS and the gradient noise scale, against PyTorch."""

import json
from pathlib import Path

import pytest
import tensors
import torch
from harness import digest, summary
from torch.nn import functional as F

MLP = "--model mlp --data data"
# Every step takes all the samples, so PyTorch's loop needs no order.
WHOLE = f"{MLP} --precision fp32 --schedule constant --global-batch 256 --epochs 6"


def samples(count):
    pixels, labels = tensors.fashion(count)
    pixels = pixels.reshape(count, -1) / 255
    return torch.tensor((pixels - pixels.mean()) / pixels.std()).float(), torch.tensor(
        labels
    ).long()


def loss_of(weights, x, y):
    for layer in ("fc1", "fc2"):
        x = F.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"]).relu()
    return F.cross_entropy(F.linear(x, weights["fc3.weight"], weights["fc3.bias"]), y)


def in_pytorch(start, make_optimizers, before_step=lambda weights: None):
    weights = {name: torch.tensor(each, requires_grad=True) for name, each in start.items()}
    optimizers = make_optimizers(weights)
    for _ in range(6):
        loss_of(weights, *samples(256)).backward()
        before_step(weights)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return {name: each.detach().numpy() for name, each in weights.items()}


@pytest.fixture
def start(shell):
    tensors.write_idx("data", 256, 50)
    return tensors.initial_weights(shell, MLP)


def test_muon_agrees_with_pytorchs(shell, start, monkeypatch):
    def optimizers(weights):
        hidden = [weights["fc1.weight"], weights["fc2.weight"]]
        rest = [each for name, each in weights.items() if name.endswith(("bias", "3.weight"))]
        options = {"weight_decay": 5, "momentum": 0.8, "adjust_lr_fn": "match_rms_adamw"}
        adam = torch.optim.Adam(rest, 0.002, betas=(0.8, 0.999))
        return [torch.optim.Muon(hidden, 0.002, **options), adam]

    result = shell.train(f"{WHOLE} --optimizer muon --lr 0.002 --weight-decay 5", 3).summary
    assert digest(result)
    actual = tensors.weights("run")
    # PyTorch orthogonalizes in bfloat16, as the trainer does only on a GPU.
    tensors.assert_same_parameters(in_pytorch(start, optimizers), actual, start, 0.07)
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    tensors.assert_same_parameters(in_pytorch(start, optimizers), actual, start, 2e-3)


def test_lars_agrees_with_its_formula(shell, start):
    @torch.no_grad()
    def apply_trust(weights):
        for matrix in (each for each in weights.values() if each.dim() > 1):
            trust = 0.001 * matrix.norm() / (matrix.grad.norm() + 0.1 * matrix.norm())
            matrix.grad = trust * (matrix.grad + 0.1 * matrix)

    shell.train(f"{WHOLE} --optimizer lars --clip 0 --lr 0.5 --weight-decay 0.1", 2)
    expected = in_pytorch(start, lambda all: [torch.optim.SGD(all.values(), 0.5, 0.9)], apply_trust)
    tensors.assert_same_parameters(expected, tensors.weights("run"), start, 2e-3)


@pytest.mark.parametrize("optimizer", ["muon", "lars"])
def test_they_resume_exactly(shell, optimizer):
    flags = (
        f"--model resnet20 --data synthetic:3x8x8:4:64 --global-batch 16 --optimizer {optimizer}"
    )
    unbroken = shell.train(f"{flags} --steps 6", 2, "unbroken").summary
    shell.train(f"{flags} --steps 3", 2)
    assert digest(shell.train(f"{flags} --steps 6", 2).summary) == digest(unbroken)


@pytest.mark.parametrize("optimizer", ["muon", "lars"])
def test_they_skip_a_step_that_overflows_in_fp16(shell, optimizer):
    # A batch of one has gradients far too large for the first loss scale.
    data = "--data synthetic:1x16x16:50:100"
    start = tensors.initial_weights(shell, data)
    shell.train(f"{data} --global-batch 1 --precision fp16 --optimizer {optimizer} --steps 1")
    state = tensors.load(tensors.last_checkpoint("run") / "tensors.safetensors")
    assert state["optimizer.loss_scale"] == 32768
    assert tensors.distance(start, tensors.weights("run")) < 1e-12
    assert not any(each.any() for each in tensors.momentum("run").values())


def test_a_run_past_its_safe_batch_says_what_to_use(shell):
    flags = "trainer --model mlp --data synthetic:1x8x8:4:20000 --dry-run --global-batch"
    assert "--optimizer muon has a safe limit of 8192" in shell.run(f"{flags} 4096").err
    done = shell.run(f"{flags} 4096 --optimizer muon")
    result = json.loads(done.out)
    assert "safe limit" not in done.err and result["peak_lr"] == pytest.approx(8 * result["lr"])


def test_the_noise_scale_is_that_of_the_samples_own_gradients(shell):
    tensors.write_idx("data", 4096, 50)
    start = tensors.initial_weights(shell, MLP)
    weights = {name: torch.tensor(each) for name, each in start.items()}
    x, y = samples(4096)
    gradient = torch.func.grad(loss_of)
    signal = sum(each.square().sum() for each in gradient(weights, x, y).values())
    own = torch.vmap(gradient, (None, 0, 0))(weights, x[:512], y[:512])
    noise = sum(each.square().sum() for each in own.values()) / 512 - signal

    # The weights do not move, and the ranks' shares are unequal.
    done = shell.train(f"{MLP} --precision fp32 --lr 1e-30 --global-batch 32 --epochs 12", 3)
    scale = done.summary["gradient_noise_scale"]
    assert scale == pytest.approx(float(noise / signal), rel=0.15)
    line = done.summary["verdict"]["notes"][-1]
    assert line in done.out and f"about {scale:.0f} samples" in line
    assert f"at most {50 * scale / (scale + 32):.0f}%" in line


def test_yoke_scale_says_when_more_gpus_stop_helping(shell):
    trainer = "trainer --model mlp --precision fp32 --epochs 500"
    done = shell.run(f"yoke scale --gpus 1,2 --seconds 1 --yoke-local --out study -- {trainer}")
    study = json.loads(Path("study/scale.json").read_text())
    scale = summary("study/gpus-2")["gradient_noise_scale"]
    assert study["gradient_noise_scale"] == scale
    two = study["counts"][1]
    assert two["speed_up_to_accuracy"] == pytest.approx(
        two["speed_up"] * (64 + scale) / (128 + scale)
    )
    assert f"noise scale is about {scale:.0f} samples" in done.out
