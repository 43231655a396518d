#!/usr/bin/env python3
"""Fine-tunes timm's resnet18.a1_in1k on 300 imbalanced pictures, and prints a Markdown table.

The trainer runs on four CPU ranks with its defaults. The baseline is a plain PyTorch loop in one
process, whose settings are chosen by the very score that is compared. The pictures are
Fashion-MNIST's, and the score is the mean over the classes of 1,000 test pictures. The exit status
is 1 if the trainer is over 3 points behind.
"""

import argparse
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

BUILD = Path(os.environ.get("YOKE_BUILD", Path(__file__).resolve().parents[1] / "build"))
FASHION = Path(os.environ.get("YOKE_TEST_DATA", "/usr/share/datasets/fashion-mnist"))
HUB = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
COUNTS = (90, 60, 40, 30, 22, 18, 14, 10, 8, 8)
EPOCHS, BATCH = 20, 32


def write_pictures(folder: Path, part: str, counts: tuple[int, ...]) -> None:
    def values(name: str, header: int) -> np.ndarray:
        packed = (FASHION / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    pixels, labels = values("images-idx3", 16).reshape(-1, 28, 28), values("labels-idx1", 8)
    for label, count in enumerate(counts):
        (folder / str(label)).mkdir(parents=True)
        for i, picture in enumerate(pixels[labels == label][:count]):
            Image.fromarray(picture).save(folder / f"{label}/{i}.png")


def trainer_score(top: Path, side: int, seed: int) -> float:
    def trainer(*flags: str) -> str:
        command = [str(BUILD / "bin/yrun"), "--yoke-local", "-n4", str(BUILD / "bin/trainer")]
        done = subprocess.run(
            [*command, f"--out=run{seed}", *flags],
            cwd=top,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stderr

    start = ("--model=resnet18", "--init=published.safetensors", "--data=train")
    trainer(*start, f"--image-size={side}", f"--seed={seed}")
    return float(
        re.findall(r"mean over classes ([\d.]+)%", trainer("--evaluate", "--data=test"))[0]
    )


def pytorch_score(top: Path, side: int, seed: int, rate: float, least_crop: float) -> float:
    torch.manual_seed(seed)
    scaling = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def pictures(name: str, *steps: object) -> datasets.ImageFolder:
        return datasets.ImageFolder(
            top / name, transforms.Compose([*steps, transforms.ToTensor(), scaling])
        )

    crop = transforms.RandomResizedCrop(side, scale=(least_crop, 1))
    train = DataLoader(
        pictures("train", crop, transforms.RandomHorizontalFlip()), BATCH, shuffle=True
    )
    model = models.resnet18()
    model.load_state_dict(load_file(top / "published.safetensors"))
    model.fc = torch.nn.Linear(512, len(COUNTS))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, EPOCHS * len(train), pct_start=0.1
    )
    weights = statistics.mean(COUNTS) / torch.tensor(COUNTS)
    for _ in range(EPOCHS):
        for images, labels in train:
            optimizer.zero_grad()
            losses = F.cross_entropy(model(images), labels, reduction="none", label_smoothing=0.1)
            (losses * weights[labels]).mean().backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        test = DataLoader(pictures("test", transforms.Resize(side)), 100)
        right = torch.cat([model(images).argmax(1) == labels for images, labels in test])
    return 100 * float(right.float().mean())


def row(name: str, scores: list[float]) -> float:
    mean = statistics.mean(scores)
    spread = f" ({min(scores):.1f} to {max(scores):.1f})" * (len(scores) > 1)
    print(f"| {name} | {mean:.1f}%{spread} |", flush=True)
    return mean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=64, help="default 64")
    parser.add_argument("--seeds", type=int, default=3, help="the trainer's runs (default 3)")
    options = parser.parse_args()
    side = options.image_size
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        write_pictures(top / "train", "train", COUNTS)
        write_pictures(top / "test", "t10k", (100,) * len(COUNTS))
        address = f"{HUB}/timm/resnet18.a1_in1k/resolve/main/model.safetensors"
        urllib.request.urlretrieve(address, top / "published.safetensors")
        print("| Run | Mean over classes |\n|---|---|")
        ours = row("trainer", [trainer_score(top, side, seed) for seed in range(options.seeds)])
        best = max(
            row(
                f"PyTorch, at {rate:g}, crops from {crop:.0%}",
                [pytorch_score(top, side, 0, rate, crop)],
            )
            for rate, crop in ((1e-3, 0.8), (3e-3, 0.8), (1e-2, 0.8), (3e-3, 0.3))
        )
    return 0 if ours >= best - 3 else 1


if __name__ == "__main__":
    sys.exit(main())
