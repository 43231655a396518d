"""Prepares a PyTorch model for yoke's trainer."""

from ._export import export

__all__ = ["export"]
