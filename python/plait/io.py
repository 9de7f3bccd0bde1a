"""Saving and loading tensors."""

from plait._core.io import *  # noqa: F403
