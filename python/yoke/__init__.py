"""Trains a PyTorch loop on every GPU of a Slurm job, or exports a model for yoke's trainer."""

from ._data_parallel import DataParallel
from ._errors import JobError, Stopped
from ._export import export
from ._sampling import Sampler, Validation
from ._world import World, join_world

__all__ = [
    "DataParallel",
    "JobError",
    "Sampler",
    "Stopped",
    "Validation",
    "World",
    "export",
    "join_world",
]
