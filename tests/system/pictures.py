"""Writes image folders for the tests."""

from pathlib import Path

import numpy as np
from PIL import Image

SMALL = "--model mlp --image-size 8 --batch-per-gpu 4 --precision fp32"
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def put(path, image, kind=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, kind, **options)


def fill(folder, count, colours=COLOURS, size=(24, 16)):
    noise = np.random.default_rng(0)
    for name, colour in colours.items():
        for i in range(count):
            pixels = np.array(colour) + noise.integers(-30, 30, (*size[::-1], 3))
            put(f"{folder}/{name}/{i}.jpg", Image.fromarray(pixels.astype(np.uint8)))


def write_cifar(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in ("data_batch_1", "test_batch"):
        records = (bytes([i % 2]) + bytes([i]) * 3072 for i in range(20))
        Path(folder, f"{name}.bin").write_bytes(b"".join(records))
    Path(folder, "batches.meta.txt").write_text("even\nodd\n")
