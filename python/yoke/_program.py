"""Shows the core a model and its optimizers.

binding/python_program.hpp calls these methods, and runtime/torch/data_parallel/program.hpp gives
their contracts.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch

from . import _state
from ._kept import KeptObjects
from ._native import core
from ._state import Tensors

NamedTensors = list[tuple[str, torch.Tensor]]
WRAPPERS = {
    "DistributedDataParallel": "DDP",
    "FullyShardedDataParallel": "FSDP",
    "FSDPModule": "FSDP",
    "DataParallel": "nn.DataParallel",
}


def check_model(model: torch.nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if torch.nn.parameter.is_lazy(parameter):
            raise ValueError(f"parameter {name} has no shape yet; first run the model on a batch")
    for path, module in model.named_modules():
        for kind in type(module).__mro__:
            if kind.__name__ in WRAPPERS and kind.__module__.startswith("torch."):
                raise ValueError(
                    f"{WRAPPERS[kind.__name__]} already wraps {plain_name(path) or 'the model'}. "
                    "yoke all-reduces the gradients itself, so give it the plain model"
                )


def plain_name(name: str) -> str:
    """Leaves out what torch.compile adds to a name."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


class Model:
    def __init__(self, module: torch.nn.Module, kept: KeptObjects) -> None:
        self.module, self.kept = module, kept
        self.modules = list(module.modules())

    def name(self) -> str:
        return type(getattr(self.module, "_orig_mod", self.module)).__name__

    def parameters(self) -> NamedTensors:
        named = self.module.named_parameters(remove_duplicate=False)
        return [(plain_name(name), parameter) for name, parameter in named]

    def buffers(self) -> NamedTensors:
        """Leaves out those that are not persistent, as a state_dict does."""
        persistent = {id(each) for each in self.module.state_dict(keep_vars=True).values()}
        named = self.module.named_buffers(remove_duplicate=False)
        return [(plain_name(name), buffer) for name, buffer in named if id(buffer) in persistent]

    def training_modes(self) -> list[bool]:
        return [bool(module.training) for module in self.modules]

    def extra_state(self) -> Tensors:
        return self.kept.state()

    def restore_extra_state(self, state: Tensors) -> None:
        self.kept.restore(state)


class Optimizer:
    """A scheduler that is made after the DataParallel must find the optimizer as a new run has it.

    So a resumed run's options, such as its learning rates, reach the optimizer only in start().
    """

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device, scaler: Any) -> None:
        self.optimizer, self.device, self.scaler = optimizer, device, scaler
        self.closure: Callable[[], Any] | None = None
        self.result: Any = None
        self.first_options: list[dict[str, Any]] = []
        self.stored_first_options: list[dict[str, Any]] = []
        self.resumed_options: list[dict[str, Any]] | None = None

    def name(self) -> str:
        return type(self.optimizer).__name__

    def family(self) -> Any:
        if isinstance(self.optimizer, torch.optim.SGD):
            return core().Family.sgd
        if isinstance(self.optimizer, torch.optim.LBFGS):
            return core().Family.lbfgs
        return core().Family.other

    def groups(self) -> list[list[torch.Tensor]]:
        return [group["params"] for group in self.optimizer.param_groups]

    def group_sizes(self) -> list[int]:
        return [len(group["params"]) for group in self.optimizer.param_groups]

    def learning_rates(self) -> list[float]:
        groups = self.resumed_options or self.optimizer.param_groups
        if any(group.get("lr") is None for group in groups):
            return []
        return [float(group["lr"]) for group in groups]

    def set_learning_rates(self, rates: list[float]) -> None:
        for group, rate in zip(
            self.resumed_options or self.optimizer.param_groups, rates, strict=False
        ):
            set_option(group, "lr", rate)

    def step(self) -> None:
        if isinstance(self.optimizer, torch.optim.SparseAdam):
            for parameter in itertools.chain(*self.groups()):
                if parameter.grad is not None:  # The all-reduce has made it dense.
                    parameter.grad = parameter.grad.to_sparse(1)
        if self.closure is not None:
            self.result = self.optimizer.step(self.closure)
        elif self.scaler is not None:
            self.result = self.scaler.step(self.optimizer)
        else:
            self.result = self.optimizer.step()

    def options(self) -> list[dict[str, Any]]:
        return [
            copy.deepcopy({key: value for key, value in group.items() if key != "params"})
            for group in self.optimizer.param_groups
        ]

    def state(self) -> Tensors:
        state = self.optimizer.state_dict() | {"first_options": self.first_options}
        return _state.pack(state, self.name())

    def restore(self, tensors: Tensors) -> str:
        """Returns why the state cannot be loaded, or ""."""
        if ".tree" not in tensors:
            return "a C++ program has saved it"
        state = _state.unpack(tensors, self.device)
        self.stored_first_options = state.pop("first_options")
        own = [dict(group) for group in self.optimizer.param_groups]
        try:
            self.optimizer.load_state_dict(state)
        except (ValueError, KeyError, RuntimeError) as error:
            return repr(error)
        self.undo_casts(state.get("state", {}))
        self.resumed_options = self.options()
        for group, options in zip(self.optimizer.param_groups, own, strict=True):
            group.clear()
            group.update(options)
        return ""

    def undo_casts(self, stored: dict[Any, Any]) -> None:
        """load_state_dict() gives every tensor the type of its parameter, which would round it."""
        for index, parameter in enumerate(itertools.chain(*self.groups())):
            loaded = self.optimizer.state.get(parameter, {})
            for key, value in stored.get(index, {}).items():
                if isinstance(value, torch.Tensor) and isinstance(loaded.get(key), torch.Tensor):
                    loaded[key] = value.to(loaded[key].device)

    def start(self, is_replayed: bool) -> None:
        """The options stay as they are if a schedule `is_replayed` from its beginning."""
        self.first_options = self.options()
        _state.pack({"param_groups": self.first_options}, self.name())
        resumed, self.resumed_options = self.resumed_options, None
        if resumed is None or is_replayed:
            return
        merged = _state.merge(self.stored_first_options, resumed, self.first_options)
        for group, options, reached in zip(
            self.optimizer.param_groups, merged, resumed, strict=True
        ):
            for key, value in options.items():
                # The core has settled the learning rate.
                set_option(group, key, reached[key] if key == "lr" else value)


def set_option(group: dict[str, Any], key: str, value: Any) -> None:
    """A tensor is changed in place, as a CUDA graph or a compiled step may hold its address."""
    if isinstance(group.get(key), torch.Tensor):
        group[key].copy_(value)
    else:
        group[key] = value
