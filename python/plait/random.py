"""Seeded random numbers."""

from plait._core.random import *  # noqa: F403
