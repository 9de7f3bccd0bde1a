"""The layers of C++, with their members as attributes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plait import _core
from plait._core import Device, DType, Tensor, _layers
from plait._docstrings import documented
from plait._module import Module

type _Sizes = int | Sequence[int]
type _Place = Device | str | None


class _Bound(Module):
    def _take(self, members: list[tuple[str, str, Any]]) -> None:
        for name, role, value in members:
            inner = Linear.__new__(Linear) if role == "layer" else None
            if inner is not None:
                inner._take(value)
            setattr(self, name, value if inner is None else inner)
        self._roles = {**self._roles, **{name: role for name, role, _ in members}}


@documented(_core.nn)
class Linear(_Bound):
    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        self._take(_layers.new_linear(in_features, out_features, bias, device, dtype))

    @property
    def in_features(self) -> int:
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        return self.weight.shape[0]

    def forward(
        self, x: Tensor, activation: str | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """As `nn.linear`."""
        return _layers.linear(self, x, activation, residual)


@documented(_core.nn)
class Embedding(_Bound):
    weight: Tensor

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        self._take(_layers.new_embedding(num_embeddings, embedding_dim, padding_idx, device, dtype))

    def forward(self, ids: Tensor, dtype: DType | None = None) -> Tensor:
        """As `nn.embedding`."""
        return _layers.embedding(self, ids, dtype)


class _Conv(_Bound):
    weight: Tensor
    bias: Tensor | None
    _name: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = stride, padding, dilation, groups, bias, padding_mode, device, dtype
        new = getattr(_layers, f"new_{self._name}")
        self._take(new(in_channels, out_channels, kernel_size, *options))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = getattr(_layers, self._name)(self, x)
        return y


@documented(_core.nn, "Conv")
class Conv1d(_Conv):
    _name = "conv1d"


@documented(_core.nn, "Conv")
class Conv2d(_Conv):
    _name = "conv2d"


@documented(_core.nn, "Conv")
class Conv3d(_Conv):
    _name = "conv3d"


class _ConvTranspose(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Sizes = 1,
        *,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = stride, padding, output_padding, groups, bias, dilation, device, dtype
        new = getattr(_layers, f"new_{self._name}")
        self._take(new(in_channels, out_channels, kernel_size, *options))


@documented(_core.nn, "ConvTranspose")
class ConvTranspose1d(_ConvTranspose):
    _name = "conv_transpose1d"


@documented(_core.nn, "ConvTranspose")
class ConvTranspose2d(_ConvTranspose):
    _name = "conv_transpose2d"


@documented(_core.nn)
class LayerNorm(_Bound):
    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        normalized_shape: _Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = eps, elementwise_affine, bias, device, dtype
        self._take(_layers.new_layer_norm(normalized_shape, *options))

    def forward(self, x: Tensor) -> Tensor:
        return _layers.layer_norm(self, x)


@documented(_core.nn)
class RMSNorm(_Bound):
    weight: Tensor | None

    def __init__(
        self,
        normalized_shape: _Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        self._take(_layers.new_rms_norm(normalized_shape, eps, elementwise_affine, device, dtype))

    def forward(self, x: Tensor) -> Tensor:
        return _layers.rms_norm(self, x)


@documented(_core.nn)
class GroupNorm(_Bound):
    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        self._take(_layers.new_group_norm(num_groups, num_channels, eps, affine, device, dtype))

    def forward(self, x: Tensor) -> Tensor:
        return _layers.group_norm(self, x)


@documented(_core.nn)
class BatchNorm(_Bound):
    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        self._take(_layers.new_batch_norm(num_features, *options))

    def forward(self, x: Tensor) -> Tensor:
        return _layers.batch_norm(self, x)


@documented(_core.nn)
class Dropout(_Bound):
    p: float

    def __init__(self, p: float = 0.5) -> None:
        self._take(_layers.new_dropout(p))

    def forward(self, x: Tensor) -> Tensor:
        return _layers.dropout(self, x)


@documented(_core.nn)
class MultiheadAttention(_Bound):
    out_proj: Module

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = dropout, bias, add_bias_kv, add_zero_attn, kdim, vdim, batch_first, device, dtype
        self._take(_layers.new_multihead_attention(embed_dim, num_heads, *options))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and with `need_weights` the weights. True in a mask hides a key."""
        options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        mixed, weights = _layers.attend(self, query, key, value, *options)
        return self.out_proj(mixed), weights


@documented(_core.nn)
class LSTM(_Bound):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype
        self._take(_layers.new_lstm(input_size, hidden_size, *options))

    def forward(
        self, x: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The last layer's h at each step, and the last (h, c), from the first (h, c) or zeros."""
        first_h, first_c = (None, None) if hx is None else hx
        output, h, c = _layers.lstm(self, x, first_h, first_c)
        return output, (h, c)


@documented(_core.nn)
class GRU(_Bound):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: _Place = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        self._take(_layers.new_gru(input_size, hidden_size, *options))

    def forward(self, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The last layer's h at each step, and the last h, from the first h or zeros."""
        return _layers.gru(self, x, hx)


@documented(_core.nn)
class Sequential(Module):
    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        self._names: tuple[str, ...] = ()
        for step in steps:
            self.append(step)

    def append(self, step: Callable[[Any], Any]) -> None:
        """Adds a layer or a function at the end."""
        if not callable(step):
            raise TypeError(f"Sequential: a {type(step).__name__} is neither layer nor function")
        name = str(len(self))
        setattr(self, name, step)
        self._names += (name,)
        self._roles = {**self._roles, name: "layer"}

    def forward(self, x: Any) -> Any:
        for step in self:
            x = step(x)
        return x

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, position: int | slice) -> Any:
        chosen = list(self)[position]
        return Sequential(*chosen) if isinstance(position, slice) else chosen

    def __setitem__(self, position: int, step: Callable[[Any], Any]) -> None:
        setattr(self, self._names[position], step)
