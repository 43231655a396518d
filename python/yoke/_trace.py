"""Runs and traces the user's model, and refuses what a graph of operators would get wrong."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

# On a GPU, PyTorch's own layers bound the traced batch at this size.
LARGE_BATCH = 65535


class Logits(torch.nn.Module):
    """Returns a model's logits, and then those of its auxiliary heads, as a plain tuple."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        answer = self.model(images)
        if isinstance(answer, Mapping):
            if "logits" not in answer:
                raise ValueError(f"the model returns {', '.join(answer)}, and no logits")
            answer = [answer["logits"], *(answer[key] for key in answer if "aux" in key)]
        if not isinstance(answer, list | tuple):
            answer = [answer]
        heads = tuple(head for head in answer if head is not None)
        shapes = [tuple(getattr(head, "shape", ())) for head in heads]
        expected = (images.shape[0], *shapes[0][1:2]) if shapes else ()
        if len(expected) != 2 or any(shape != expected for shape in shapes):
            raise ValueError(
                f"the model returns the shapes {shapes}, and the trainer needs logits of the shape "
                "(batch, classes). Wrap the model in a module that returns only those"
            )
        return heads if self.model.training else heads[:1]


@contextmanager
def in_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """In a model that is already training, layers that the user has set to eval() stay so."""
    before = {layer: layer.training for layer in model.modules()}
    if not (training and model.training):
        model.train(training)
    try:
        with torch.enable_grad():
            yield
    finally:
        for layer, was_training in before.items():
            layer.training = was_training


def run_eagerly(model: torch.nn.Module, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Makes a forward pass in training, and leaves the model's buffers as they were."""
    wrapped = Logits(model)
    buffers = {name: buffer.clone() for name, buffer in wrapped.named_buffers()}
    with in_mode(model, training=True):
        return tuple(torch.func.functional_call(wrapped, buffers, images.clone()))


def tensors_with_gradients(heads: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    """Returns the tensors that a backward pass would reach."""
    pending, seen, reached = [head.grad_fn for head in heads], {None}, []
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            raise ValueError(
                f"the model uses {type(node).__name__.removesuffix('Backward')}, an "
                "autograd.Function whose backward() cannot be exported. Write it with PyTorch's "
                "operators, or turn it off"
            )
        if hasattr(node, "variable"):
            reached.append(node.variable)
        pending += [following for following, _ in node.next_functions]
    return reached


def trace(model: torch.nn.Module, images: torch.Tensor, training: bool) -> Any:
    """Returns the ExportedProgram of Logits(model), with a free batch size."""
    shapes = ({0: torch.export.Dim.AUTO},)
    with in_mode(model, training):
        program = torch.export.export(Logits(model), (images,), dynamic_shapes=shapes, strict=False)
    (name,) = program.graph_signature.user_inputs
    batch = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[0]
    sizes = None if isinstance(batch, int) else program.range_constraints.get(batch.node.expr)
    if sizes is None or sizes.lower > 2 or sizes.upper < LARGE_BATCH:
        raise ValueError(
            "the model's forward() works for only some batch sizes, or branches on the batch size. "
            "Use x.shape[0] or -1 in place of a fixed size, and do not loop over the samples"
        )
    return program
