"""Joins the ranks, and takes each out of the world again in a way that the others can follow."""

import atexit
import multiprocessing
import os
import sys
import traceback
import weakref
from types import TracebackType
from typing import Any, Literal

import torch

from ._errors import CommunicationError, JobError, Stopped
from ._native import choice, core


class World:
    """The ranks of a job. All of them must make a call that is marked as collective."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._rank, self._size = int(native.rank()), int(native.size())
        ordinal = native.cuda_device()
        self._device = torch.device("cpu") if ordinal is None else torch.device("cuda", ordinal)
        self._process = os.getpid()
        self._runs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stopped_together = False
        self._left_unfinished_at: int | None = None  # This is a training step of the last run.
        # This was raised where Python lets no exception out, as when a loop is left by `break`.
        self._deferred: BaseException | None = None

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    @property
    def device(self) -> torch.device:
        """The device on which this rank computes. A GPU is already the current one."""
        return self._device

    def say(self, line: str) -> None:
        """On rank 0, writes a line on standard error."""
        self._native.say(line.encode(errors="backslashreplace"))

    def progress(self) -> None:
        """Reports that this rank is not stuck, during long work that has no tensor operation."""
        self._native.progress()

    def barrier(self) -> None:
        """Collective: returns once every rank has called it."""
        self._native.barrier()

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Collective: returns the sum of the ranks' tensors, which have one shape and type."""
        wide = torch.float64 if tensor.is_floating_point() else torch.int64
        total = tensor.detach().to(wide, memory_format=torch.contiguous_format, copy=True)
        self._native.all_reduce(total)
        return total.to(tensor.dtype) if tensor.is_floating_point() else total

    def _begin_run(self, run: Any) -> None:
        self._runs.add(run)
        self._stopped_together, self._left_unfinished_at = False, None

    def _raise_deferred(self) -> None:
        error, self._deferred = self._deferred, None
        if error is not None:
            raise error

    def _fail(self, error: BaseException) -> None:
        """Names this rank for the error, and ends the job step."""
        sys.stdout.flush()
        sys.stderr.flush()
        what = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
        is_echo = isinstance(error, CommunicationError)
        self._native.fail(what.encode(errors="backslashreplace"), is_echo)

    def _leave(self) -> None:
        if os.getpid() != self._process:
            return
        error = self._deferred
        if error is not None and not isinstance(error, JobError | Stopped):
            traceback.print_exception(error)
            self._fail(error)
        # Once a rank has exited with a failure, Slurm may kill another in its `finally` block.
        if self._stopped_together:
            sys.stdout.flush()
            self.barrier()
        elif self._left_unfinished_at is not None and not hasattr(sys, "last_value"):
            self.say(
                f"warning: the loop over epochs() was left after step {self._left_unfinished_at}, "
                "and not by break. The run is not finished, and resumes from its last checkpoint"
            )
        for run in list(self._runs):
            run._close()
        self._native.leave()
        if isinstance(error, JobError | Stopped):
            # Python ignores a SystemExit from here.
            os._exit(error.status if isinstance(error, JobError) else int(error.code or 0))


_world: World | None = None


def _install_excepthook() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        rank = _world.rank if _world else int(os.environ.get("RANK", 0))
        is_repeated = rank != 0 and isinstance(error, JobError)
        if not is_repeated and not isinstance(error, CommunicationError):
            previous(kind, error, trace)
        if _is_interactive() or (_world and os.getpid() != _world._process):
            return
        if isinstance(error, JobError):
            if _world:
                _world._stopped_together = True
            raise SystemExit(error.status)
        if _world and (_world.size > 1 or isinstance(error, CommunicationError)):
            _world._fail(error)

    sys.excepthook = hook


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def join_world(*, device: Literal["auto", "cuda", "cpu"] = "auto", timeout: int = 300) -> World:
    """Joins the job's other ranks, like init_process_group. Later calls return the same world.

    Under a plain srun, it starts the script again once for each GPU, so call it first. With no
    launcher, the process is the only rank. During a run, a rank that makes no progress for
    `timeout` seconds ends the job step.
    """
    global _world
    if _world is not None:
        return _world
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise RuntimeError(
            "a worker process has called join_world() as it imported the script; put the script's "
            'work under if __name__ == "__main__"'
        )
    if timeout < 1:
        raise ValueError(f"timeout takes a number of seconds from 1 up, not {timeout}")
    wanted = choice(core().Device, "device", device)
    _install_excepthook()
    gpus = torch.cuda.device_count()
    watch_socket = getattr(sys.modules.get("yoke_watch"), "SOCKET_NAME", "")
    _world = World(core().World(wanted, int(timeout), _is_interactive(), gpus, watch_socket))
    atexit.register(_world._leave)
    if _world.device.type == "cuda":
        torch.cuda.set_device(_world.device)
    return _world
