"""A DistributedDataParallel script as written for torchrun. It does not mention yoke or Slurm."""

import gc
import os

import torch
import torch.distributed as dist


def train(device: torch.device) -> None:
    torch.manual_seed(dist.get_rank())
    layer = torch.nn.Linear(8, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(20):
        x = torch.randn(32, 8, device=device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
        optimizer.step()

    weights = [torch.empty_like(layer.weight) for _ in range(dist.get_world_size())]
    dist.all_gather(weights, layer.weight.detach())
    if dist.get_rank() == 0:
        print(f"{sum(torch.equal(other, weights[0]) for other in weights)} ranks agree")


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", init_method="env://")
    train(device)
    # The model must be freed before the process group, or its threads outlive the interpreter.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
