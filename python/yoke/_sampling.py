"""Gives a DataLoader this rank's batches, for training and for validation."""

import os
import random
from collections.abc import Callable, Iterator, Sized
from typing import Any, SupportsFloat

import numpy as np
import torch

from ._native import core
from ._world import World


def seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


class Batch(list[int]):
    """Holds a batch's indices, and prepares the worker that unpickles it.

    A worker's own seed would make a sample's augmentation depend on where the run last resumed.
    """

    def __init__(self, indices: Any, seed: int) -> None:
        super().__init__(indices)
        self.seed = seed + 1 + self[0]  # No other batch of the epoch begins with this sample.

    def __reduce__(self) -> tuple[Any, ...]:
        return receive_batch, (list(self), self.seed, os.getpid())


def receive_batch(indices: list[int], seed: int, rank_process: int) -> list[int]:
    if torch.utils.data.get_worker_info() is not None:
        core().shield_worker(rank_process)
        torch.default_generator.manual_seed(seed % 2**64)
        seed_python_and_numpy(seed)
    return indices


class Sampler(Sized):
    """Is a DataLoader's `batch_sampler`. Its length is the number of batches in a whole epoch."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._list_batches: Callable[[], list[torch.Tensor]] | None = None
        self._seed = 0
        self._was_used = False

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[list[int]]:
        if self._list_batches is None:
            raise RuntimeError("loop over parallel.batches(loader), and not over the loader itself")
        self._was_used = True
        return (Batch(indices.tolist(), self._seed) for indices in self._list_batches())


class Validation(Sized):
    """Gives this rank its batches of a validation set, and sums the ranks' results.

    It is a DataLoader's `batch_sampler`, or gives lists of indices by itself. Each sample goes to
    exactly one rank, so a rank may get none.
    """

    def __init__(
        self, world: World, samples: int, batch: int, log: Callable[[str, float], None]
    ) -> None:
        if samples < 1 or batch < 1:
            raise ValueError(f"a validation needs samples and a batch, not {samples} and {batch}")
        self._world, self._samples, self._log = world, samples, log
        first, end = (samples * rank // world.size for rank in (world.rank, world.rank + 1))
        self._batches = [range(i, min(i + batch, end)) for i in range(first, end, batch)]
        self._is_complete = False

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        for indices in self._batches:
            self._is_complete = False
            yield Batch(indices, 0)
        self._is_complete = True

    def log(self, **sums: SupportsFloat) -> dict[str, float]:
        """Collective: takes sums over this rank's samples, and returns means over all samples.

        Within the loop over the epochs, they are also logged for `yoke report`.
        """
        if not self._is_complete:
            raise RuntimeError(
                "log() takes sums over all of this Validation's batches, and they have not been run"
            )
        names = sorted(sums)
        own = torch.tensor([float(sums[name]) for name in names], dtype=torch.float64)
        means = dict(zip(names, (self._world.sum(own) / self._samples).tolist(), strict=True))
        for name, mean in means.items():
            self._log(name, mean)
        return {name: means[name] for name in sums}
