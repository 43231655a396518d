"""The thread that looks at the main thread and the flight recorders, about 15 times a second.

It sends the watcher a beat twice a second, and its stacks when the watcher asks for them. It needs
the GIL for that. If it falls silent, the watcher has faulthandler write the stacks to the socket.
"""

import faulthandler
import os
import random
import time
from _thread import LockType, get_ident, get_native_id
from collections import Counter
from typing import Any

from . import recorder
from .counting import Counts
from .link import Link
from .stacks import Frame, current_frames, fatal_exception, stack_of

SAMPLE_PERIOD = 1 / 15
BEAT_PERIOD = 0.5
# A straggler's stack covers the same few seconds as its times, and not a hang that came before.
RECENT_SAMPLES = 50
MAIN_THREAD = get_ident()

# A rank that is inside these files waits for the others, also where no recorder shows it: in the
# rendezvous, while NCCL connects, and in Gloo's send and recv.
WAITING = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
LOADING = ("torch/utils/data/dataloader.py",)
SAVING = ("torch/serialization.py", "safetensors/torch.py", "checkpoint/state_dict_saver.py")


def activity_of(stack: list[Frame]) -> str:
    for file, _, function in stack:
        if file.endswith(LOADING):
            return "data"
        if file.endswith(SAVING) and "save" in function:
            return "saving"
    return "compute"


def blocking_call(stack: list[Frame]) -> str:
    """Returns the function of torch.distributed in which a stack ends, or ""."""
    if not stack or not stack[-1][0].endswith(WAITING):
        return ""
    return next(function for file, _, function in stack if file.endswith(WAITING))


class Sampler:
    def __init__(self) -> None:
        self.counts = Counts()
        self.sampled_at = time.monotonic()
        self.progress = 0
        self.on_gpu = False
        self.waiting = True  # It has held for every sample since the last beat.
        # Time counts from the first collective to the last. What came after that one is pending.
        self.time: dict[str, float] = {}
        self.pending = dict.fromkeys(("compute", "data", "saving", "collective"), 0.0)
        # These count the recent samples in which the rank did not wait, and their frames.
        self.busy = 0
        self.frames: Counter[tuple[int, Frame]] = Counter()

    def sample(self) -> None:
        stack = stack_of(current_frames().get(MAIN_THREAD))
        enqueued, unfinished, self.on_gpu = recorder.counters()
        activity = activity_of(stack)
        waiting = unfinished or bool(blocking_call(stack))
        self.waiting &= waiting
        if waiting and activity == "compute":
            activity = "collective"
        elif self.progress > 0:
            self.count_frames(stack)

        now = time.monotonic()
        if self.progress > 0:
            # A longer gap is taken for a suspension.
            self.pending[activity] += min(now - self.sampled_at, 5)
        self.sampled_at = now
        if (progress := enqueued + self.counts.steps) != self.progress:
            self.progress = progress
            self.time = dict(self.pending)

    def count_frames(self, stack: list[Frame]) -> None:
        if self.busy >= RECENT_SAMPLES:
            self.busy //= 2
            self.frames = Counter({key: n // 2 for key, n in self.frames.items() if n > 1})
        self.busy += 1
        self.frames.update(enumerate(stack))

    def beat(self) -> dict[str, Any]:
        waiting, self.waiting = self.waiting, True
        return self.time | {
            "progress": self.progress,
            "waiting": waiting,
            "on_gpu": self.on_gpu,
            "steps": self.counts.steps,
            "samples": self.counts.samples,
        }

    def snapshot(self) -> dict[str, Any]:
        stacks = {thread: stack_of(frame) for thread, frame in current_frames().items()}
        main = stacks.pop(MAIN_THREAD, [])
        collective = recorder.oldest_unfinished()
        if not collective and (function := blocking_call(main)):
            collective = {"name": function}
        # Two frames at one depth cannot both be in over half of the samples, so these are a stack.
        hot = sorted(item for item in self.frames.items() if 2 * item[1] > self.busy)
        return {
            "stack": main[-200:],
            "other_threads": [stack[-200:] for stack in stacks.values() if stack],
            "collective": collective,
            "hot_stack": [frame for (_, frame), _ in hot],
            "hot_shares": [count / self.busy for _, count in hot],
        }


def serve(link: Link, lock: LockType) -> None:
    sampler = Sampler()
    jitter = random.Random()  # It keeps the samples from falling in step with the training loop.
    next_beat, counting, raised = 0.0, False, False
    while True:
        requests = link.receive(SAMPLE_PERIOD * jitter.uniform(0.5, 1.5))
        with lock:
            counting |= "count" in requests
            if counting:
                sampler.counts.install()
            sampler.sample()
            message: dict[str, Any] = {}
            if "snapshot" in requests:
                message["snapshot"] = sampler.snapshot()
            if not raised and (exception := fatal_exception()):
                message["exception"], raised = exception, True
            if time.monotonic() >= next_beat:
                message["beat"], next_beat = sampler.beat(), time.monotonic() + BEAT_PERIOD
        if message:
            link.send(message)


def run(socket_name: str, lock: LockType, stack_signal: int) -> None:
    try:
        link = Link(socket_name, patience=10)
    except OSError:
        return  # The watch has ended, or has warned that it could not start.
    os.register_at_fork(after_in_child=link.socket.close)
    try:
        faulthandler.register(stack_signal, link.socket.fileno(), all_threads=True)
        link.send({"thread": get_native_id(), "main_thread": MAIN_THREAD, "signal": stack_signal})
        serve(link, lock)
    except (OSError, EOFError):
        pass
    except Exception as error:
        link.send({"dismiss": f"its hook in Python failed with {error!r}"})
        time.sleep(1)
    finally:
        faulthandler.unregister(stack_signal)
