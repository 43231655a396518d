"""Usage: loader.py FOLDER

Prints, as JSON, the throughput of torchvision's data loader in each of two epochs. The transforms
are those of PyTorch's ImageNet example. The data loader has no workers, because it is measured on
one core.
"""

import json
import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def main() -> None:
    torch.set_num_threads(1)
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    loader = DataLoader(
        datasets.ImageFolder(sys.argv[1], transforms.Compose(steps)), 32, shuffle=True
    )
    throughputs = []
    for _ in range(2):
        start = time.perf_counter()
        throughputs.append(sum(len(labels) for _, labels in loader) / (time.perf_counter() - start))
    print(json.dumps({"images_per_second": throughputs}))


if __name__ == "__main__":
    main()
