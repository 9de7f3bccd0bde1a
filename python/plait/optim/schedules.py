"""Learning rates as functions of the step: `optimizer.lr = schedule(step)`."""

from plait._core._schedules import *  # noqa: F403
