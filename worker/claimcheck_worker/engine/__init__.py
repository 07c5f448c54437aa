"""The tensor code, which scores, generates and trains from token ids."""

from .engine import Engine

__all__ = ["Engine"]
