#!/usr/bin/env python3
"""Trains on Fashion-MNIST to the end, and prints test accuracy as Markdown tables.

`scaling` trains mlp on 1, 8 and 32 ranks, with and without learning-rate scaling. `recipes` trains
sepcnn and resnet20 with no flags. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(os.environ.get("YOKE_BUILD", Path(__file__).resolve().parents[1] / "build"))
SEEDS = (1, 2, 3)


def accuracy(ranks: int, *flags: str) -> float:
    """Returns the test accuracy, in percent, after a whole run on CPU ranks."""
    with tempfile.TemporaryDirectory() as out:
        launch = [str(BUILD / "bin/yrun"), "--yoke-local", f"-n{ranks}", str(BUILD / "bin/trainer")]
        done = subprocess.run(
            [*launch, "--out", out, *flags],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        score = json.loads(Path(out, "summary.json").read_text())["eval"]
    return float(100 * score["correct"] / score["total"])


def mlp_cell(ranks: int, *flags: str) -> tuple[float, str]:
    common = ("--model", "mlp", "--batch-per-gpu", "64", "--epochs", "10", *flags)
    scores = [accuracy(ranks, *common, "--seed", str(seed)) for seed in SEEDS]
    mean = statistics.mean(scores)
    return mean, f"{mean:.2f}% ({min(scores):.2f} to {max(scores):.2f})"


def scaling() -> bool:
    print("| Ranks | Global batch | Default scaling and warm-up | `--lr-scaling none` |")
    print("|---|---|---|---|")
    alone, cell = mlp_cell(1)
    print(f"| 1 | 64 | {cell} | the same |", flush=True)
    met = True
    for ranks, allowed_loss in ((8, 0.5), (32, 2.0)):
        mean, cell = mlp_cell(ranks)
        unscaled = mlp_cell(ranks, "--lr-scaling", "none")[1]
        print(f"| {ranks} | {64 * ranks:,} | {cell} | {unscaled} |", flush=True)
        met &= mean >= alone - allowed_loss
    return met


def recipes() -> bool:
    print("| Model | Ranks | Accuracy | Target |")
    print("|---|---|---|---|")
    met = True
    for model, target in (("sepcnn", 91), ("resnet20", 93)):
        score = accuracy(2, "--model", model)
        print(f"| `{model}` | 2 | {score:.2f}% | {target}% |", flush=True)
        met &= score >= target
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("scaling", "recipes"))
    tables = {"scaling": scaling, "recipes": recipes}
    met = tables[parser.parse_args().table]()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
