"""Runs yoke and its PyTorch baselines in turn, and prints medians, spreads and ratios.

The exit status is 1 if a target is missed.
"""

import argparse
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import (
    exported,
    growth,
    kernels,
    library,
    lost_node,
    parts,
    shards,
    strategies,
    training,
    watch,
)
from .results import HEADER, Comparison
from .runs import Bench, Failed

Suite = Callable[[Bench], Iterator[Comparison]]
ON_CPUS: list[Suite] = [
    *(
        training.cpu,
        training.scaling,
        training.balance,
        training.launch,
        training.memory,
        training.accuracy,
        training.telemetry,
    ),
    *(kernels.kernels, exported.exported, library.python, library.library),
    *(parts.all_reduce, parts.loader, shards.shards, parts.plugin),
    *(growth.ranks, growth.link, growth.data),
    *(strategies.asynchronous, strategies.local, strategies.pipeline, lost_node.lost_node),
    *(watch.watch, watch.watch_growth),
]
ON_A_GPU: list[Suite] = [
    *(training.gpu, kernels.gpu_kernels, training.gpu_accuracy),
    *(exported.gpu_exported, library.gpu_python, library.gpu_library),
]
SUITES = {suite.__name__.replace("_", "-"): suite for suite in ON_CPUS + ON_A_GPU}


def parse_options() -> argparse.Namespace:
    listing = "suites:\n" + "\n".join(
        f"  {name:14}{suite.__doc__}" for name, suite in SUITES.items()
    )
    parser = argparse.ArgumentParser(
        "bench",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help="the suites to run (default: all that this machine can run)",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, metavar="N", help="runs of each side (default 3)"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write every measurement to this file"
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which starts slowly"
    )
    fashion = os.environ.get("YOKE_TEST_DATA", "/usr/share/datasets/fashion-mnist")
    parser.add_argument(
        "--data",
        default=fashion,
        metavar="DIR",
        help="the folder with Fashion-MNIST's four .gz files",
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; there are {', '.join(SUITES)}")
    if options.rounds < 1:
        parser.error("--rounds takes a number from 1 up")
    if not Path(options.data, "train-images-idx3-ubyte.gz").exists():
        parser.error(f"Fashion-MNIST is not in {options.data}; give its folder with --data")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores")
    return options


def main() -> int:
    options = parse_options()
    bench = Bench(
        options.rounds, options.data, sorted(os.sched_getaffinity(0))[:2], not options.no_compile
    )
    machine = training.hardware() | {"pytorch": importlib.metadata.version("torch")}
    print(
        "; ".join(f"{name}: {value}" for name, value in machine.items()),
        HEADER,
        sep="\n\n",
        flush=True,
    )
    results, status = [], 0
    available = ON_CPUS + ON_A_GPU if "gpu" in machine else ON_CPUS
    for suite in [SUITES[name] for name in options.suites] or available:
        try:
            for comparison in suite(bench):
                print(*comparison.rows(), sep="\n", flush=True)
                status |= any(map(comparison.missed, comparison.targets))
                results.append({"suite": suite.__name__.replace("_", "-"), **comparison.as_json()})
                if options.json:
                    options.json.write_text(
                        json.dumps({"machine": machine, "results": results}, indent=2) + "\n"
                    )
        except Failed as error:
            print(f"bench: {error}", file=sys.stderr, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
