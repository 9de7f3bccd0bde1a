"""Numbers of eight bits and fewer with scales, and their products."""

from plait._core.quant import *  # noqa: F403
