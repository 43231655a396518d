"""Stores a state_dict as tensors, without pickle.

This is a stored format. The tensor ".tree" holds JSON, in which anything but a JSON scalar is a
list of its kind and its parts. A tensor's part is its name, which is a dot and a number.
"""

import json
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


def pack(state: Any, owner: str) -> Tensors:
    """Raises TypeError, with the `owner` and the place, for a value that would need pickle."""
    tensors: Tensors = {}

    def add(data: bytes | torch.Tensor) -> str:
        name = f".{len(tensors)}"
        tensors[name] = _from_bytes(data) if isinstance(data, bytes) else data
        return name

    def encode(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return ["numpy", add(value.tobytes()), value.dtype.str, value.shape]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes):
            return ["bytes", add(value)]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            # A fused optimizer needs its state in the memory layout of the parameter.
            strides = torch.empty_like(value, device="meta").stride()
            plain = value.detach()
            name = add(torch.view_as_real(plain) if plain.is_complex() else plain)
            return ["tensor", name, value.is_complex(), strides, value.is_cpu]
        if isinstance(value, Mapping):
            items = [[encode(k, place), encode(v, f"{place}[{k!r}]")] for k, v in value.items()]
            return ["counter" if isinstance(value, Counter) else "dict", items]
        if type(value) in (*COLLECTIONS.values(), deque):
            parts = [encode(part, f"{place}[{i}]") for i, part in enumerate(value)]
            return [type(value).__name__, parts, getattr(value, "maxlen", None)]
        raise TypeError(
            f"{place} is a {type(value).__name__}, which a checkpoint cannot hold. It takes "
            "tensors, arrays, numbers, strings, and lists and dicts of those"
        )

    tree = encode(state, f"{owner}.state_dict()")
    return tensors | {".tree": _from_bytes(json.dumps(tree).encode())}


def unpack(tensors: Tensors, device: torch.device) -> Any:
    """A tensor that was on a GPU comes back on `device`."""

    def decode(node: Any) -> Any:
        match node:
            case ["numpy", name, dtype, shape]:
                return tensors[name].numpy().view(dtype).reshape(shape)[()]
            case ["bytes", name]:
                return _to_bytes(tensors[name])
            case ["tensor", name, is_complex, strides, on_cpu]:
                value = torch.view_as_complex(tensors[name]) if is_complex else tensors[name]
                place = "cpu" if on_cpu else device
                empty = torch.empty_strided(value.shape, strides, dtype=value.dtype, device=place)
                return empty.copy_(value)
            case ["dict" | "counter" as kind, items]:
                found = {decode(key): decode(value) for key, value in items}
                return Counter(found) if kind == "counter" else found
            case ["deque", parts, most]:
                return deque(map(decode, parts), most)
            case [kind, parts, _]:
                return COLLECTIONS[kind](map(decode, parts))
        return node

    return decode(json.loads(_to_bytes(tensors[".tree"])))


def are_equal(one: Any, other: Any) -> bool:
    first, second = pack(one, ""), pack(other, "")
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def merge(first: Any, reached: Any, wanted: Any) -> Any:
    """Returns the settings with which a run resumes.

    They have `reached` their values from those at the `first` start. One that the program now
    starts at another value takes the one that is `wanted`.
    """
    versions = (first, reached, wanted)
    if all(type(each) is dict for each in versions):
        shared = first.keys() & reached.keys() & wanted.keys()
        merged = {key: merge(first[key], reached[key], wanted[key]) for key in shared}
        return wanted | reached | merged
    if all(type(each) in (list, tuple) and len(each) == len(first) for each in versions):
        return type(reached)(map(merge, *versions))
    return reached if are_equal(first, wanted) else wanted


def _from_bytes(data: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _to_bytes(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.numpy())
