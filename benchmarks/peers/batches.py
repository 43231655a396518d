"""The PyTorch baselines get their batches from a DataLoader, or from the device's memory."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from torchvision import transforms


@dataclass
class Samples:
    pixels: Tensor  # uint8, with the dimensions sample, row, column and channel
    labels: Tensor


def read(data: str) -> tuple[Samples, Samples, int]:
    """Returns the training set, the test set and the number of classes.

    `data` is Fashion-MNIST's folder, or synthetic:CxHxW:CLASSES:SAMPLES.
    """
    if data.startswith("synthetic:"):
        _, shape, classes, count = data.split(":")
        channels, height, width = map(int, shape.split("x"))
        stored = min(int(count), 2048)
        pixels = torch.randint(256, (stored, height, width, channels), dtype=torch.uint8)
        labels = torch.arange(int(count)) % int(classes)
        return Samples(pixels, labels), Samples(pixels[:16], labels[:16]), int(classes)

    def array(name: str, header: int) -> Tensor:
        return torch.from_numpy(
            np.frombuffer(gzip.decompress(Path(data, name).read_bytes())[header:], np.uint8).copy()
        )

    train, test = (
        Samples(
            array(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 28, 28, 1),
            array(f"{part}-labels-idx1-ubyte.gz", 8).long(),
        )
        for part in ("train", "t10k")
    )
    return train, test, 10


def statistics(samples: Samples) -> tuple[float, float]:
    some = samples.pixels.flatten()[: 4 << 20].float() / 255
    return some.mean().item(), some.std().item()


def crop_padding(samples: Samples) -> int:
    """Returns how many pixels a padded crop may shift an image."""
    return int((samples.pixels.size(1) + 4) // 8)


class ImageDataset(Dataset):
    """Works like torchvision's FashionMNIST, with the transforms of PyTorch's tutorials."""

    def __init__(self, samples: Samples, augment: bool) -> None:
        self.samples = samples
        crop = transforms.RandomCrop(samples.pixels.size(1), crop_padding(samples))
        steps = [crop, transforms.RandomHorizontalFlip()] if augment else []
        self.transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize(*statistics(samples))]
        )

    def __len__(self) -> int:
        return len(self.samples.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        pixels = self.samples.pixels[index % len(self.samples.pixels)]
        image = self.transform(Image.fromarray(pixels.squeeze(2).numpy()))
        return image, int(self.samples.labels[index])


def from_data_loader(
    samples: Samples, batch: int, augment: bool, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields batches from a DataLoader.

    On a GPU it has four workers, as in PyTorch's ImageNet example. CPU ranks have no spare core for
    a worker.
    """
    dataset = ImageDataset(samples, augment)
    sampler = DistributedSampler(dataset)
    on_gpu = device.type == "cuda"
    loader = DataLoader(dataset, batch, sampler=sampler, num_workers=4 * on_gpu, pin_memory=on_gpu)
    for epoch in range(1 << 30):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            yield images.to(device), labels.to(device)


class InMemory:
    """Keeps all samples on the device, and augments a batch at a time.

    The host never waits for the device, so a CUDA graph can capture take().
    """

    def __init__(self, samples: Samples, augment: bool, device: torch.device) -> None:
        self.mean, self.deviation = statistics(samples)
        self.side, self.padding = samples.pixels.size(1), crop_padding(samples) * augment
        self.pixels = F.pad(samples.pixels.to(device), (0, 0, *[self.padding] * 4))
        self.labels = samples.labels.to(device)
        self.positions = torch.arange(self.side, device=device)

    def indexes(self, batch: int, rank: int, ranks: int) -> Iterator[Tensor]:
        """Yields this rank's indexes for each batch. An epoch's incomplete batch is dropped."""
        shared = torch.Generator().manual_seed(0)
        while True:
            order = torch.randperm(len(self.labels), generator=shared).to(self.labels.device)
            usable = len(order) // (batch * ranks) * batch * ranks
            yield from order[:usable].view(-1, ranks, batch)[:, rank]

    def take(self, indexes: Tensor) -> tuple[Tensor, Tensor]:
        stored = indexes % len(self.pixels)
        if self.padding:
            top, left = torch.randint(
                2 * self.padding + 1, (2, len(indexes), 1), device=indexes.device
            )
            flipped = torch.rand(len(indexes), 1, device=indexes.device) < 0.5
            columns = left + torch.where(flipped, self.side - 1 - self.positions, self.positions)
            pixels = self.pixels[
                stored[:, None, None], (top + self.positions)[:, :, None], columns[:, None, :]
            ]
        else:
            pixels = self.pixels.index_select(0, stored)
        return self.normalised(pixels), self.labels[indexes]

    def normalised(self, pixels: Tensor) -> Tensor:
        return pixels.float().sub_(255 * self.mean).div_(255 * self.deviation).permute(0, 3, 1, 2)
