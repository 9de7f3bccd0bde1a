"""Distances between points."""

from plait._core.spatial import *  # noqa: F403
