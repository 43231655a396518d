"""These suites compare exported models with a built-in one, and with torchrun and DDP."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from .results import Comparison, in_turn
from .runs import PEERS, Bench, Work, output_of
from .training import compare_throughput, cpu_has_bf16, gpu_work, throughput

# With these flags, every side does the same work in a training step.
PLAIN_SGD = ("--optimizer=sgd", "--clip=0", "--weight-decay=0", "--augment=none")


@contextmanager
def exporting(work: Work) -> Iterator[Work]:
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/{work.model}.pt2"
        output_of([sys.executable, str(PEERS / "export.py"), work.model, work.data, file])
        yield replace(work, model_file=file)


def compare_exported(bench: Bench, resnet: Work, vit: Work) -> Iterator[Comparison]:
    built_in = replace(resnet, model="resnet18", flags=PLAIN_SGD)
    with exporting(built_in) as work:
        sides = {
            "exported": partial(throughput, work, "yoke"),
            "built in": partial(throughput, built_in, "yoke"),
        }
        title = f"`resnet18`, {work.ranks} x {work.batch}, {work.precision}"
        yield Comparison(title, "images/s", in_turn(bench.rounds, sides)[0], {"built in": 0.95})
    with exporting(replace(vit, model="vit", flags=PLAIN_SGD)) as work:
        yield compare_throughput(bench, work, ("stock", "tuned"), {"tuned": 1.1})


def exported(bench: Bench) -> Iterator[Comparison]:
    """throughput of exported models on two CPU ranks"""
    precision = "bf16" if cpu_has_bf16() else "fp32"
    work = Work("", "synthetic:3x64x64:10:100000", 32, 24, 4, 2, bench.cores, precision)
    yield from compare_exported(bench, work, replace(work, data=bench.data, steps=250, warm_up=30))


def gpu_exported(bench: Bench) -> Iterator[Comparison]:
    """throughput of exported models on one GPU"""
    yield from compare_exported(bench, gpu_work(bench, "resnet50"), gpu_work(bench, "sepcnn"))
