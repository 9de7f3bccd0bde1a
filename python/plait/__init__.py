"""Plait: tensors with gradients on CPUs, CUDA and WebGPU.

This package binds the C++ library, whose headers describe each function in full.
"""

import contextlib as _contextlib
import sys as _sys
import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from plait import _core, _libraries, _objects, _other_names  # noqa: F401
from plait import decompose as decompose
from plait import distributed as distributed
from plait import fft as fft
from plait import io as io
from plait import linalg as linalg
from plait import nn as nn
from plait import optim as optim
from plait import polynomial as polynomial
from plait import quant as quant
from plait import random as random
from plait import sparse as sparse
from plait import spatial as spatial
from plait import special as special
from plait._arrays import einsum as einsum
from plait._arrays import gradient as gradient
from plait._arrays import histogram as histogram
from plait._arrays import mode as mode
from plait._arrays import triu_indices as triu_indices
from plait._arrays import unravel_index as unravel_index
from plait._compile import Compiled as Compiled
from plait._compile import Graph as Graph
from plait._compile import capture as capture
from plait._compile import compile as compile
from plait._control import cond as cond
from plait._control import scan as scan
from plait._control import while_loop as while_loop
from plait._core import *  # type: ignore[no-redef]  # noqa: F403
from plait._extend import custom_op as custom_op
from plait._inspection import __array_api_version__ as __array_api_version__
from plait._inspection import __array_namespace_info__ as __array_namespace_info__
from plait._interop import asarray as asarray
from plait._interop import from_dlpack as from_dlpack
from plait._scopes import freeze_allocations as freeze_allocations
from plait._scopes import no_grad as no_grad
from plait._scopes import profile as profile
from plait._standard import broadcast_arrays as broadcast_arrays
from plait._standard import broadcast_shapes as broadcast_shapes
from plait._standard import can_cast as can_cast
from plait._standard import finfo as finfo
from plait._standard import iinfo as iinfo
from plait._standard import isdtype as isdtype
from plait._standard import meshgrid as meshgrid
from plait._standard import nonzero as nonzero
from plait._standard import result_type as result_type
from plait._standard import tensordot as tensordot
from plait._standard import topk as topk
from plait._standard import unique_all as unique_all
from plait._standard import unique_counts as unique_counts
from plait._standard import unique_inverse as unique_inverse
from plait._transforms import checkpoint as checkpoint
from plait._transforms import custom_gradient as custom_gradient
from plait._transforms import fuse as fuse
from plait._transforms import grad as grad
from plait._transforms import hessian as hessian
from plait._transforms import hvp as hvp
from plait._transforms import jacobian as jacobian
from plait._transforms import jvp as jvp
from plait._transforms import value_and_grad as value_and_grad
from plait._transforms import vjp as vjp
from plait._tree import register_tree as register_tree
from plait._vmap import vmap as vmap

# The import of all of `_core` has hidden these two, which add classes to its modules.
globals().update({name: _sys.modules[f"plait.{name}"] for name in ("nn", "optim")})
__version__ = _core._version
bool = _core.bool_
newaxis = None
_libraries.add_folders()

with _contextlib.suppress(ImportError):
    from plait import _einops  # noqa: F401

# A type checker would take it to define every name.
if not _typing.TYPE_CHECKING:
    __getattr__ = _other_names.refuse
