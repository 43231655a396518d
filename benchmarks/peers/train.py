"""Trains one of the trainer's models under torchrun, as a baseline for the benchmarks.

It writes timing.jsonl and summary.json as the trainer does. The sides are:

stock     DDP and a DataLoader, as PyTorch's tutorials teach them
tuned     every eager-mode setting that helps the trainer: see prepare_process, models.py and
          batches.InMemory
compiled  tuned, with torch.compile
graphs    tuned, with the whole training step in a CUDA graph
compiled-graphs  tuned, with torch.compile, and the whole training step in a CUDA graph
"""

import argparse
import ctypes
import gc
import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import batches
import models
import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def prepare_process(on_gpu: bool) -> None:
    """Caches freed memory, binds a CPU rank to its own core, and turns on cuDNN's autotuner."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
    torch.backends.cudnn.benchmark = True
    gc.disable()
    if not on_gpu:
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[RANK % len(cores)]})
        torch.set_num_threads(1)


def compiled(model: nn.Module, device: torch.device) -> nn.Module:
    return torch.compile(model, mode="reduce-overhead" if device.type == "cuda" else None)


def with_cuda_graph(step: Callable[[Tensor], None]) -> Callable[[Tensor], None]:
    graph = torch.cuda.CUDAGraph()
    seen: list[Tensor] = []

    def replay(indexes: Tensor) -> None:
        if len(seen) < 3:
            seen.append(indexes.clone())
            step(seen[-1])
            if len(seen) == 3:
                with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                    step(seen[-1])
        else:
            seen[-1].copy_(indexes)
            graph.replay()

    return replay


class Run:
    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self.options, self.device, self.recipe = options, device, models.RECIPES[options.model]
        self.tuned = options.side != "stock"
        self.replays = options.side in ("graphs", "compiled-graphs")
        self.train, self.test, classes = batches.read(options.data)
        _, side, _, channels = self.train.pixels.shape
        self.model = models.build(options.model, channels, side, classes, self.tuned).to(device)
        self.forward = self.wrap_model()
        self.optimizer = self.sgd()

    def wrap_model(self) -> nn.Module:
        if not self.tuned:
            return DistributedDataParallel(self.model)
        model = self.model
        if RANKS > 1:
            # Each bucket holds a quarter of the model, as in the trainer. torch.compile accepts no
            # bucket under 1 MiB.
            least = 1 if self.options.side == "compiled" else 0.5
            megabytes = min(max(sum(p.nbytes for p in model.parameters()) / 4 / 2**20, least), 25)
            model = DistributedDataParallel(
                model,
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
                bucket_cap_mb=megabytes,
            )
        if self.options.side == "compiled":
            return compiled(model, self.device)
        if self.options.side == "compiled-graphs":
            return torch.compile(model, dynamic=False)
        return model

    def sgd(self) -> torch.optim.SGD:
        groups = [
            {
                "params": [p for p in self.model.parameters() if (p.dim() > 1) == decayed],
                "weight_decay": decay,
            }
            for decayed, decay in ((True, self.recipe.weight_decay), (False, 0))
        ]
        # A CUDA graph reads this tensor again at each replay.
        self.learning_rate = torch.zeros((), device=self.device)
        return torch.optim.SGD(
            groups if self.recipe.weight_decay else self.model.parameters(),
            self.learning_rate if self.replays else 0,
            momentum=0.9,
            nesterov=self.recipe.nesterov,
            fused=self.tuned or None,
        )

    def set_learning_rate(self, step: int) -> None:
        """Follows the trainer's schedule: a linear warm-up, and then a cosine decay."""
        factor = self.options.batch * RANKS / self.recipe.reference_batch
        done, warmup = step / self.options.steps, max(0, math.log2(factor)) / 20
        if done < warmup:
            learning_rate = self.recipe.learning_rate * (1 + (factor - 1) * done / warmup)
        else:
            cosine = math.cos(math.pi * (done - warmup) / (1 - warmup))
            learning_rate = self.recipe.learning_rate * factor * (1 + cosine) / 2
        if self.replays:
            self.learning_rate.fill_(learning_rate)
        else:
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.device.type, torch.bfloat16, self.tuned and self.options.precision == "bf16"
        )

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with self.autocast():
            heads = self.forward(images)
            loss, *auxiliary = (
                F.cross_entropy(head, labels, label_smoothing=self.recipe.label_smoothing)
                for head in (heads if isinstance(heads, tuple) else (heads,))
            )
        for each in auxiliary:
            loss = loss + self.recipe.auxiliary_weight * each
        return loss

    def train_step(self, images: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(images, labels).backward()
        self.optimizer.step()

    def make_step(self) -> Callable[[], None]:
        if not self.tuned:
            loader = batches.from_data_loader(
                self.train, self.options.batch, self.recipe.augment, self.device
            )
            return lambda: self.train_step(*next(loader))
        memory = batches.InMemory(self.train, self.recipe.augment, self.device)
        order = memory.indexes(self.options.batch, RANK, RANKS)

        compiles = self.options.side == "compiled-graphs"
        take = torch.compile(memory.take, dynamic=False) if compiles else memory.take

        def step(indexes: Tensor) -> None:
            self.train_step(*take(indexes))

        run = with_cuda_graph(step) if self.replays else step
        return lambda: run(next(order))

    def fit(self) -> None:
        step, start = self.make_step(), time.perf_counter()
        for number in range(1, self.options.steps + 1):
            self.set_learning_rate(number - 1)
            step()
            if number in (1, self.options.warm_up, self.options.steps) and RANK == 0:
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                samples, seconds = number * self.options.batch * RANKS, time.perf_counter() - start
                with Path(self.options.out, "timing.jsonl").open("a") as timing:
                    print(
                        json.dumps({"step": number, "samples": samples, "seconds": seconds}),
                        file=timing,
                    )

    def score(self) -> dict[str, int]:
        memory = batches.InMemory(self.train, False, self.device)
        correct = 0
        with torch.no_grad(), self.autocast():
            for pixels, labels in zip(
                self.test.pixels.split(128), self.test.labels.split(128), strict=True
            ):
                logits = self.model.eval()(memory.normalised(pixels.to(self.device)))
                correct += int((logits.argmax(1).cpu() == labels).sum())
        return {"correct": correct, "total": len(self.test.labels)}


def parse_options(description: str, sides: tuple[str, ...]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("side", choices=sides)
    for name in ("model", "data", "device", "precision", "out"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("batch", "steps", "warm-up"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--score", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__, ("stock", "tuned", "compiled", "graphs", "compiled-graphs"))
    on_gpu = options.device == "cuda"
    if options.side != "stock":
        prepare_process(on_gpu)
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    if options.side.endswith("graphs"):
        torch.cuda.set_stream(torch.cuda.Stream())
    dist.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(RANK)
    run = Run(options, device)
    run.fit()
    if options.score and RANK == 0:
        Path(options.out, "summary.json").write_text(json.dumps({"eval": run.score()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
