"""A DDP script whose training step takes about 10 ms.

Usage: steady.py run|hang

Once it is warm, rank 0 prints the time on the monotonic clock. With "run", it later prints its mean
step time in seconds. With "hang", it stops taking part.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

STEPS = 500


def main() -> None:
    dist.init_process_group("gloo")
    layers = [torch.nn.Linear(256, 256) for _ in range(3)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(128, 256)

    def train(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return (time.perf_counter() - began) / steps

    def tell(number: float) -> None:
        if dist.get_rank() == 0:
            print(number, flush=True)

    train(100)
    tell(time.monotonic())
    if sys.argv[1] == "hang" and dist.get_rank() == 0:
        time.sleep(1000)
    tell(train(STEPS))
    sys.stdin.read()  # The benchmark looks at the processes first.
    os._exit(0)


if __name__ == "__main__":
    main()
