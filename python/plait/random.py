"""Seeded random numbers, and evenly spread points."""

from plait._core.random import *  # noqa: F403
