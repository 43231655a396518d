"""A training script that knows nothing of yoke, and can be told to misbehave.

Usage: watched.py ddp|compiled|lightning|transformers [FAULT [SECONDS]]

Rank 2, or the last one, commits the fault in its tenth step. Each rank then prints its process.
Training ends after SECONDS.

With the FAULT "as-told", that rank commits a fault for as long as a file of the fault's name
exists, and every rank saves on TERM. With "timed", rank 0 writes down the time of each step.
"""

import ctypes
import gc
import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

gc.disable()  # Collecting takes a fifth of the time of the imports.

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

FRAMEWORK, FAULT, SECONDS = (*sys.argv[1:], *("ddp", "none", 1000)[len(sys.argv) - 1 :])
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
AT_FAULT = min(2, SIZE - 1) == RANK
ON_GPU = os.environ.get("WATCHED_ON") == "gpu"
DEVICE = torch.device("cuda", int(os.environ["YOKE_DEVICE"])) if ON_GPU else torch.device("cpu")
BATCH, STEP_SECONDS = 4, 0.02


def tell(text):
    os.write(1, f"{text}\n".encode())


def wait_for_imports():
    """On a busy machine, the ranks finish their imports further apart than a short stall time."""
    gc.freeze()
    gc.enable()
    name = f"imported-{os.environ['MASTER_PORT']}-"
    Path(f"{name}{RANK}").touch()
    while len(list(Path().glob(f"{name}*"))) < SIZE:
        time.sleep(0.05)


def cut_network():
    """Has the kernel drop every packet that reaches this process's TCP sockets."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    program, attach_filter = struct.pack("HP", 1, ctypes.addressof(drop_all)), 26
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError), socket.socket(fileno=os.dup(int(fd))) as each:
            if each.family != socket.AF_UNIX:
                each.setsockopt(socket.SOL_SOCKET, attach_filter, program)


def load_shard():
    time.sleep(1000)


def validate():
    time.sleep(5)


def sleep_while_told():
    while Path("sleep").exists():
        time.sleep(0.05)


def hold_gil_while_told():
    if Path("gil").exists():
        ctypes.PyDLL(None).system(b"while test -e gil; do sleep 0.1; done")


def pause_when_told(step):
    """Holds all ranks in one training step, outside its collectives."""
    if AT_FAULT and Path("pause").exists():
        Path(f"pause-{step + 1}").touch()
    if Path(f"pause-{step}").exists():
        tell(f"rank {RANK} has paused")
        time.sleep(1000)


def commit_fault():
    Path("fault-time").write_text(str(time.monotonic()))
    if FAULT == "raise":
        raise ValueError("a made-up fault")
    if FAULT == "crash":
        ctypes.string_at(0)
    if FAULT == "leave":
        os._exit(0)
    if FAULT == "sleep":
        load_shard()
    if FAULT == "gil":
        ctypes.PyDLL(None).sleep(1000)
    if FAULT == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if FAULT == "broadcast":
        dist.broadcast(torch.zeros(3, device=DEVICE), 0)
    if FAULT == "network":
        cut_network()


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return int(float(SECONDS) / STEP_SECONDS) * BATCH * SIZE

    def __getitem__(self, index):
        if AT_FAULT and (FAULT == "slow" or Path("slow").exists()):
            time.sleep(9 * STEP_SECONDS / BATCH)
        return {"x": torch.full((8,), index % 7.0)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
        self.steps = 0

    @torch.compiler.disable
    def work(self):
        self.steps += 1
        time.sleep(STEP_SECONDS)
        if FAULT == "timed" and RANK == 0:
            with Path(f"step-times-{SIZE}").open("a") as file:
                print(time.monotonic(), file=file)
        if self.steps == 10:
            tell(f"rank {RANK} is process {os.getpid()}")
            if FAULT == "shape":
                dist.all_reduce(torch.zeros(100_000 if AT_FAULT else 3, device=DEVICE))
            if AT_FAULT:
                commit_fault()
        if FAULT == "validate" and AT_FAULT and self.steps % 50 == 0:
            validate()
        if FAULT == "as-told" and AT_FAULT:
            # The watch would take two waits in one line for the same, and note only the first.
            sleep_while_told()
            hold_gil_while_told()
            Path("step").touch()
        pause_when_told(self.steps)

    def forward(self, x):
        self.work()
        return {"loss": self.layer(x).square().mean() / 1000}


def save_and_exit(*_):
    time.sleep(3 if RANK == 0 else 0)
    tell(f"rank {RANK} has saved")
    sys.exit(3)


def train_plainly():
    workers = 1 if FAULT == "save" else 0
    model = torch.nn.parallel.DistributedDataParallel(Model().to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = optimizer.step
    if FRAMEWORK == "compiled":
        backend = "inductor" if ON_GPU else "eager"
        model, step = torch.compile(model, backend=backend), torch.compile(step, backend=backend)
    sampler = torch.utils.data.DistributedSampler(Data())
    for batch in torch.utils.data.DataLoader(Data(), BATCH, sampler=sampler, num_workers=workers):
        optimizer.zero_grad()
        loss = model(batch["x"].to(DEVICE))["loss"]
        loss.backward()
        step()
        loss.item()


def train_with_ddp():
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    torch.optim.SGD(Model().parameters())  # The first optimizer imports for a second or more.
    wait_for_imports()
    if FAULT == "late" and AT_FAULT:
        load_shard()
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    try:
        train_plainly()
        gc.collect()  # The model must be freed before the process group.
        dist.barrier()
    finally:
        dist.destroy_process_group()


def train_with_lightning():
    import lightning

    class Module(Model, lightning.LightningModule):
        def training_step(self, batch):
            return self(batch["x"])["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    wait_for_imports()
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(
        accelerator="cpu", devices=devices, num_nodes=SIZE // devices, max_epochs=1, **quiet
    ).fit(Module(), torch.utils.data.DataLoader(Data(), BATCH))


def train_with_transformers():
    from transformers import Trainer, TrainingArguments

    wait_for_imports()
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        use_cpu=True,
        ddp_backend="gloo",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    Trainer(Model(), arguments, train_dataset=Data()).train()


if __name__ == "__main__":
    if FAULT in ("save", "as-told"):
        signal.signal(signal.SIGTERM, save_and_exit)
    others = {"lightning": train_with_lightning, "transformers": train_with_transformers}
    others.get(FRAMEWORK, train_with_ddp)()
