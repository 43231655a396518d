"""Helps the suites that test exported models."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import torch
import yoke
from PIL import Image
from safetensors.torch import load_file

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)


def write_pictures(folder="data", classes=3, count=4, size=(32, 32)):
    """Returns the pictures as a model gets them, in the order of their names, and their labels."""
    noise, pixels = np.random.default_rng(0), []
    for label in range(classes):
        Path(folder, f"c{label}").mkdir(parents=True)
        for i in range(count):
            coarse = Image.fromarray(noise.integers(0, 256, (2 + 6 * label,) * 2 + (3,), np.uint8))
            picture = coarse.resize(size[::-1], Image.Resampling.NEAREST)
            picture.save(f"{folder}/c{label}/{i:03}.png")
            pixels.append(np.asarray(picture))
    images = (torch.tensor(np.stack(pixels)) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    labels = torch.arange(classes).repeat_interleave(count)
    return images.permute(0, 3, 1, 2).contiguous(), labels


def export(model, path="model.pt2", size=(32, 32)):
    yoke.export(model, torch.zeros(1, 3, *size), path, mean=MEAN, std=STD)
    return model


def heads_of(answer):
    answer = answer.logits if isinstance(answer, dict) else answer
    return answer if isinstance(answer, tuple) else (answer,)


def check_predictions(shell, flags, model, images, weights="run/model.safetensors"):
    """Loads the weights into the Python model, and compares its answers with --predict."""
    if weights:
        model.load_state_dict(load_file(weights), strict=True)
    out = shell.run(f"trainer {flags} --precision fp32 --predict data").out
    rows = list(csv.DictReader(io.StringIO(out)))
    with torch.no_grad():
        expected = heads_of(model.eval()(images))[0].softmax(1).max(1)
    assert [int(row["label"]) for row in rows] == expected.indices.tolist()
    found = [float(row["probability"]) for row in rows]
    assert found == pytest.approx(expected.values.tolist(), abs=1e-4)
