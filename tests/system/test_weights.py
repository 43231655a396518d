"""The weights that are scored, or trained on, are the ones that the user means."""

import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensors
import torch
import transformers
from harness import ROOT, TINY, WEIGHTS, metrics, summary, wait_until
from safetensors import safe_open
from safetensors.numpy import save_file
from test_models import check_predictions, pictures

FLAGS = "--model mlp --data data --precision fp32 --global-batch 16"


@pytest.fixture
def data():
    tensors.write_idx("data", 256, 200)


def evaluated(shell, flags, ranks=1):
    """Returns the number of right answers, and what the trainer says of the weights."""
    done = shell.run(f"yrun --yoke-local -n{ranks} trainer --evaluate {flags}")
    (line,) = (line for line in done.err.splitlines() if line.startswith(WEIGHTS))
    return int(re.fullmatch(r"accuracy \S+ \((\d+) of .*\n", done.out)[1]), line[len(WEIGHTS) :]


def saved_again(path, change, source="run/model.safetensors"):
    """Saves a model file with its metadata, after `change` has made new tensors of its own."""
    with safe_open(source, "np") as file:
        save_file(change(tensors.load(source)), path, file.metadata())


def test_a_run_that_has_gone_on_is_scored_by_its_newest_checkpoint(shell, data):
    early = shell.train(f"{FLAGS} --epochs 10000 --steps 1").summary["eval"]["correct"]
    running = shell.start("exec trainer --out run --checkpoint-every 50")
    wait_until(lambda: len(metrics()) > 120)
    running.child.send_signal(signal.SIGKILL)
    running.wait(None)
    newest = tensors.last_checkpoint("run")
    right = tensors.mlp_score(newest / "tensors.safetensors", tensors.card("run"), 200)
    assert right > early + 20
    said = f"{newest}, from step {int(newest.name[5:])}, in fp32"
    assert evaluated(shell, "--out run", 2) == (right, said)

    shutil.copytree(newest, "copy")
    shutil.copy(newest / "tensors.safetensors", "alone")
    for flags in ("--init run", "--out copy", "--init copy/tensors.safetensors", "--init alone"):
        assert evaluated(shell, flags)[0] == right
    assert evaluated(shell, "--init run/model.safetensors") == (
        early,
        "run/model.safetensors, from step 1, in fp32",
    )
    done = shell.train("--init copy --data data --lr 1e-30 --steps 1 --precision fp32", out="next")
    assert done.summary["eval"]["correct"] == right and "init   copy, from step" in done.out
    shell.train(FLAGS, out="copy", status=2).says("is a checkpoint")
    Path("copy/tensors.safetensors").write_text("damage")
    shell.run("trainer --evaluate --init copy", 2).says("checkpoint copy is damaged")


def test_the_first_releases_files_say_where_they_are_from(shell):
    shutil.copytree(ROOT / "tests/fixtures/run-format-1", "run")
    right = summary()["eval"]["correct"]
    assert evaluated(shell, "--out run") == (right, "run/model.safetensors, from step 3, in fp32")
    Path("run/summary.json").write_text(json.dumps(summary() | {"status": "running", "steps": 9}))
    assert evaluated(shell, "--out run")[1].startswith("run/checkpoints/step-000000003, from")
    shutil.copy("run/checkpoints/step-000000003/tensors.safetensors", ".")
    shell.run("trainer --evaluate --model mlp --init tensors.safetensors", 2).says("whole folder")


def test_init_beside_out_is_scored_unless_the_run_began_with_it(shell, data):
    first = shell.train(f"{FLAGS} --steps 1", out="first").summary["eval"]["correct"]
    other = shell.train(f"{FLAGS} --steps 4", out="other").summary["eval"]["correct"]
    command = f"{FLAGS} --init first/model.safetensors --epochs 4"
    tuned = shell.train(command).summary["eval"]["correct"]
    assert len({first, other, tuned}) == 3
    assert evaluated(shell, f"{command} --out run")[0] == tuned
    assert evaluated(shell, "--out run --init other")[0] == other

    shutil.copy("first/model.safetensors", "staged")
    assert shell.train("--init staged --epochs 5").summary["resumed_from_step"] == 64
    shell.train("--init other --epochs 6", status=2).says("cannot resume with --init other")
    shutil.rmtree("run/checkpoints")
    shell.run("trainer --evaluate --out run --init other", 2).says("leave out one")


def test_weights_are_scored_in_the_precision_of_their_run(shell):
    def loss(flags):
        return re.search(r"loss (\S+),", shell.train(f"--evaluate {flags}").out)[1]

    result = shell.train(f"{TINY} --steps 30 --lr 0.2 --precision fp32").summary
    assert loss("") == f"{result['eval']['loss']:.4f}" != loss("--precision bf16")
    assert evaluated(shell, "--out run --precision bf16")[1].endswith("(the run was in fp32)")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused(shell, value):
    shell.train(f"{TINY} --steps 1")
    saved_again("bad", lambda found: found | {"fc2.bias": np.full(128, value, np.float32)})
    for task in ("--evaluate", "--predict .", f"{TINY} --out other"):
        done = shell.run(f"yrun --yoke-local -n2 trainer --init bad {task}", 2)
        assert not done.says("fc2.bias holds NaN or infinite values").out


def test_outputs_that_overflow_give_no_score(shell):
    pictures("data", 2, 4, 8)
    shell.train("--model mlp --data data --steps 1 --precision fp32")
    saved_again("huge", lambda found: {name: value * 1e30 for name, value in found.items()})
    for task in ("--evaluate", "--predict data"):
        assert not shell.run(f"trainer --init huge {task}", 1).says("outputs are NaN").out


def test_a_wrappers_prefix_is_taken_off(shell, data):
    right = shell.train(f"{FLAGS} --steps 20").summary["eval"]["correct"]

    def under(prefix, found):
        return {prefix + name: value for name, value in found.items()}

    saved_again("ddp", lambda found: under("module._orig_mod.", found))
    saved_again("lightning", lambda found: under("model.", found) | {"loss.weight": np.ones(3)})
    saved_again("twice", lambda found: under("model.", found) | under("ema.", found))
    score, said = evaluated(shell, "--init ddp")
    assert score == right and "without the prefix 'module.'" in said
    score, said = evaluated(shell, "--init lightning")
    assert score == right and "such as loss.weight" in said
    shell.run("trainer --evaluate --init twice", 2).says("'ema.' and 'model.'")
    done = shell.train(f"{FLAGS} --init ddp --lr 1e-30 --steps 1", out="next")
    assert done.summary["eval"]["correct"] == right and "new head" not in done.out


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).logits


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("resnet50", {}),
        (
            "resnet18",
            {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]},
        ),
    ],
)
def test_a_resnet_of_the_transformers_library_gives_its_own_answers(shell, name, shape):
    pictures("data", 3, 4, 64)
    torch.manual_seed(0)
    config = transformers.ResNetConfig(num_labels=3, **shape)
    model = Logits(transformers.ResNetForImageClassification(config))
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.uniform_(0.2, 0.6)
                layer.bias.uniform_(0.2, 0.5)
        model.train()(torch.randn(16, 3, 7, 7).repeat_interleave(8, 2).repeat_interleave(8, 3))
    model.model.save_pretrained("published")
    start = f"--model {name} --init published --image-size 56 --precision fp32"
    done = shell.run(f"trainer {start} --predict data")
    assert check_predictions(done, model, 56, count=12).std() > 1e-3
    assert "transformers" in done.err and "ImageNet's is used" in done.err


def test_a_validation_counts_outputs_that_are_nan_as_wrong(shell):
    flags = "--model resnet20 --data synthetic:3x8x8:2:64 --steps 1"
    assert shell.train(flags).summary["eval"]["correct"] > 0
    saved_again("odd", lambda found: found | {"bn1.running_var": np.full(16, -1e6, np.float32)})
    done = shell.train(f"{flags} --init odd", out="next")
    assert "outputs are NaN" in done.err and done.summary["eval"]["correct"] == 0
