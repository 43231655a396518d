"""Drives the core's Run from a Python program's own loops."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, SupportsIndex, TypeVar, overload

import torch

from . import _program
from ._errors import JobError, Stopped
from ._kept import KeptObjects, Stateful
from ._loops import Loop, is_left_by_break
from ._native import choice, core
from ._sampling import Sampler, Validation, seed_python_and_numpy
from ._world import World

Value = TypeVar("Value")
END = object()


class DataParallel:
    """Trains a model on all ranks as one process would on the global batch.

        parallel = DataParallel(world, model, optimizer, samples=len(data), batch=64, epochs=10)
        for epoch in parallel.epochs():
            for indices in parallel.batches():
                optimizer.zero_grad()
                parallel.backward(mean_loss(indices))
                parallel.step(optimizer)

    Every rank makes the same calls, on one thread, and leaves a loop early only if all do. Between
    two training steps the loops may save a checkpoint. On a signal, or near the job's time limit,
    they save and raise Stopped.
    """

    def __init__(
        self,
        world: World,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        *,
        samples: int,
        batch: int,
        epochs: int = 1,
        out: str | os.PathLike[str] | None = None,
        global_batch: int | None = None,
        scaling: Literal["linear", "sqrt", "none"] | None = None,
        warmup_epochs: float | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        checkpoint_steps: int = 0,
        checkpoint_period: float = 600,
        requeue: bool = False,
        compress: bool = False,
        trace: bool = False,
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        """Resumes from the folder `out`, or else gives all ranks the model of rank 0.

        `batch` is the batch size on one GPU, for which the learning rates are right.
        """
        world._raise_deferred()
        _program.check_model(model)
        counts = {"samples": samples, "batch": batch, "epochs": epochs}
        counts |= {"global_batch": global_batch or 0, "checkpoint_steps": checkpoint_steps}
        for name, count in counts.items():
            if not isinstance(count, SupportsIndex):
                raise TypeError(f"{name} takes an integer, not {count!r}")
        options = core().Options(
            **counts,
            out=os.fsencode(out or ""),
            scaling=scaling and choice(core().Scaling, "scaling", scaling),
            warmup_epochs=warmup_epochs,
            shuffle=shuffle,
            drop_last=drop_last,
            checkpoint_period=float(checkpoint_period),
            requeue=requeue,
            compress=compress,
            trace=trace,
        )
        self._world, self._batch, self._epochs = world, batch, epochs
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._kept = KeptObjects(world.device)
        listed = optimizer if isinstance(optimizer, Sequence) else [optimizer]
        self._optimizers = [_program.Optimizer(each, world.device, self._scaler) for each in listed]
        self._indexes = {id(each): index for index, each in enumerate(listed)}
        program = core().Program(_program.Model(model, self._kept), self._optimizers)
        self._out = out
        for earlier in list(world._runs):  # A notebook's cell may be run twice.
            if out is not None and earlier._out == out and not earlier._has_started:
                earlier._close()
        self._run = core().Run(world._native, program, options)
        world._begin_run(self)
        self._sampler = Sampler(self._run.batches_per_epoch())
        self._has_started = self._is_in_batches = False
        self._final: tuple[int, float] | None = None  # These are steps and fraction_done.
        self._logged: dict[str, int] = {}
        if self._scaler is not None:
            self.keep(scaler=self._scaler)
        if any(key.endswith("_extra_state") for key in model.state_dict()):
            world.say("warning: the model's extra state is saved only if you keep() its module")

    @property
    def steps(self) -> int:
        """The number of training steps in all starts of the run."""
        return self._final[0] if self._final else int(self._run.steps())

    @property
    def fraction_done(self) -> float:
        """The part of the run's samples that came before this batch, from 0 to 1."""
        return self._final[1] if self._final else float(self._run.fraction_done())

    @property
    def sampler(self) -> Sampler:
        """The `batch_sampler` for a DataLoader that is given to batches()."""
        return self._sampler

    def keep(self, **objects: Stateful) -> None:
        """Saves these objects, as rank 0 has them, with the run. A resumed run loads them now."""
        for name, kept in objects.items():
            is_scaler = isinstance(kept, torch.amp.GradScaler) and kept.is_enabled()
            if is_scaler and (kept is not self._scaler or name in self._kept.objects):
                raise ValueError("give a GradScaler only to DataParallel(scaler=), which keeps it")
            if not self._kept.add(name, kept) and self.steps > 0 and not self._has_started:
                self._world.say(f"resume {name} is not in the checkpoint, and starts anew")

    def validation(self, samples: int, batch: int | None = None) -> Validation:
        """Divides a validation set among the ranks. The default batch size is that of training."""
        return Validation(self._world, samples, batch or self._batch, self._log_metric)

    def epochs(self) -> Loop[int]:
        """Gives the epochs that are left, counted from 0.

        After the last, or after a `break`, the model is saved and the verdict is printed.
        """
        done = int(self.fraction_done * self._epochs + 1e-9)
        return Loop(self._generate_epochs, lambda: self._epochs - done)

    @overload
    def batches(self) -> Loop[torch.Tensor]: ...
    @overload
    def batches(self, loader: Iterable[Value]) -> Loop[Value]: ...
    def batches(self, loader: Iterable[Any] | None = None) -> Loop[Any]:
        """Gives this rank's part of each batch that is left in the epoch. No part is empty.

        A part is a tensor of sample indices on the CPU, or what a loader with `sampler` gives.
        """
        if not getattr(loader, "in_order", True):
            raise ValueError("the loader must give its batches in order; leave out in_order=False")
        return Loop(lambda: self._generate_batches(loader), lambda: len(self._run.indices()))

    def backward(self, loss: torch.Tensor | None, retain_graph: bool = False) -> torch.Tensor:
        """Replaces a training step's last loss.backward(), and returns the global batch's loss.

        The loss is the mean over this rank's samples, or None if it has nothing to learn from them.
        With a scaler it is scaler.scale(loss), and the result is not scaled.
        """
        scale = None
        if self._scaler is not None:
            if loss is not None and getattr(self._scaler, "_scale", 1) is None:
                raise RuntimeError("with a scaler, backward() takes scaler.scale(loss)")
            scale = self._scaler.scale(torch.ones((), device=self._world.device))
        return self._run.backward(loss, retain_graph, scale)

    def step(
        self, optimizer: torch.optim.Optimizer, closure: Callable[[], Any] | None = None
    ) -> Any:
        """Replaces optimizer.step(), or scaler.step(optimizer).

        The learning rates are scaled and warmed up for the call, and then put back.
        """
        if id(optimizer) not in self._indexes:
            raise ValueError("step() was given an optimizer that DataParallel was not")
        index = self._indexes[id(optimizer)]
        own = self._optimizers[index]
        own.closure = closure
        try:
            self._run.step(index, closure is not None)
            return own.result
        finally:
            own.closure = own.result = None

    def train_step(
        self,
        inputs: Sequence[torch.Tensor],
        loss: Callable[[list[torch.Tensor]], torch.Tensor],
        *,
        max_gradient_norm: float | None = None,
        cuda_graph: bool = True,
    ) -> torch.Tensor:
        """Replaces a whole training step, and returns the global batch's loss.

        `loss` takes the inputs on the device. On GPUs it is soon replayed from a CUDA graph, and is
        no longer called. So all that varies from step to step must be in `inputs`.
        """
        if self._scaler is not None:
            raise RuntimeError("train_step() cannot use a scaler; call backward() and step()")
        code = id(getattr(loss, "__code__", type(loss)))
        return self._run.train_step(list(inputs), loss, code, max_gradient_norm, cuda_graph)

    def _generate_epochs(self) -> Iterator[int]:
        self._start()
        try:
            while (epoch := self._advance(self._run.next_epoch)) is not None:
                self._sampler._seed = torch.default_generator.initial_seed()
                seed_python_and_numpy(self._sampler._seed)
                self._logged.clear()
                yield epoch
                self._end_batches()
            self._finish()
        except GeneratorExit:
            if is_left_by_break():
                self._defer_errors_of(self._finish)
            else:
                self._world._left_unfinished_at = self.steps
        finally:
            self._close()

    def _finish(self) -> None:
        self._end_batches()
        self._advance(self._run.finish)

    def _start(self) -> None:
        if self._has_started:
            raise RuntimeError("a DataParallel has one loop over epochs(); make a new one")
        self._has_started = True
        for optimizer in self._optimizers:
            schedulers = self._kept.schedulers_to_replay(optimizer.optimizer)
            optimizer.start(is_replayed=bool(schedulers))
            for name in schedulers:
                self._kept.replay(name)
        for name in self._kept.changed:
            self._world.say(f"resume now {name} has other settings, and follows them")
        for name in self._kept.unclaimed:
            self._world.say(f"warning: the checkpoint holds {name}, which keep() was not given")

    def _generate_batches(self, loader: Iterable[Any] | None) -> Iterator[Any]:
        source = iter(self._run.indices()) if loader is None else self._follow(loader)
        while True:
            self._advance(self._run.before_batch)
            self._is_in_batches = True
            seed_python_and_numpy(torch.default_generator.initial_seed())
            batch = next(source, END)
            if not self._run.begin_batch(batch is not END):
                break
            try:
                yield batch
            except GeneratorExit:
                if self._final is None and is_left_by_break():
                    self._defer_errors_of(self._end_batches)
                raise
        self._end_batches()

    def _end_batches(self) -> None:
        if self._is_in_batches:
            self._is_in_batches = False
            self._advance(self._run.after_batches)

    def _follow(self, loader: Iterable[Any]) -> Iterator[Any]:
        """Starts a loader, and checks by its first batch that it has asked the sampler."""
        sampler = self._sampler
        sampler._list_batches, sampler._was_used = self._run.indices, False
        seed = torch.default_generator.initial_seed()
        try:
            source = iter(loader)
            # A DataLoader draws a seed as it starts, which a resumed run does in another batch.
            torch.default_generator.manual_seed(seed)
            batch = next(source, END)
        finally:
            sampler._list_batches = None
        if not sampler._was_used:
            raise ValueError(
                "the loader does not give this rank's batches; make it with "
                "DataLoader(data, batch_sampler=parallel.sampler)"
            )
        while batch is not END:
            yield batch
            batch = next(source, END)

    def _advance(self, call: Callable[[], Any]) -> Any:
        """Makes a call of the core that may stop the run."""
        self._world._raise_deferred()
        try:
            return call()
        except (Stopped, JobError):
            self._world._stopped_together = True
            raise

    def _defer_errors_of(self, call: Callable[[], Any]) -> None:
        try:
            call()
        except BaseException as error:
            self._world._deferred = error

    def _log_metric(self, name: str, value: float) -> None:
        if self._final is not None:
            return
        if self._logged.get(name) == self.steps:
            raise ValueError(f"{name} is logged already at this step; give this one another name")
        self._logged[name] = self.steps
        self._run.log_metric(name, value)

    def _close(self) -> None:
        """Frees the run's folder, and gives the signals their usual effect again."""
        if self._final is not None:
            return
        self._final = self.steps, self.fraction_done
        self._run.close(self._world._native)
