"""Usage: own_loop.py SCENE [NAME=VALUE...]. A user's script on the Python package.

A VALUE is a number or a word. The tests also import this, to run the same loop without yoke.
"""

import collections
import contextlib
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
import yoke
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader

SCRIPT = f"{sys.executable} {__file__}"
SAMPLES, BATCH = 100, 14  # The last batch has two samples, so some ranks get none of it.
OPTIMIZERS = [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"]
WAYS = {name: {"optimizer": name} for name in OPTIMIZERS} | {
    # Over two epochs, it magnifies rounding to 2e-5 in one process too.
    "LBFGS": {"optimizer": "LBFGS", "epochs": 1},
    "clip": {"clip": True},
    "accumulate": {"every": 3, "clip": True},
    "workers": {"workers": 2},
    "scaler": {"scaler": True, "clip": True},
    "scheduler": {"scheduler": True, "optimizer": "AdamW"},
    "train_step": {"train_step": True},
    "compile": {"backend": "aot_eager"},
    "autocast": {"autocast": True},
}
UNTIDY = {"noisy": True, "scheduler": True, "scaler": True, "workers": 2, "optimizer": "AdamW"}


class Model(nn.Module):
    def __init__(self, sparse=False, noisy=False):
        super().__init__()
        self.first = nn.Embedding(SAMPLES, 8, sparse=sparse)
        self.noise = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2)) if noisy else nn.Identity()
        self.second, self.third = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)
        self.third.weight = self.second.weight
        self.unused = nn.Linear(2, 2, bias=False)
        self.register_buffer("constant", torch.ones(8), persistent=False)

    def forward(self, indices, offsets):
        x = self.noise(self.first(indices) + offsets)
        return self.third(self.second(x).tanh()) * self.constant


class Data(torch.utils.data.Dataset):
    def __init__(self, noisy):
        self.noisy = noisy

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        noise = torch.rand(()).item() + random.random() + np.random.rand() if self.noisy else 0
        return index, torch.full((8,), noise), index % 8


class Tally:
    """An object of the user's own, whose state has many types."""

    def __init__(self):
        self.state = {"recent": collections.deque(maxlen=3), 7: (np.zeros(2), float("inf"))}

    def add(self, loss):
        self.state["recent"].append(loss)
        self.state[7][0][:] += loss.item()

    def total(self):
        return float(self.state[7][0][0])

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class OneProcess:
    """Has DataParallel's calls, and does what a plain PyTorch loop does."""

    def __init__(self, epochs, scaler):
        self.count, self.scaler, self.steps = epochs, scaler, 0
        self.sampler = [part.tolist() for part in torch.arange(SAMPLES).split(BATCH)]

    def keep(self, **objects):
        pass

    def epochs(self):
        return range(self.count)

    def batches(self, loader):
        return loader

    def backward(self, loss):
        loss.backward()
        return loss.detach() / self.scaler.get_scale()

    def step(self, optimizer, closure=None):
        return optimizer.step(closure) if closure else self.scaler.step(optimizer)


def train(world, after_step=lambda parallel: None, **way):
    """Returns the model, and the tally of the losses. With no world, yoke takes no part."""
    device = world.device if world else torch.device("cpu")
    name, noisy, every = way.get("optimizer", "SGD"), way.get("noisy"), way.get("every", 1)
    torch.manual_seed(world.rank if world else 0)
    model = Model(name == "SparseAdam", noisy)
    model.to(device, torch.float32 if way.get("autocast") else torch.float64)
    forward = torch.compile(model, backend=way["backend"]) if "backend" in way else model
    trained = model.first if name in ("SparseAdam", "Muon") else model
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 3}}.get(name, {})
    optimizer = getattr(torch.optim, name)(trained.parameters(), way.get("lr", 0.05), **options)
    scaler = torch.amp.GradScaler(device.type, growth_interval=3, enabled="scaler" in way)
    epochs = way.get("epochs", 2)
    if world:
        parallel = yoke.DataParallel(
            world,
            forward,
            optimizer,
            samples=SAMPLES,
            batch=BATCH,
            global_batch=BATCH,
            epochs=epochs,
            out=way.get("out", "run"),
            shuffle=bool(noisy),
            checkpoint_steps=way.get("checkpoint_steps", 0),
            scaler=scaler,
        )
    else:
        parallel = OneProcess(epochs, scaler)
    loader = DataLoader(
        Data(noisy), batch_sampler=parallel.sampler, num_workers=way.get("workers", 0)
    )
    tally, scheduler = Tally(), None
    parallel.keep(tally=tally)
    if "scheduler" in way:
        steps = epochs * len(loader)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, way.get("lr", 0.05), steps)
        parallel.keep(scheduler=scheduler)

    def loss_of(inputs):
        indices, offsets, labels = (each.to(device) for each in inputs)
        with torch.autocast(device.type, torch.bfloat16, enabled="autocast" in way):
            return nn.functional.cross_entropy(forward(indices, offsets), labels)

    def closure():
        optimizer.zero_grad()
        return parallel.backward(loss_of(batch))

    for _ in parallel.epochs():
        for number, batch in enumerate(parallel.batches(loader), 1):
            if name == "LBFGS":
                loss = parallel.step(optimizer, closure)
            elif "train_step" in way and world:
                loss = parallel.train_step(batch, loss_of)
            elif number % every != 0 and number < len(loader):
                loss_of(batch).backward()
                continue
            else:
                loss = parallel.backward(scaler.scale(loss_of(batch)))
                if "clip" in way:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.05)
                parallel.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            if scheduler:
                scheduler.step()
            tally.add(loss)
            after_step(parallel)
    return model, tally


def error_of(folder, **way):
    """Returns how far a run's weights are from one process's, as a part of the whole update.

    It also returns the sum of that process's losses.
    """
    (plain, tally), (start, _) = train(None, **way), train(None, epochs=0)
    ours = Model().to(plain.constant.dtype)
    ours.load_state_dict(load_file(f"{folder}/model.safetensors"), strict=True)
    ours, plain, start = (
        nn.utils.parameters_to_vector(each.parameters()).double() for each in (ours, plain, start)
    )
    return (ours.dist(plain) / start.dist(plain)).item(), tally.total()


def stop_after(step):
    def after_step(parallel):
        if parallel.steps == step:
            os.kill(os.getpid(), signal.SIGUSR1)

    return after_step


def every_way(world):
    for name, way in WAYS.items():
        _, tally = train(world, out=name, **way)
        Path(name, f"losses{world.rank}").write_text(str(tally.total()))


def every_optimizer_stops_and_resumes(world):
    for name in OPTIMIZERS:
        way = {"optimizer": name, "noisy": True, "epochs": 1}
        train(world, out=f"whole/{name}", **way)
        try:
            train(world, stop_after(3), out=f"parts/{name}", checkpoint_steps=3, **way)
        except yoke.Stopped:
            train(world, out=f"parts/{name}", **way)


def untidy(world, pause=0, stop=0, other_loader=0, **way):
    def after_step(parallel):
        stop_after(stop)(parallel)
        Path(f"step{parallel.steps}").touch()
        time.sleep(pause)

    # yoke knows nothing of this loader's worker.
    _other = iter(DataLoader(range(9), num_workers=1)) if other_loader else None
    try:
        _, tally = train(world, after_step, **UNTIDY | way)
        world.say(f"tally {tally.state}")
    finally:
        time.sleep(2 * pause * world.rank)
        print(f"finally on rank {world.rank}")


def plain(world, **way):
    train(world, **way)


def small(world, model=None, **options):
    model = nn.Linear(2, 1).to(world.device) if model is None else model
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"samples": 40, "batch": 2, "epochs": 3, "out": "run"} | options
    parallel = yoke.DataParallel(world, model, optimizer, **options)

    def step():
        optimizer.zero_grad()
        parallel.backward(model(torch.ones(1, 2, device=world.device)).square().mean())
        parallel.step(optimizer)

    return parallel, step


def validate(world):
    parallel, step = small(world, epochs=2)
    large, tiny = parallel.validation(11), parallel.validation(1)
    for epoch in parallel.epochs():
        for _ in parallel.batches():
            step()
            if parallel.steps == 3:
                tiny.log(early=sum(len(indices) for indices in tiny))
        seen = [
            index for indices in DataLoader(range(11), batch_sampler=large) for index in indices
        ]
        print(large.log(index=sum(seen) + epoch * len(seen), count=len(seen)), flush=True)


def leave_early(world):
    from tqdm import tqdm

    def run(out, wrap, leave):
        parallel, step = small(world, out=out)
        for epoch in wrap(parallel.epochs()):
            for _ in wrap(parallel.batches()):
                step()
                if parallel.steps % 2 == 0:
                    break
            if epoch == 1 and leave():
                return

    run("break", iter, lambda: True)
    world.barrier()
    assert Path("break/model.safetensors").exists()
    run("tqdm", lambda loop: tqdm(loop, disable=True), lambda: True)
    for out, wrap in (("raise", iter), ("tqdm raise", lambda loop: tqdm(loop, disable=True))):
        with contextlib.suppress(ZeroDivisionError):
            run(out, wrap, lambda: 1 / 0)


def fail(world, how):
    parallel, step = small(world, batch=0 if how == "input" else 2)
    for _ in parallel.epochs():
        for _ in parallel.batches():
            if parallel.steps == 3 and world.rank == 1:
                if how == "exit":
                    sys.exit(0)
                raise KeyError("a made-up fault")
            step()


def wait_beside_a_thread(world):
    """Rank 1 comes to the barrier only once a thread of rank 0 has run while that rank waits."""
    if world.rank == 0:
        threading.Timer(0.5, Path("ran").touch).start()
    while world.rank == 1 and not Path("ran").exists():
        time.sleep(0.01)
    world.barrier()
    assert world.sum(torch.tensor([world.rank + 1])).item() == 3


if __name__ == "__main__":
    words = dict(word.split("=") for word in sys.argv[2:])
    arguments = {name: json.loads(x) if x[0].isdigit() else x for name, x in words.items()}
    globals()[sys.argv[1]](yoke.join_world(), **arguments)
