#!/usr/bin/env python3
"""Trains on Fashion-MNIST to the end, and prints test accuracy as Markdown tables.

`scaling` trains mlp on 1, 8 and 32 ranks, with and without learning-rate scaling. `recipes` trains
sepcnn and resnet20 with no flags. `large-batches` trains all three with Muon and LARS, and
`strategies` trains mlp on 8 ranks in each way. The exit status is 1 if a target is missed.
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


def large_batches() -> bool:
    """The weights do not depend on the ranks without batch norm, so one stands in for 128."""
    print("| Model | Ranks | Flags | Accuracy |")
    print("|---|---|---|---|")

    def row(model: str, ranks: int, flags: str) -> float:
        if model == "mlp":
            score, cell = mlp_cell(ranks, *flags.split())
        else:
            score = accuracy(ranks, "--model", model, *flags.split())
            cell = f"{score:.2f}%"
        print(f"| `{model}` | {ranks} | {flags} | {cell} |", flush=True)
        return score

    muon, lars = "--optimizer muon", "--optimizer lars"
    met = row("mlp", 1, muon) - 0.3 <= row("mlp", 32, muon)
    met &= row("mlp", 1, "") <= row("mlp", 1, f"{muon} --batch-per-gpu 8192")
    row("mlp", 1, f"{lars} --batch-per-gpu 2048")
    for model in ("sepcnn", "resnet20"):
        # Batch norm then sees what it would on 16 ranks.
        large = f"{muon} --global-batch 2048 --micro-batch 128"
        met &= row(model, 1, "") - 0.5 <= row(model, 2, large)
    return met


def strategies() -> bool:
    print("| Flags | Accuracy |")
    print("|---|---|")
    means = []
    for flags in ("", "--strategy async", "--strategy local", "--reduce adasum"):
        mean, cell = mlp_cell(8, *flags.split())
        print(f"| {flags} | {cell} |", flush=True)
        means.append(mean)
    return means[1] >= means[0] - 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = {
        "scaling": scaling,
        "recipes": recipes,
        "large-batches": large_batches,
        "strategies": strategies,
    }
    parser.add_argument("table", choices=tables)
    met = tables[parser.parse_args().table]()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
