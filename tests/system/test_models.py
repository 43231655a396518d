"""These tests compare the models with torchvision's, and load published weights into them."""

import csv
import importlib
import io
import os
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensors
import torch
import torchvision
from harness import ROOT, digest
from PIL import Image
from safetensors.torch import load_file, save_file

PUBLISHED = "timm/resnet18.a1_in1k"


def pictures(folder, classes, count, side):
    noise = np.random.default_rng(0)
    for label in range(classes):
        Path(folder, f"c{label}").mkdir(parents=True)
        for i in range(count):
            coarse = noise.integers(0, 256, (2 + 12 * label, 2 + 12 * label, 3), np.uint8)
            Image.fromarray(coarse).resize((side, side), Image.Resampling.NEAREST).save(
                f"{folder}/c{label}/{i}.png"
            )


def check_predictions(done, model, side, count):
    """Both sides take the centre of images that need no scaling."""
    prepare = torchvision.transforms.Compose(
        [
            torchvision.transforms.CenterCrop(side),
            torchvision.transforms.ToTensor(),
            torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert len(rows) == count
    with torch.no_grad():
        probabilities, labels = (
            model.eval()(torch.stack([prepare(Image.open(row["file"])) for row in rows]))
            .softmax(1)
            .max(1)
        )
    assert [int(row["label"]) for row in rows] == labels.tolist()
    assert [float(row["probability"]) for row in rows] == pytest.approx(
        probabilities.tolist(), abs=1e-4
    )
    return probabilities


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2", "googlenet"])
def test_weights_load_into_torchvision_and_give_the_same_answers(shell, name):
    pictures("data", 3, 4, 64)
    flags = f"--model {name} --data data --image-size 56 --precision fp32 --val-fraction 0"
    assert digest(shell.train(f"{flags} --batch-per-gpu 6 --lr 0.001 --steps 1", 2).summary)
    options = {"init_weights": False} if name == "googlenet" else {}
    model = torchvision.models.get_model(name.replace("v2", "_v2"), num_classes=3, **options)
    model.load_state_dict(load_file("run/model.safetensors"), strict=True)

    # A new model's residual blocks are switched off, and its batch-norm statistics are not yet the
    # data's. Either would hide a wrong layer.
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.2, 0.5)
    with torch.no_grad():
        model.train()(torch.randn(16, 3, 7, 7).repeat_interleave(8, 2).repeat_interleave(8, 3))
    save_file(model.state_dict(), "stirred.safetensors")
    start = f"--model {name} --init stirred.safetensors --image-size 56 --precision fp32"
    done = shell.run(f"trainer {start} --predict data")
    assert check_predictions(done, model, 56, count=12).std() > 1e-3


@pytest.mark.parametrize(
    ("name", "auxiliary"), [("googlenet", "aux2.fc1.weight"), ("darts", "aux.conv1.weight")]
)
def test_auxiliary_heads_are_trained(shell, name, auxiliary):
    shell.train(
        f"--model {name} --data synthetic:3x32x32:10:4 --weight-decay 0 --steps 1 --precision fp32"
    )
    assert np.abs(tensors.momentum("run")[auxiliary]).max() > 0
    if name == "darts":
        sizes = [
            w.size
            for key, w in tensors.weights("run").items()
            if key.endswith(("weight", "bias")) and "aux" not in key
        ]
        assert sum(sizes) == 3349342  # The paper says 3.3 million.


@pytest.mark.parametrize("name", ["mlp", "sepcnn", "resnet20"])
def test_the_benchmarks_peers_have_the_same_models(shell, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/peers")
    tensors.write_idx("data", 256, 40)
    result = shell.train(
        f"--model {name} --data data --batch-per-gpu 32 --epochs 1 --precision fp32"
    ).summary
    pixels, labels = (torch.tensor(array) for array in tensors.fashion(40, "t10k"))
    scale = tensors.card("run")["preprocessing"]
    images = (pixels.unsqueeze(1) / 255 - scale["mean"][0]) / scale["std"][0]
    for tuned in (False, True):
        model = importlib.import_module("models").build(name, 1, 28, 10, tuned).eval()
        weights = load_file("run/model.safetensors")
        assert all(
            "tracked" in key for key in sum(model.load_state_dict(weights, strict=False), [])
        )
        loss = torch.nn.functional.cross_entropy(model(images), labels.long())
        assert loss.item() == pytest.approx(result["eval"]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("precision", "within", "each_within"), [("fp32", 1e-4, 1e-3), ("bf16", 0.08, 0.3)]
)
def test_sepcnns_own_kernels_give_pytorchs_gradient(
    shell, monkeypatch, precision, within, each_within
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/peers")
    tensors.write_idx("data", 9, 2)
    shell.train(f"--data data --global-batch 9 --lr 1e-30 --steps 1 --precision {precision}")
    model = importlib.import_module("models").build("sepcnn", 1, 28, 10, tuned=False)
    model.load_state_dict(load_file("run/model.safetensors"))
    pixels, labels = (torch.tensor(array) for array in tensors.fashion(9))
    scale = tensors.card("run")["preprocessing"]
    images = (pixels.unsqueeze(1) / 255 - scale["mean"][0]) / scale["std"][0]
    torch.nn.functional.cross_entropy(model(images), labels.long()).backward()
    # After one step, the momentum is the gradient.
    theirs = {name: tensor.grad.numpy() for name, tensor in model.named_parameters()}
    ours = tensors.momentum("run")
    assert ours.keys() == theirs.keys()
    assert tensors.distance(theirs, ours) < within
    for name in theirs:  # A large gradient must not hide a fault in a small one.
        assert tensors.distance(theirs, ours, name.__eq__) < each_within, name
    too_large = {name: 1.1 * gradient for name, gradient in ours.items()}
    assert tensors.distance(theirs, too_large) > within


def test_the_benchmarks_darts_is_the_trainers(shell, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/peers")
    pictures("data", 2, 2, 32)
    model = importlib.import_module("models").build("darts", 3, 32, 2, tuned=False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32))
    save_file(model.state_dict(), "darts.safetensors")
    flags = "--model darts --init darts.safetensors --precision fp32 --kernels fused"
    assert (
        check_predictions(shell.run(f"trainer {flags} --predict data"), model, 32, 4).std() > 1e-3
    )


def test_resnet20_has_the_papers_size(shell):
    assert (
        shell.train("--model resnet20 --data synthetic:3x32x32:10:4 --steps 1").summary[
            "parameters"
        ]
        == 269722
    )


@pytest.fixture(scope="session")
def published():
    path = Path(
        os.environ.get("YOKE_CACHE", Path.home() / ".cache/yoke"),
        PUBLISHED.replace("/", "-") + ".safetensors",
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        urllib.request.urlretrieve(
            f"{hub}/{PUBLISHED}/resolve/main/model.safetensors", path.with_suffix(".part")
        )
        path.with_suffix(".part").rename(path)
    return path


def test_fine_tuning_from_published_weights(shell, published):
    pictures("data", 2, 24, 128)
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(published))
    start = f"--model resnet18 --init {published} --image-size 112 --precision fp32"
    check_predictions(shell.run(f"trainer {start} --predict data/c1"), model, 112, count=24)

    flags = "--data data --val-fraction 0.25 --batch-per-gpu 6 --lr 0.003 --epochs 3 --augment flip"
    done = shell.train(f"{start} {flags}", 2)
    assert "new head for 2 classes" in done.out and done.summary["eval"]["correct"] >= 10
    # The convolutions start from the published weights, and are trained too.
    before, after = tensors.load(published), tensors.weights("run")
    assert 1e-4 < tensors.distance(before, after, lambda name: "conv" in name) < 5e-3
    shell.train(f"--model resnet50 --init {published} --data data", out="other", status=2).says(
        "does not fit --model resnet50"
    )
