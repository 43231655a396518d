"""Usage: torchrun all_reduce.py COUNT...

Prints, as JSON, the median seconds that Gloo takes to all-reduce each COUNT floats.
"""

import json
import statistics
import sys
import time

import torch
from torch import distributed as dist


def seconds_for(count: int) -> float:
    values, times = torch.zeros(count), []
    for _ in range(max(5, min(300, 30_000_000 // count))):
        start = time.perf_counter()
        dist.all_reduce(values)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    medians = [seconds_for(int(count)) for count in sys.argv[1:]]
    if dist.get_rank() == 0:
        print(json.dumps(medians))
    dist.destroy_process_group()
