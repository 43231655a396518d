"""Counts optimizer steps and samples, for --yoke-out. No other part of the hook changes PyTorch."""

import sys
from typing import Any


class Counts:
    def __init__(self) -> None:
        self.steps = 0
        self.samples = 0
        self.installed = False

    def install(self) -> None:
        """Does nothing until the import of torch has ended."""
        torch: Any = sys.modules.get("torch")
        if self.installed or torch is None or getattr(torch.__spec__, "_initializing", False):
            return
        self.installed = True

        def count_step(*_: object) -> None:
            self.steps += 1

        # torch.compile would otherwise compile the optimizer again for each value of the count.
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_post_hook(torch._disable_dynamo(count_step))

        iterators = torch.utils.data.dataloader._BaseDataLoaderIter
        next_batch = iterators.__next__

        def count_batch(iterator: Any) -> Any:
            batch = next_batch(iterator)
            if torch.is_grad_enabled():  # Validation is not training.
                self.samples += getattr(iterator._index_sampler, "batch_size", None) or 0
            return batch

        iterators.__next__ = count_batch
