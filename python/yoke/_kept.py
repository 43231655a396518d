"""Saves and resumes the objects that a program gives to keep()."""

import copy
import warnings
from typing import Any, Protocol

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from . import _state
from ._state import Tensors


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class KeptObjects:
    """A scheduler's state also holds its settings, so loading it would undo a change to them.

    A checkpoint therefore has the state with which each scheduler began, to show such a change.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.objects: dict[str, Any] = {}
        self.first_states: dict[str, Any] = {}
        self.changed: list[str] = []  # These schedulers have other settings than they had.
        self.unclaimed: dict[str, Tensors] = {}  # The checkpoint holds these objects.

    def state(self) -> Tensors:
        """An object that this start does not keep stays in the checkpoint as it was."""
        packed = dict(self.unclaimed)
        for name, kept in self.objects.items():
            state = {"state": kept.state_dict(), "first": self.first_states.get(name)}
            packed[name] = _state.pack(state, name)
        return {name + part: each for name in packed for part, each in packed[name].items()}

    def restore(self, state: Tensors) -> None:
        for key, tensor in state.items():
            name, dot, part = key.rpartition(".")
            self.unclaimed.setdefault(name, {})[dot + part] = tensor

    def add(self, name: str, kept: Stateful) -> bool:
        """Returns whether the object has been loaded from the checkpoint."""
        if name in self.objects:
            raise ValueError(f"an object named {name} is kept already")
        if not hasattr(kept, "state_dict") or not hasattr(kept, "load_state_dict"):
            raise TypeError(
                f"{name} is a {type(kept).__name__}, which has no state_dict and load_state_dict"
            )
        _state.pack(kept.state_dict(), name)  # This raises now what a save would raise later.
        self.objects[name] = kept
        if isinstance(kept, LRScheduler):
            self.first_states[name] = copy.deepcopy(kept.state_dict())
        if name not in self.unclaimed:
            return False
        stored = _state.unpack(self.unclaimed.pop(name), self.device)
        state, first = stored["state"], self.first_states.get(name)
        if first is not None and not _state.are_equal(stored["first"], first):
            self.changed.append(name)
            state = _state.merge(stored["first"], state, first)
        kept.load_state_dict(state)
        return True

    def schedulers_to_replay(self, optimizer: torch.optim.Optimizer) -> list[str]:
        """Returns all of an optimizer's schedulers if one has changed, unless one needs metrics."""
        names = [name for name in self.first_states if self.objects[name].optimizer is optimizer]
        needs_metrics = any(isinstance(self.objects[name], ReduceLROnPlateau) for name in names)
        return names if set(names) & set(self.changed) and not needs_metrics else []

    def replay(self, name: str) -> None:
        """Steps a scheduler from its beginning to where it was.

        Many derive each learning rate from the last, so a cosine at 0 would otherwise stay there.
        """
        scheduler = self.objects[name]
        reached = steps_of(scheduler)
        scheduler.load_state_dict(copy.deepcopy(self.first_states[name]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It would warn that the optimizer has not stepped.
            for _ in range(reached - steps_of(scheduler)):
                scheduler.step()


def steps_of(scheduler: Any) -> int:
    """A ChainedScheduler does not count its steps, but its parts do."""
    state = scheduler.state_dict()
    return int((state if "last_epoch" in state else state["_schedulers"][0])["last_epoch"])
