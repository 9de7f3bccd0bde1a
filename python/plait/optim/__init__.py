"""Optimizers."""

from plait._core.optim import clip_grad_norm as clip_grad_norm
from plait.optim import schedules as schedules
from plait.optim._optimizers import LBFGS as LBFGS
from plait.optim._optimizers import SGD as SGD
from plait.optim._optimizers import Adam as Adam
from plait.optim._optimizers import AdamW as AdamW
from plait.optim._optimizers import Muon as Muon
from plait.optim._optimizers import Optimizer as Optimizer
