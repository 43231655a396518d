"""These tests give yoke.export and the trainer what they cannot use, and read the messages."""

import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import yoke
from exporting import export, write_pictures
from harness import ROOT, metrics
from odd_model import OddModel, WritesThroughAView
from torch import nn

CURE = "Write it with yoke.export("


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    write_pictures(folder / "data")
    export(WritesThroughAView(), folder / "model.pt2")
    return folder


@pytest.fixture
def train(shell, exported):
    shutil.copytree(exported, ".", dirs_exist_ok=True)
    return lambda flags="", status=2: shell.train(f"--steps 1 {flags}", 2, status=status)


def edit_program(change):
    with zipfile.ZipFile("model.pt2") as archive:
        program, stored = json.load(archive.open("program.json")), archive.read(archive.filelist[1])
    change(program)
    with zipfile.ZipFile("model.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("program.json", json.dumps(program))
        archive.writestr("tensors.safetensors", stored)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--data data --image-size 64", "exported for images of 32x32"),
        ("--data synthetic:3x16x16:3", "Export it with an example of that shape"),
        ("--data synthetic:3x32x32:5", "num_classes=5"),
    ],
)
def test_data_that_does_not_fit_the_model(train, flags, words):
    train(f"--model model.pt2 {flags}").says(words)
    assert not list(Path("run").glob("*.pt2"))


def flip_a_weight(path):
    raw = bytearray(path.read_bytes())
    raw[raw.index(b"PK\x01\x02") - 40] ^= 1
    path.write_bytes(raw)


def plain_export(path):
    torch.export.save(torch.export.export(WritesThroughAView(), (torch.zeros(2, 3, 32, 32),)), path)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "it is damaged"),
        (lambda path: path.write_bytes(b""), "yoke.export did not write it"),
        (flip_a_weight, "CRC"),
        (plain_export, "only one of the training and evaluation modes"),
        (lambda path: torch.save(WritesThroughAView(), path), "pickle"),
    ],
)
def test_a_file_that_is_damaged_or_not_yokes(train, spoil, words):
    spoil(Path("model.pt2"))
    train("--model model.pt2 --data data").says("cannot use model.pt2", words, CURE)


@pytest.mark.parametrize(
    ("operator", "arguments", "words"),
    [
        ("aten::of_the_future", {}, f"It was exported with PyTorch {torch.__version__}"),
        ("aten::from_file", {"filename": "made", "shared": True, "size": 4}, "tensor operators"),
        ("aten::from_file.out", {"filename": "made", "shared": True}, "tensor operators"),
        ("aten::_print", {"s": "made"}, "tensor operators"),
        ("profiler::_record_function_enter", {"name": "made"}, "tensor operators"),
        ("aten::relu", {"self": {"value": "%images"}, "novel": 1}, "knows no argument novel"),
        ("aten::permute", {"self": {"value": "%images"}, "dims": [0]}, "in aten::permute"),
    ],
)
def test_an_operator_that_cannot_or_must_not_run(train, operator, arguments, words):
    call = {"operator": operator, "arguments": arguments, "results": ["%new"]}
    edit_program(lambda program: program["evaluation"]["calls"].insert(0, call))
    train("--model model.pt2 --data data").says(words, CURE)
    assert not Path("made").exists()


@pytest.mark.parametrize("seed", range(4))
def test_calls_with_wrong_arguments_end_in_a_message(shell, train, seed):
    chance = random.Random(seed)

    def spoil(program):
        arguments = chance.choice(program["evaluation"]["calls"])["arguments"]
        arguments[next(iter(arguments))] = chance.choice([None, "text", [1.5], [], True])

    edit_program(spoil)
    shell.run("trainer --model model.pt2 --predict data", 2).says("it does not run")


def test_a_run_refuses_another_model_and_takes_its_own_under_a_new_name(shell, train):
    train("--model model.pt2 --data data", 0)
    Path("model.pt2").rename("Renamed.pt2")
    export(OddModel())
    train("--model model.pt2").says("another model", "Leave out --model")
    train("--model mlp").says("cannot resume with --model mlp")
    train("--model mistyped.pt2").says("cannot read the model mistyped.pt2")
    (kept,) = Path("run").glob("program-*.pt2")
    kept.unlink()
    shell.run("trainer --evaluate --out run", 2).says("Add --model")
    shell.train("--model Renamed.pt2 --steps 2", 2)
    assert kept.read_bytes() == Path("Renamed.pt2").read_bytes()


def test_a_run_and_a_file_of_format_1_still_open(shell):
    shutil.copytree(ROOT / "tests/fixtures/exported-run-format-1", "run")
    (kept,) = Path("run").glob("program-*.pt2")
    assert shell.train("", 2).summary["resumed_from_step"] == 3
    flags = "--data synthetic:1x3x3:2:64 --global-batch 8 --epochs 2 --precision fp32"
    shell.train(f"--model {kept} {flags}", 2, "anew")
    resumed, anew = ([line["loss"] for line in metrics(out)] for out in ("run", "anew"))
    assert len(anew) == 16 and resumed == pytest.approx(anew[3:], rel=1e-3)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Then(nn.Module):
    """Gives a linear layer's logits to a function."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(3, 3), function
        self.register_buffer("seen", torch.zeros(()), persistent=False)

    def forward(self, x):
        return self.function(self, self.layer(x.mean((2, 3))))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Then(lambda _, x: Reversed.apply(x)), "Reversed, an autograd.Function"),
        (Then(lambda _, x: torch.stack(list(x))), "only some batch sizes"),
        (Then(lambda _, x: x * 2 if x.shape[0] > 16 else x), "branches on the batch size"),
        (Then(lambda _, x: (x, x[:, :2])), "returns the shapes"),
        (Then(lambda _, x: {"scores": x}), "scores, and no logits"),
        (Then(lambda model, x: x + model.seen.add_(1)), "changes seen"),
        (Then(lambda _, x: x).bfloat16(), r"Export model.float\(\)"),
        (Then(lambda _, x: x).requires_grad_(False), "nothing would train"),
        (nn.DataParallel(Then(lambda _, x: x)), "export model.module"),
    ],
)
def test_a_model_that_would_not_train_faithfully_is_refused(model, words):
    with pytest.raises(ValueError, match=words):
        export(model)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("shape", "keywords", "words"),
    [
        ((1, 32, 32, 3), {}, "batch, channels, height, width"),
        ((1, 3, 32, 32), {"mean": 0.5}, "both mean and std"),
        ((1, 3, 32, 32), {"mean": (124, 116, 104), "std": 58}, "pixels from 0 to 1"),
        ((1, 3, 32, 32), {"mean": (0.5, 0.5), "std": 0.5}, "2 values"),
    ],
)
def test_wrong_arguments_of_export(shape, keywords, words):
    with pytest.raises(ValueError, match=words):
        yoke.export(WritesThroughAView(), torch.zeros(shape), "model.pt2", **keywords)


def test_export_leaves_the_model_and_the_generator_as_they_were():
    model = OddModel(noise=0.5).eval()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    generator = torch.get_rng_state()
    with torch.no_grad():
        export(model)
    assert not any(layer.training for layer in model.modules())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state())
