"""What finishes the job of fine-tuning, each held against plain PyTorch or NumPy."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensors
import torch
import torch.nn.functional as F
import torchvision
from exporting import MEAN, STD, export, write_pictures
from harness import digest, metrics
from pictures import put
from PIL import Image
from safetensors.torch import load_file

MLP = "--model mlp --data data --precision fp32 --global-batch 32"


def rows_of(done):
    return list(csv.DictReader(io.StringIO(done.out)))


def test_the_scores_of_classes_and_the_likeliest_classes_agree(shell):
    tensors.write_idx("data", 256, 90)
    score = shell.train(f"{MLP} --epochs 1 --lr 0.003", 3).summary["eval"]
    rows = rows_of(shell.train("--predict data --top 5", 2))
    answers = np.array([int(row["label"]) for row in rows]).reshape(90, 5)
    chances = np.array([float(row["probability"]) for row in rows]).reshape(90, 5)
    assert (np.diff(chances) <= 0).all() and rows[::5] == rows_of(shell.train("--predict data", 2))
    labels = tensors.fashion(90, "t10k")[1]
    assert score["correct"] < score["top5"] == (answers == labels[:, None]).sum() < 90
    confusion = np.zeros((10, 10), int)
    np.add.at(confusion, (labels, answers[:, 0]), 1)
    assert [(each["correct"], each["total"]) for each in score["per_class"]] == list(
        zip(confusion.diagonal(), confusion.sum(1), strict=True)
    )
    mean = (confusion.diagonal() / confusion.sum(1)).mean()
    assert score["mean_class_accuracy"] == pytest.approx(mean)
    assert f"mean over classes {100 * mean:.2f}%" in shell.train("--evaluate").err

    shell.run("yoke report run")
    table = re.search(r'class="confusion">(.*?)</table>', Path("run/report.html").read_text())[1]
    cells = [re.findall(r"<td[^>]*>(\d*)", row)[:10] for row in table.split("<tr>")[2:]]
    assert [[int(cell or 0) for cell in row] for row in cells] == confusion.tolist()
    shell.train("--top 3", status=2).says("--top needs --predict")


def test_patience_ends_a_run_and_the_best_weights_stay(shell):
    tensors.write_idx("data", 64, 200)
    flags = f"{MLP} --epochs 200 --schedule constant --patience 3"
    done = shell.train(flags, 2)
    scores = [line["eval"]["correct"] for line in metrics() if "eval" in line]
    best = scores.index(max(scores))
    assert len(scores) == best + 4 < 200 and done.summary["status"] == "done"
    assert "ended early" in done.out and "run/best.safetensors" in done.out
    assert tensors.mlp_score("run/best.safetensors", tensors.card("run"), 200) == max(scores)
    said = shell.run("trainer --evaluate --init run/best.safetensors").err
    assert f"from step {done.summary['best_step']}," in said
    assert "raise --patience" in shell.train(flags, 2).out

    shell.train(f"{flags} --steps {2 * best + 5}", 2, "parts")
    assert digest(shell.train(flags, 2, "parts").summary) == digest(done.summary)
    assert shell.train("--patience 5", 2).summary["steps"] >= done.summary["steps"] + 4
    tensors.write_idx("alone", 64, 0)
    shell.train("--data alone --val-fraction 0 --patience 1", out="new", status=2).says(
        "--patience"
    )


@pytest.mark.parametrize(
    ("model", "flag", "trained"),
    [
        ("resnet18", "backbone", ("fc.",)),
        ("model.pt2", "conv1,bn1,layer1,layer2.,layer3,layer4.0", ("layer4.1.", "fc.")),
    ],
)
def test_frozen_layers_and_balanced_classes_give_pytorchs_gradients(shell, model, flag, trained):
    images, labels = write_pictures(count=6)
    for name in ("c0/000", "c0/001", "c0/002", "c0/003", "c1/000"):
        Path(f"data/{name}.png").unlink()
    kept = [i for i in range(18) if i not in (0, 1, 2, 3, 6)]
    images, labels = images[kept], labels[kept]
    torch.manual_seed(0)
    network = export(torchvision.models.resnet18(num_classes=3))
    common = "--data data --val-fraction 0 --augment none --precision fp32 --steps 1 --clip 0"
    common += " --optimizer sgd --global-batch 13 --weight-decay 0 --label-smoothing 0.1"
    shell.train(f"{common} --model model.pt2 --lr 1e-30", out="start")
    # A built-in model takes an exported one's weights, with their preprocessing.
    more = f"--model {model} --init start --freeze {flag} --class-weights balanced --lr 0.1"
    shell.train(f"{common} {more}", 3 if flag == "backbone" else 1)

    start, end = load_file("start/model.safetensors"), load_file("run/model.safetensors")
    moved = {name for name in start if "tracked" not in name and not start[name].equal(end[name])}
    assert moved == {name for name in start if name.startswith(trained) and "tracked" not in name}
    network.load_state_dict(start)
    network.eval().layer4[1].train(len(trained) > 1)
    losses = F.cross_entropy(network(images), labels, reduction="none", label_smoothing=0.1)
    (losses * (13 / 3 / labels.bincount())[labels]).mean().backward()
    expected = {n: p.grad.numpy() for n, p in network.named_parameters() if n.startswith(trained)}
    assert tensors.momentum("run").keys() == expected.keys()
    assert tensors.distance(expected, tensors.momentum("run")) < 1e-3
    shell.train(f"{common} --freeze layer", out="new", status=2).says("'layer'", "such as")


def test_the_average_of_the_weights_is_validated_saved_and_resumed(shell):
    tensors.write_idx("data", 96, 40)
    flags = "--model resnet20 --data data --precision fp32 --global-batch 32 --epochs 1 --lr 0.1"
    steps = []
    for step in (1, 2, 3):
        shell.train(f"{flags} --steps {step}", 2, "plain")
        steps.append(tensors.weights("plain"))
    done = shell.train(f"{flags} --ema 0.5", 2)
    for name, average in tensors.weights("run").items():
        if "tracked" not in name:
            expected = (steps[0][name] + 2 * steps[1][name] + 4 * steps[2][name]) / 7
            assert average == pytest.approx(expected, rel=1e-4, abs=1e-6), name
    assert f"loss {done.summary['eval']['loss']:.4f}" in shell.train("--evaluate", 2).out
    shell.train(f"{flags} --ema 0.5 --steps 2", 2, "parts")
    assert digest(shell.train("", 2, "parts").summary) == digest(done.summary)
    assert tensors.distance(tensors.weights("run"), tensors.weights("parts")) == 0


class Probe(torch.nn.Module):
    """Its weight's gradient holds each class's images, as they were augmented and labelled."""

    def __init__(self, classes):
        super().__init__()
        self.head = torch.nn.Linear(3 * 16 * 16, classes)
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def forward(self, images):
        return self.head(images.flatten(1))


def probe_gradients(shell, augment, epochs=1):
    flags = "--model model.pt2 --data data --val-fraction 0 --precision fp32 --optimizer sgd"
    flags += f" --lr 1e-30 --clip 0 --weight-decay 0 --label-smoothing 0 --epochs {epochs}"
    shell.train(f"{flags} --augment {augment}", out=augment)
    return tensors.momentum(augment)


@pytest.mark.parametrize("augment", ["mixup", "cutmix"])
def test_an_image_and_its_label_are_mixed_in_the_same_shares(shell, augment):
    for i in range(3):
        put(f"data/c{i}/0.png", Image.new("RGB", (16, 16), tuple(255 * (i == c) for c in range(3))))
    export(Probe(3), size=(16, 16))
    gradient = probe_gradients(shell, augment, epochs=6)
    bias = gradient["head.bias"][:, None]
    pixels = gradient["head.weight"].reshape(3, 3, -1)
    # Class c is a plain picture of channel c. So the gradient gives, summed over the samples, the
    # share of each label times the share of each picture. That is symmetric if they are the same.
    of_labels = sum(0.9**step for step in range(6)) - 3 * bias
    products = of_labels.T / 3 - 3 * (pixels.mean(2) * STD + bias * MEAN)
    assert products == pytest.approx(products.T, abs=1e-4)
    assert products.sum() - products.trace() > 0.1
    assert (np.ptp(pixels, axis=2).max() > 1e-3) == (augment == "cutmix")


def test_jitter_changes_the_colours_of_each_image_within_bounds(shell):
    for i in range(12):
        put(f"data/c{i:02}/0.png", Image.new("RGB", (16, 16), (120, 80, 60)))
    put("data/c00/0.png", Image.new("RGB", (16, 16)))
    export(Probe(12), size=(16, 16))
    # Row c of the gradient is (the mean image - image c) / 12, and black stays black.
    gradient = probe_gradients(shell, "jitter")["head.weight"].reshape(12, 3, -1).mean(2)
    colours = 12 * (gradient[0] - gradient[1:]) * STD * 255
    brightness = colours @ (0.299, 0.587, 0.114) / 89.68
    saturation = (colours[:, 0] - colours[:, 2]) / 60 / brightness
    assert 0.6 < brightness.min() < 0.9 and 1.1 < brightness.max() < 1.4
    assert 0.36 < saturation.min() < 0.9 and 1.1 < saturation.max() < 1.96


def test_the_defaults_of_init_follow_the_data_and_leave_stated_flags_their_meaning(shell):
    def settings(samples, flags="", ranks=1):
        command = f"trainer --init start --data synthetic:1x8x8:4:{samples} --dry-run {flags}"
        found = json.loads(shell.run(f"yrun --yoke-local -n{ranks} {command}").out)
        return [found[key] for key in ("global_batch", "epochs", "optimizer", "class_weights")]

    shell.train("--model resnet20 --data synthetic:1x8x8:4:64 --steps 1", out="start")
    assert settings(300, ranks=4) == [32, 20, "adamw", "balanced"]
    assert settings(5000) == [64, 5, "adamw", "balanced"]
    assert settings(300, "--lr 0.1 --global-batch 50 --epochs 7") == [50, 7, "sgd", "none"]

    done = shell.train("--init start --data synthetic:1x8x8:4:300 --steps 1")
    assert "recipe 20 epochs of adamw" in done.out and "balanced class weights" in done.out
    again = shell.train("--lr 0.002 --steps 2", 2).summary
    assert (again["optimizer"], again["epochs"], again["peak_lr"]) == ("adamw", 20, 0.002)
