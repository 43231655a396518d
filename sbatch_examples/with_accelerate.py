"""An Accelerate script. It does not mention yoke or Slurm."""

import gc

import torch
from accelerate import Accelerator, PartialState


def train() -> None:
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    layer = torch.nn.Linear(8, 1)
    model, optimizer, loader = accelerator.prepare(
        layer,
        torch.optim.SGD(layer.parameters(), lr=0.1),
        torch.utils.data.DataLoader(torch.randn(512, 8), batch_size=16),
    )
    for x in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)))
        optimizer.step()
    weights = accelerator.gather(layer.weight.detach())
    if accelerator.is_main_process:
        print(f"{sum(torch.equal(each, weights[0]) for each in weights)} ranks agree")


if __name__ == "__main__":
    train()
    # Gloo can deadlock if the model is freed after the process group is destroyed.
    gc.collect()
    PartialState().destroy_process_group()
