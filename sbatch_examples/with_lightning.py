"""A Lightning script as written for torchrun. It does not mention yoke or Slurm."""

import os

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(x), x.sum(1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self) -> None:
        weights = self.all_gather(self.layer.weight)
        self.print(f"{sum(torch.equal(each, weights[0]) for each in weights)} ranks agree")


if __name__ == "__main__":
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    nodes = int(os.environ["WORLD_SIZE"]) // devices
    trainer = lightning.Trainer(devices=devices, num_nodes=nodes, max_epochs=1, barebones=True)
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(512, 8), batch_size=16))
