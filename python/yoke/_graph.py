"""Turns a graph of torch.export into the flat list of operator calls that the trainer runs."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

SIZE_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv)
# These check the types and sizes of the trace, which autocast and a batch of one would not pass.
ASSERTIONS = ("aten::_assert", "aten::sym_constrain_range")


@dataclass(frozen=True)
class Value:
    """Names the images, one of the model's tensors, or a call's result."""

    name: str

    @property
    def is_stored(self) -> bool:
        return not self.name.startswith("%")


IMAGES = Value("%images")


@dataclass
class Call:
    operator: str
    arguments: dict[str, Any]
    results: list[Value]
    # These hold "no_grad" or "no_autocast", if the call was made in such a scope.
    scopes: frozenset[str]
    written: list[Value] = field(default_factory=list)
    # The results may share this value's memory.
    aliased: Value | None = None

    @property
    def inputs(self) -> list[Value]:
        return list(values_in(list(self.arguments.values())))


@dataclass
class Graph:
    calls: list[Call]
    outputs: list[Value]

    def to_json(self) -> dict[str, Any]:
        calls = [
            {
                "operator": call.operator,
                "arguments": {name: encoded(value) for name, value in call.arguments.items()},
                "results": [result.name for result in call.results],
            }
            | dict.fromkeys(sorted(call.scopes), True)
            for call in self.calls
        ]
        return {"calls": calls, "outputs": [output.name for output in self.outputs]}


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from values_in(item)


def encoded(argument: Any) -> Any:
    if isinstance(argument, Value):
        return {"value": argument.name}
    if isinstance(argument, list | tuple):
        return [encoded(item) for item in argument]
    if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
        return str(argument).removeprefix("torch.")
    if isinstance(argument, float) and not math.isfinite(argument):
        return str(argument)
    if argument is None or isinstance(argument, bool | int | float | str):
        return argument
    raise ValueError(f"the model gives an operator {argument!r}, which the trainer cannot pass")


def named_arguments(node: Any, arguments: Any, keywords: Any) -> dict[str, Any]:
    schema = node.target._schema
    named = dict(zip((each.name for each in schema.arguments), arguments, strict=False))
    named.update(keywords)
    for each in schema.arguments:
        if each.name == "device":
            named["device"] = "rank"  # Every tensor lives on the rank's device.
        elif each.N and isinstance(named.get(each.name), int | Value):
            named[each.name] = [named[each.name]] * each.N
    return named


def operator_call(node: Any, named: dict[str, Any], call: Call) -> Call:
    """Fills in a call of one of the dispatcher's operators."""
    schema = node.target._schema
    call.operator, call.arguments = node.target.name(), named
    # The schemas of the normalisations do not say that they update their statistics.
    updates = named.get("training") or named.get("use_input_stats")
    for each in schema.arguments:
        values = list(values_in(named.get(each.name)))
        if (each.alias_info and each.alias_info.is_write) or (updates and "running_" in each.name):
            call.written += values
        if each.alias_info and values and call.aliased is None:
            call.aliased = values[0]
    if call.operator == "aten::squeeze":
        # It would also remove the batch's dimension from a batch of one sample.
        sizes = node.args[0].meta["val"].shape
        call.operator = "aten::squeeze.dims"
        named["dim"] = [at for at, size in enumerate(sizes) if isinstance(size, int) and size == 1]
    return call


class Flattener:
    """Inlines the subgraphs that torch.export makes of no_grad and autocast scopes."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def inline(self, module: Any, inputs: list[Any], scopes: frozenset[str]) -> Any:
        known: dict[Any, Any] = {}
        remaining = iter(inputs)
        for node in module.graph.nodes:
            arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), known.get)
            if node.op == "output":
                return arguments[0]
            if node.op == "placeholder":
                known[node] = next(remaining)
            elif node.op == "get_attr":
                known[node] = getattr(module, node.target)
            else:
                known[node] = self.add(node, arguments, keywords, scopes)

    def add(self, node: Any, arguments: Any, keywords: Any, scopes: frozenset[str]) -> Any:
        name = node.target.__name__
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if name == "wrap_with_set_grad_enabled":
            enabled, body, *inputs = arguments
            return self.inline(body, inputs, with_scope(scopes, "no_grad", not enabled))
        if name == "wrap_with_autocast":
            _, _, enabled, _, body, *inputs = arguments
            return self.inline(body, inputs, with_scope(scopes, "no_autocast", not enabled))

        traced = node.meta.get("val")
        several = isinstance(traced, list | tuple)
        count = len(traced) if several else int(traced is not None)
        results = [Value(f"%{len(self.calls)}.{at}") for at in range(count)]
        call = Call(name, dict(zip("ab", arguments, strict=False)), results, scopes)
        if node.target in SIZE_ARITHMETIC:
            call.operator = f"size::{name}"
        elif hasattr(node.target, "_schema"):
            call = operator_call(node, named_arguments(node, arguments, keywords), call)
        self.calls.append(call)
        return results if several or not results else results[0]


def with_scope(scopes: frozenset[str], scope: str, holds: bool) -> frozenset[str]:
    return scopes | {scope} if holds else scopes - {scope}


def needed_calls(calls: list[Call], outputs: list[Value]) -> list[Call]:
    needed, kept = set(outputs), []
    for call in reversed(calls):
        if call.operator.startswith(ASSERTIONS):
            continue
        if call.written or needed.intersection(call.results):
            needed.update(call.inputs)
            kept.append(call)
    return kept[::-1]


def flatten(program: Any, value_of: Callable[[str], Value]) -> Graph:
    """`value_of` takes the program's name for a parameter, a buffer or a constant."""
    inputs = [
        IMAGES if spec.target is None else value_of(spec.target)
        for spec in program.graph_signature.input_specs
    ]
    flattener = Flattener()
    outputs = list(flattener.inline(program.graph_module, inputs, frozenset()))
    calls = needed_calls(flattener.calls, outputs)
    for call in calls:
        if not call.operator.startswith(("aten::", "size::")):
            raise ValueError(
                f"the model calls {call.operator}, and the trainer runs only LibTorch's own "
                "tensor operators. Write that part with them"
            )
    return Graph(calls, outputs)
