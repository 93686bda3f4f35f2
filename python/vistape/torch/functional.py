"""The ops as functions. docs/ops.md has their formulas."""

import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from torch import Tensor

from .._core import Error
from ._bridge import run

Ints: TypeAlias = int | Sequence[int]


def per_axis(op: str, axes: int, **options: Ints) -> list[int]:
    """Each option's value for each axis, one option after the other."""
    values: list[int] = []
    for name, given in options.items():
        each = list(given) if isinstance(given, Sequence) else [given] * axes
        if len(each) != axes:
            raise Error(f"{op}: {name} takes one value or {axes}, got {given}")
        values += [operator.index(value) for value in each]
    return values


def spatial_correlation_sample(input1: Tensor, input2: Tensor, kernel_size: Ints = 1, patch_size: Ints = 1,
                               stride: Ints = 1, padding: Ints = 0, dilation: Ints = 1,
                               dilation_patch: Ints = 1) -> Tensor:
    """Sums of products of two maps [N, C, H, W], as [N, patch rows, patch columns, H', W']."""
    n = per_axis("spatial_correlation", 2, kernel_size=kernel_size, patch_size=patch_size, stride=stride,
                 padding=padding, dilation=dilation, dilation_patch=dilation_patch)

    def side(axis: int) -> int:
        kernel, _, step, pad, spacing, _ = n[axis::2]
        return (input1.shape[2 + axis] + 2 * pad - spacing * (kernel - 1) - 1) // step + 1

    return run("spatial_correlation", [input1, input2], n, lambda: [input1.shape[0], n[2], n[3], side(0), side(1)])


def correlation(input1: Tensor, input2: Tensor, pad_size: int = 0, kernel_size: int = 1, max_displacement: int = 0,
                stride1: int = 1, stride2: int = 2, corr_multiply: int = 1) -> Tensor:
    """FlowNet's layer: means of products of two maps [N, C, H, W], as [N, displacements, H', W']."""

    def shape() -> list[int]:
        sides = [(side + 2 * (pad_size - max_displacement) - kernel_size) // stride1 + 1 for side in input1.shape[2:]]
        return [input1.shape[0], (2 * (max_displacement // stride2) + 1) ** 2, *sides]

    options = [pad_size, kernel_size, max_displacement, stride1, stride2, int(corr_multiply)]
    return run("correlation", [input1, input2], options, shape)


def correlation_lookup(fmap1: Tensor, fmap2: Tensor, coords: Tensor, num_levels: int = 4, radius: int = 4) -> Tensor:
    """RAFT's correlations around coords [N, 2, H, W] = (x, y); or along rows, around [N, 1, H, W] = x."""
    along_rows = coords.dim() == 4 and coords.shape[1] == 1
    channels = num_levels * (2 * radius + 1) ** (1 if along_rows else 2)
    return run("correlation_lookup", [fmap1, fmap2, coords], [num_levels, radius, 1 if along_rows else 0],
               lambda: [fmap1.shape[0], channels, *fmap1.shape[2:]])


def _deform_conv(axes: int, x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None,
                 **window: Ints) -> Tensor:
    op = f"deform_conv{axes}d"
    if any(tensor.dim() != axes + 2 for tensor in (x, offset, weight)) or weight.numel() == 0:
        raise Error(f"{op}: the input, offset and weight must have {axes + 2} axes, got "
                    f"{list(x.shape)}, {list(offset.shape)} and {list(weight.shape)}")
    groups = max(1, x.shape[1] // weight.shape[1])
    deformable_groups = max(1, offset.shape[1] // (axes * math.prod(weight.shape[2:])))
    inputs = [tensor for tensor in (x, offset, weight, bias, mask) if tensor is not None]
    options = [int(bias is not None), int(mask is not None), groups, deformable_groups, *per_axis(op, axes, **window)]
    return run("deform_conv", inputs, options, lambda: [x.shape[0], weight.shape[0], *offset.shape[2:]])


def deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = (1, 1),
                  padding: Ints = (0, 0), dilation: Ints = (1, 1), mask: Tensor | None = None) -> Tensor:
    """As torchvision.ops.deform_conv2d."""
    return _deform_conv(2, input, offset, weight, bias, mask, stride=stride, padding=padding, dilation=dilation)


def deform_conv3d(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1,
                  padding: Ints = 0, dilation: Ints = 1, mask: Tensor | None = None) -> Tensor:
    """The same over [N, C, D, H, W], with (dz, dy, dx) for each tap."""
    return _deform_conv(3, input, offset, weight, bias, mask, stride=stride, padding=padding, dilation=dilation)


def sga(input: Tensor, down: Tensor, up: Tensor, right: Tensor, left: Tensor) -> Tensor:
    """GA-Net's semi-global aggregation of [N, C, D, H, W], by normalised guides [N, C, 5, H, W]."""
    return run("sga", [input, down, up, right, left], [], lambda: input.shape)


def lga(input: Tensor, filters: Tensor, radius: int = 2, repeats: int = 1) -> Tensor:
    """GA-Net's local aggregation of [N, (C,) D, H, W], by filters [N, (C,) 3 (2 radius + 1)^2, H, W]."""
    return run("lga", [input, filters], [radius, repeats], lambda: input.shape)


def concat_volume(left: Tensor, right: Tensor, disparities: int) -> Tensor:
    """GA-Net's cost volume [N, 2 C, disparities, H, W], of two maps [N, C, H, W]."""
    return run("concat_volume", [left, right], [disparities],
               lambda: [left.shape[0], 2 * left.shape[1], disparities, *left.shape[2:]])


def resample2d(input: Tensor, flow: Tensor, kernel_size: int = 2, dilation: int = 1,
               sigma: float | None = None) -> Tensor:
    """A Gaussian-weighted backward warp by (dx, dy, sigma) in pixels, or by (dx, dy) if `sigma` is given."""
    return run("resample2d", [input, flow], [kernel_size, dilation], lambda: [*input.shape[:2], *flow.shape[2:]],
               None if sigma is None else float(sigma))


def warp(input: Tensor, flow: Tensor, padding_mode: Literal["border", "zeros"] = "border") -> Tensor:
    """A bilinear backward warp by flow [N, 2, H', W'] = (dx, dy) in pixels."""
    if padding_mode not in ("border", "zeros"):
        raise Error(f"warp: padding_mode must be 'border' or 'zeros', got {padding_mode!r}")
    return run("warp", [input, flow], [int(padding_mode == "zeros")], lambda: [*input.shape[:2], *flow.shape[2:]])


def window_partition(x: Tensor, window_size: int, shift_size: int = 0) -> Tensor:
    """Rolls [N, H, W, C] up and left by the shift, and cuts it into [N * windows, window, window, C]."""
    return run("window_partition", [x], [window_size, shift_size],
               lambda: [math.prod(x.shape[:3]) // window_size**2, window_size, window_size, x.shape[3]])


def window_merge(windows: Tensor, window_size: int, height: int, width: int, shift_size: int = 0) -> Tensor:
    """The inverse of window_partition."""
    return run("window_merge", [windows], [window_size, shift_size, height, width],
               lambda: [math.prod(windows.shape[:3]) // (height * width), height, width, windows.shape[3]])


def window_attention(qkv: Tensor, bias_table: Tensor, num_heads: int, window_size: int, shift_size: int = 0) -> Tensor:
    """Swin's attention within shifted windows, from [N, H, W, 3 C] to [N, H, W, C]."""
    return run("window_attention", [qkv, bias_table], [window_size, shift_size, num_heads],
               lambda: [*qkv.shape[:3], qkv.shape[3] // 3])
