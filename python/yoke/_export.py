"""Writes the file that `trainer --model FILE.pt2` reads. docs/own-model.md has its format."""

import json
import math
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ._aliases import free_strides, written_tensors
from ._graph import Graph, Value, flatten
from ._trace import run_eagerly, tensors_with_gradients, trace

FORMAT = 1


class Tensors:
    """Holds a model's tensors. One that is tied has several names, and is stored once."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.values: dict[int, Value] = {}
        self.tensors: dict[Value, torch.Tensor] = {}
        # These are the names in the state dict, which constants and some buffers lack.
        self.names: dict[Value, list[str]] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            if not isinstance(tensor, torch.Tensor):
                raise ValueError(f"{name} in the model's state_dict() is not a tensor")
            self.names[self.value_of(tensor, name)].append(name)

    def value_of(self, tensor: torch.Tensor, name: str) -> Value:
        if id(tensor) not in self.values:
            value = Value(f"{len(self.values)}:{name}")
            self.values[id(tensor)], self.tensors[value], self.names[value] = value, tensor, []
        return self.values[id(tensor)]

    def graph_of(self, program: Any) -> Graph:
        own = dict(self.model.named_parameters(remove_duplicate=False))
        own.update(self.model.named_buffers(remove_duplicate=False))

        def find(target: str) -> Value:
            name = target.removeprefix("model.")
            return self.value_of(own[name] if name in own else program.constants[target], name)

        return flatten(program, find)

    def role_of(self, value: Value, trained: set[int], written: set[Value]) -> str:
        tensor = self.tensors[value]
        if id(tensor) not in trained and value not in written:
            return "fixed"
        if not self.names[value]:
            raise ValueError(
                f"training changes {value.name.split(':')[1]}, which is not in the model's "
                "state_dict(), so no checkpoint would hold it. Make it a parameter or a persistent "
                "buffer"
            )
        if id(tensor) in trained:
            return "trained"
        return "statistic" if tensor.dtype == torch.float32 else "counter"

    def head_of(self, graph: Graph, output: Value) -> list[str]:
        """Returns the names of the parameters that are nearest to an output."""
        needed = {output}
        for call in reversed(graph.calls):
            if needed.isdisjoint(call.results):
                continue
            needed.update(call.inputs)
            own = [each for each in call.inputs if is_parameter(self.tensors.get(each))]
            if own:
                return [name for each in own for name in self.names[each]]
        return []

    def encoded(self) -> bytes:
        plain = {
            value.name: tensor.detach().to("cpu", copy=True).contiguous()
            for value, tensor in self.tensors.items()
        }
        return bytes(safetensors.torch.save(plain))


def is_parameter(tensor: torch.Tensor | None) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def check_model(model: torch.nn.Module) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        raise ValueError(f"the model is wrapped in {type(model).__name__}; export model.module")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("the model has no parameter with requires_grad, so nothing would train")
    for name, parameter in model.named_parameters():
        if parameter.dtype != torch.float32:
            raise ValueError(
                f"{name} is {parameter.dtype}. Export model.float(), and choose the precision with "
                "the trainer's --precision"
            )


def images_like(example: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Returns a batch of two, because torch.export takes a size of 1 to be fixed."""
    if not isinstance(example, torch.Tensor):
        raise TypeError(f"the example must be a tensor of images, not {type(example).__name__}")
    if example.dim() != 4 or example.shape[1] not in (1, 3) or example.numel() == 0:
        raise ValueError(
            "the example must have the shape (batch, channels, height, width), with 1 or 3 "
            f"channels, not {tuple(example.shape)}"
        )
    return example.detach()[[0, -1]].to(device, torch.float32).contiguous()


def per_channel(name: str, given: float | Sequence[float] | None, channels: int) -> list[float]:
    if given is None:
        return []
    values = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    if len(values) not in (1, channels):
        raise ValueError(f"{name} has {len(values)} values, for images with {channels} channels")
    if not all(0 <= value <= 1 for value in values) or (name == "std" and 0 in values):
        raise ValueError(f"{name} is for pixels from 0 to 1, so it cannot be {values}")
    return list(values * (channels // len(values)))


def write_archive(path: Path, members: dict[str, bytes]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def export(
    model: torch.nn.Module,
    example: torch.Tensor,
    path: str | os.PathLike[str],
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    auxiliary_weight: float = 0.3,
) -> None:
    """Writes an image classifier, with its weights, for `trainer --model PATH`.

    The file holds the training and the evaluation graph, for any batch size. The model is left as
    it was. A model that the trainer could not train faithfully raises ValueError.

    Args:
        model: Takes images and returns logits. It may return a tuple of the logits and those of
            auxiliary heads, or a mapping with the key "logits".
        example: A batch of images. It fixes their channels, height and width.
        path: The file to write, by convention with the ending .pt2.
        mean: What is subtracted from each channel of pixels that range from 0 to 1.
        std: What each channel is then divided by.
        auxiliary_weight: The weight of each auxiliary head's loss.
    """
    check_model(model)
    images = images_like(example, next(model.parameters()).device)
    channels, height, width = images.shape[1:]
    if (mean is None) != (std is None):
        raise ValueError("give both mean and std, or neither")
    scale = {"mean": per_channel("mean", mean, channels), "std": per_channel("std", std, channels)}
    if not 0 <= auxiliary_weight < math.inf:
        raise ValueError(f"auxiliary_weight takes a number from 0 up, not {auxiliary_weight}")

    tensors = Tensors(model)
    with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
        logits = run_eagerly(model, images)
        trained = set(map(id, tensors_with_gradients(logits)))
        training = tensors.graph_of(trace(model, images, training=True))
        evaluation = tensors.graph_of(trace(model, images, training=False))
    written = written_tensors(training) | written_tensors(evaluation)
    any_strides = [free_strides(training), free_strides(evaluation)]
    program = {
        "format": FORMAT,
        "torch": str(torch.__version__),
        "image": {"channels": channels, "height": height, "width": width},
        "classes": logits[0].shape[1],
        **scale,
        "channels_last": all(any_strides),
        "tensors": [
            {"key": value.name, "names": names, "role": tensors.role_of(value, trained, written)}
            for value, names in tensors.names.items()
        ],
        "heads": [
            {"tensors": tensors.head_of(training, output), "loss_weight": weight}
            for output, weight in zip(
                training.outputs, [1] + [auxiliary_weight] * (len(logits) - 1), strict=True
            )
        ],
        "training": training.to_json(),
        "evaluation": evaluation.to_json(),
    }
    text = json.dumps(program).encode()
    write_archive(Path(path), {"program.json": text, "tensors.safetensors": tensors.encoded()})
