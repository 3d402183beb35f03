"""Paddle's layers in PyTorch's terms: as a module with the same weights, or as several calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from paddle import nn
from torch.nn import functional

from paddlefx.frontend.fx.to_torch.functions import (
    FUNCTIONS,
    Unmapped,
    only,
    recorded,
    torch_tensor,
)

Apply = Callable[..., Any]
"""Converts a call to a sublayer."""


def _with(module: Any, **tensors: Any) -> Any:
    for name, tensor in tensors.items():
        copy: Any = None if tensor is None else torch_tensor(tensor)
        setattr(module, name, copy.data if name in module._buffers else copy)
    return module


def _padding(layer: Any, padding: Any) -> Any:
    """PyTorch's layers pad both sides of an axis alike."""
    axes = 1 if isinstance(layer, nn.Conv1D) else 2
    if isinstance(padding, int) or (len(padding) <= axes and all(type(p) is int for p in padding)):
        return padding
    raise Unmapped(f"{type(layer).__name__} with padding={padding!r}")


def _convolution(layer: Any) -> Any:
    is_flat = isinstance(layer, nn.Conv1D)
    only("NCL" if is_flat else "NCHW", layer._data_format, "a convolution with data_format")
    mode = layer._padding_mode
    sizes = layer._in_channels, layer._out_channels, layer._kernel_size, layer._stride
    options = _padding(layer, layer._padding), layer._dilation, layer._groups
    module = (torch.nn.Conv1d if is_flat else torch.nn.Conv2d)(*sizes, *options, padding_mode=mode)
    return _with(module, weight=layer.weight, bias=layer.bias)


def _linear(layer: Any) -> Any:
    module = _with(torch.nn.Linear(*layer.weight.shape), weight=layer.weight, bias=layer.bias)
    module.weight.data = module.weight.data.T.contiguous()
    return module


def _batch_norm(layer: Any) -> Any:
    layout = getattr(layer, "_data_format", None) or layer._data_layout
    only(True, layout.startswith("NC"), "a batch norm with channels first")
    kind = torch.nn.BatchNorm1d if isinstance(layer, nn.BatchNorm1D) else torch.nn.BatchNorm2d
    if isinstance(layer, nn.BatchNorm):
        only(False, layer._trainable_statistics, "BatchNorm with trainable_statistics")
    elif layer._use_global_stats is False:
        raise Unmapped("a batch norm with use_global_stats=False")
    kind = _FrozenBatchNorm if layer._use_global_stats else kind
    module = kind(layer._mean.shape[0], layer._epsilon, 1 - layer._momentum)
    statistics = {"running_mean": layer._mean, "running_var": layer._variance}
    module = _with(module, weight=layer.weight, bias=layer.bias, **statistics)
    if getattr(layer, "_act", None) is None:
        return module
    only("relu", layer._act, "a batch norm with act")
    return torch.nn.Sequential(module, torch.nn.ReLU())


class _FrozenBatchNorm(torch.nn.BatchNorm2d):  # type: ignore[misc]
    """Uses its running statistics in training too."""

    def forward(self, input: Any) -> Any:
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)


def _layer_norm(layer: Any) -> Any:
    shape = layer._normalized_shape
    module = _with(torch.nn.LayerNorm(shape, layer._epsilon), weight=layer.weight, bias=layer.bias)
    for parameter in module.parameters():
        parameter.data = parameter.data.reshape(shape)
    return module


def _embedding(layer: Any) -> Any:
    module = torch.nn.Embedding(*layer.weight.shape, padding_idx=layer._padding_idx)
    module = _with(module, weight=layer.weight)
    if module.padding_idx is not None:  # Paddle gives zeros there, whatever the table holds
        module.weight.data[module.padding_idx] = 0
    return module


def _pool_window(layer: Any) -> tuple[Any, Any, Any]:
    name = type(layer).__name__
    only("NCHW", layer.data_format, f"{name} with data_format")
    window = layer.ksize, layer.stride or layer.ksize, _padding(layer, layer.padding)
    size, stride, padding = map(np.asarray, window)
    # Only then can a last window start beyond the input. Paddle keeps it, and PyTorch does not.
    if layer.ceil_mode and (stride + padding > size).any():
        raise Unmapped(f"{name} with ceil_mode and stride + padding > kernel_size")
    return window


def _max_pool(layer: Any) -> Any:
    only(False, layer.return_mask, "MaxPool2D with return_mask")
    return torch.nn.MaxPool2d(*_pool_window(layer), ceil_mode=layer.ceil_mode)


def _average_pool(layer: Any) -> Any:
    window = _pool_window(layer)
    if layer.ceil_mode or np.any(window[2]):  # Paddle rescales the mean, not the sum
        only(None, layer.divisor, "AvgPool2D with partial windows and divisor_override")
    return torch.nn.AvgPool2d(*window, layer.ceil_mode, not layer.exclusive, layer.divisor)


def _adaptive_pool(layer: Any) -> Any:
    only("NCHW", layer._data_format, "AdaptiveAvgPool2D with data_format")
    return torch.nn.AdaptiveAvgPool2d(layer._output_size)


def _dropout(layer: Any) -> Any:
    only(None, layer.axis, "Dropout with axis")
    if layer.mode == "upscale_in_train":
        return torch.nn.Dropout(layer.p)
    return _DownscalingDropout(layer.p)


class _DownscalingDropout(torch.nn.Dropout):  # type: ignore[misc]
    def forward(self, input: Any) -> Any:
        return super().forward(input) * (1 - self.p)


MODULES: dict[type, Callable[[Any], Any]] = {
    nn.Conv1D: _convolution,
    nn.Conv2D: _convolution,
    nn.Linear: _linear,
    nn.BatchNorm: _batch_norm,
    nn.BatchNorm1D: _batch_norm,
    nn.BatchNorm2D: _batch_norm,
    nn.LayerNorm: _layer_norm,
    nn.Embedding: _embedding,
    nn.MaxPool2D: _max_pool,
    nn.AvgPool2D: _average_pool,
    nn.AdaptiveAvgPool2D: _adaptive_pool,
    nn.Dropout: _dropout,
    nn.Flatten: lambda layer: torch.nn.Flatten(layer.start_axis, layer.stop_axis),
    nn.Identity: lambda layer: torch.nn.Identity(),
    nn.ReLU: lambda layer: torch.nn.ReLU(),
    nn.ReLU6: lambda layer: torch.nn.ReLU6(),
    nn.LeakyReLU: lambda layer: torch.nn.LeakyReLU(layer._negative_slope),
    nn.GELU: lambda layer: torch.nn.GELU(
        "tanh" if layer._approximate in (True, "tanh") else "none"
    ),
    nn.Hardsigmoid: lambda layer: torch.nn.Hardsigmoid(),
    nn.Hardswish: lambda layer: torch.nn.Hardswish(),
    nn.Sigmoid: lambda layer: torch.nn.Sigmoid(),
    nn.Silu: lambda layer: torch.nn.SiLU(),
    nn.Swish: lambda layer: torch.nn.SiLU(),
    nn.Tanh: lambda layer: torch.nn.Tanh(),
    nn.Softmax: lambda layer: torch.nn.Softmax(layer._axis),
}


def attention_mask(mask: Any) -> Any:
    """PyTorch takes boolean and additive masks; Paddle takes integers too, with 0 for hidden."""
    return mask if mask is None or mask.is_floating_point() else (mask.float() - 1) * 1e9


def _attention(
    apply: Apply, layer: Any, query: Any, key: Any = None, value: Any = None, attn_mask: Any = None
) -> Any:
    only(False, layer.need_weights, "MultiHeadAttention with need_weights")
    given = query, query if key is None else key, query if value is None else value
    heads = [
        apply(projection, x).unflatten(-1, (layer.num_heads, -1)).transpose(1, 2)
        for projection, x in zip((layer.q_proj, layer.k_proj, layer.v_proj), given, strict=True)
    ]
    if attn_mask is not None:
        attn_mask = recorded(attention_mask, attn_mask)
    rate = layer.dropout if layer.training else 0.0
    attended = functional.scaled_dot_product_attention(*heads, attn_mask, rate)
    return apply(layer.out_proj, attended.transpose(1, 2).flatten(2))


def _encoder_layer(apply: Apply, layer: Any, src: Any, src_mask: Any = None) -> Any:
    def attend(x: Any) -> Any:
        return apply(layer.dropout1, apply(layer.self_attn, x, x, x, src_mask))

    def feed_forward(x: Any) -> Any:
        if (activation := FUNCTIONS.get(layer.activation.__name__.lstrip("_"))) is None:
            raise Unmapped(f"the activation {layer.activation.__name__}")
        hidden = apply(layer.dropout, activation(apply(layer.linear1, x)))
        return apply(layer.dropout2, apply(layer.linear2, hidden))

    for block, norm in ((attend, layer.norm1), (feed_forward, layer.norm2)):
        src = (
            src + block(apply(norm, src))
            if layer.normalize_before
            else apply(norm, src + block(src))
        )
    return src


def _encoder(apply: Apply, layer: Any, src: Any, src_mask: Any = None) -> Any:
    for block in layer.layers:
        src = apply(block, src, src_mask)
    return src if layer.norm is None else apply(layer.norm, src)


COMPOSITES: dict[type, Callable[..., Any]] = {
    nn.MultiHeadAttention: _attention,
    nn.TransformerEncoderLayer: _encoder_layer,
    nn.TransformerEncoder: _encoder,
}
