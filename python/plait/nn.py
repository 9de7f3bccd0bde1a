"""The functions of neural networks."""

from plait._core.nn import *  # noqa: F403
