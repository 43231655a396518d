"""Lets a generator tell `break` from an exception, which Python reports to it in the same way."""

import inspect
import opcode
import sys
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")

# `break` and `return` drop a for loop's iterator with these instructions, which cannot raise.
LEAVING = ("POP_TOP", "POP_ITER")


def is_left_by_break() -> bool:
    """Is called by a generator that is being closed. It looks past wrappers such as tqdm."""
    frame = sys._getframe(1).f_back
    while frame is not None and frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return frame is not None and opcode.opname[frame.f_code.co_code[frame.f_lasti]] in LEAVING


class Loop(Generic[Value]):
    """Makes its generator only for a for loop, which then drops it the moment that it is left."""

    def __init__(self, generate: Callable[[], Iterator[Value]], length: Callable[[], int]) -> None:
        self._generate, self._length = generate, length

    def __iter__(self) -> Iterator[Value]:
        return self._generate()

    def __len__(self) -> int:
        return self._length()
