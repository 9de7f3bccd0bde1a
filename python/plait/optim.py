"""Optimizers."""

from plait._core.optim import *  # noqa: F403
