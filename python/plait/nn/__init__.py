"""The functions and layers of neural networks."""

from plait._core.nn import *  # noqa: F403
from plait._module import Module as Module
from plait.nn import init as init
from plait.nn._layers import GRU as GRU
from plait.nn._layers import LSTM as LSTM
from plait.nn._layers import BatchNorm as BatchNorm
from plait.nn._layers import Conv1d as Conv1d
from plait.nn._layers import Conv2d as Conv2d
from plait.nn._layers import Conv3d as Conv3d
from plait.nn._layers import ConvTranspose1d as ConvTranspose1d
from plait.nn._layers import ConvTranspose2d as ConvTranspose2d
from plait.nn._layers import Dropout as Dropout
from plait.nn._layers import Embedding as Embedding
from plait.nn._layers import GroupNorm as GroupNorm
from plait.nn._layers import LayerNorm as LayerNorm
from plait.nn._layers import Linear as Linear
from plait.nn._layers import MultiheadAttention as MultiheadAttention
from plait.nn._layers import RMSNorm as RMSNorm
from plait.nn._layers import Sequential as Sequential
