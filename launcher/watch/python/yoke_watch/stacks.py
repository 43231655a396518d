"""Reads Python stacks. A stack is a list of frames, with the outermost first."""

import gc
import operator
import os
import sys
import traceback
from functools import partial
from itertools import chain, compress
from types import FrameType
from typing import Any, Callable, Optional

from . import recorder

Frame = tuple[str, int, str]  # the file, the line and the function
OWN_FOLDER = os.path.dirname(__file__)


def without_collection(call: Callable[[], Any]) -> Any:
    """Makes a built-in call that creates an object for another thread's frame.

    Python 3.11 may collect garbage in the middle of such a call. If a finalizer then releases the
    GIL, the other thread can return from that frame, and the process crashes.
    """
    if sys.version_info[:2] != (3, 11):
        return call()
    # The program may switch the collector itself whenever bytecode runs here. So one built-in call
    # reads the setting, turns it off, makes the call, and turns it on if the first result was true.
    results: list[Any] = []
    restore = compress([gc.enable], results)
    try:
        results.extend(map(operator.call, chain([gc.isenabled, gc.disable, call], restore)))
    finally:
        for enable in restore:  # It is left over only if the call has raised.
            enable()
    return results[2]


def current_frames() -> dict[int, FrameType]:
    frames: dict[int, FrameType] = without_collection(sys._current_frames)
    return frames


def stack_of(frame: Optional[FrameType]) -> list[Frame]:
    stack = []
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(OWN_FOLDER):
            stack.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        frame = without_collection(partial(getattr, frame, "f_back"))
    return stack[::-1]


def fatal_exception() -> Optional[dict[str, Any]]:
    """Describes the exception that has ended the main program, if one has."""
    error, trace = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # pytest and IPython also store exceptions there, which they have caught.
    if error is None or trace is None or trace.tb_frame.f_back is not None:
        return None
    stack = [
        (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(trace)
    ]
    lines = str(error).strip().splitlines() or [""]
    # A data loader raises its worker's exception again, with the whole traceback as its text.
    text = lines[-1] if lines[0].startswith("Caught ") else lines[0]
    name = type(error).__name__
    if not text.startswith(name):
        text = f"{name}: {text}" if text else name
    return {"text": text[:500], "stack": stack[-200:], "collective": recorder.latest()}
