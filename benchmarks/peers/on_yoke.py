"""Trains as train.py's tuned side does, with yoke.DataParallel in place of DDP. The sides are:

python           backward() and step()
python-compiled  the same, with torch.compile
python-graphs    train_step(), which a GPU replays from a CUDA graph
"""

import torch
import train
import yoke
from batches import InMemory
from torch import Tensor, nn


class Run(train.Run):
    def wrap_model(self) -> nn.Module:
        if self.options.side == "python-compiled":
            return train.compiled(self.model, self.device)
        return self.model

    def fit_on(self, world: yoke.World) -> None:
        memory = InMemory(self.train, self.recipe.augment, self.device)
        parallel = yoke.DataParallel(
            world,
            self.model,
            self.optimizer,
            samples=len(memory.labels),
            batch=self.options.batch,
            epochs=1000,
            out=self.options.out,
            scaling="none",  # set_learning_rate() has scaled it.
            drop_last=True,
        )

        def mean_loss(inputs: list[Tensor]) -> Tensor:
            return self.loss(*memory.take(inputs[0]))

        for _ in parallel.epochs():
            for indices in parallel.batches():
                self.set_learning_rate(parallel.steps)
                if self.options.side == "python-graphs":
                    parallel.train_step([indices], mean_loss)
                else:
                    self.optimizer.zero_grad()
                    parallel.backward(mean_loss([indices.to(self.device, non_blocking=True)]))
                    parallel.step(self.optimizer)
                if parallel.steps == self.options.steps:
                    return


def main() -> None:
    options = train.parse_options(__doc__, ("python", "python-compiled", "python-graphs"))
    train.prepare_process(options.device == "cuda")
    world = yoke.join_world(device=options.device)
    torch.manual_seed(world.rank)
    Run(options, world.device).fit_on(world)


if __name__ == "__main__":
    main()
