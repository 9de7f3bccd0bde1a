"""Fills for parameters. Each writes to x without recording, and returns it."""

from plait._core._init import *  # noqa: F403
