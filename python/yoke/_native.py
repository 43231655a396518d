"""Loads the compiled part of the package, which `export` does without."""

import functools
import importlib
from typing import Any

import torch

REBUILD = "Install yoke again, with pip install --force-reinstall --no-deps --no-cache-dir"


@functools.cache
def core() -> Any:
    try:
        module = importlib.import_module("yoke._core")
    except ImportError as error:
        raise ImportError(
            f"yoke was not built for this Python and this PyTorch: {error}. {REBUILD}"
        ) from error
    release = "{}.{}".format(*module.torch_release)
    if not torch.__version__.startswith(release + "."):
        raise ImportError(
            f"yoke was built for PyTorch {release}, and this is {torch.__version__}. {REBUILD}"
        )
    return module


def choice(enum: Any, option: str, value: str) -> Any:
    """Returns the member of one of the core's enums that an option's value names."""
    if value not in enum.__members__:
        raise ValueError(f"{option} takes one of {', '.join(enum.__members__)}, not {value!r}")
    return enum.__members__[value]
