"""Ops that sample or splat, under vistape's names and then under their authors'. docs/ops.md has the formulas."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._core import Error
from ._bridge import run
from .functional import Ints, per_axis

_SPLAT_MODES = ("sum", "average", "linear", "softmax")


def deformable_attention(value: Tensor, levels: Sequence[Sequence[int]], places: Tensor, weights: Tensor) -> Tensor:
    """From value [N, S, heads, D], which holds maps of the sizes `levels` end to end, to [N, Q, heads * D]."""
    sizes = [side for level in levels for side in per_axis("deformable_attention", 2, level=level)]
    return run("deformable_attention", [value, places, weights], sizes,
               lambda: [*weights.shape[:2], value.shape[2] * value.shape[3]])


def deform_aggregate(input: Tensor, offset: Tensor, mask: Tensor, kernel_size: Ints = 3, stride: Ints = 1,
                     padding: Ints = 1, dilation: Ints = 1, groups: int = 1, offset_scale: float = 1.0,
                     remove_center: bool = False) -> Tensor:
    """The core of DCNv3 and DCNv4, from [N, H, W, C] to [N, H', W', C]."""
    window = per_axis("deform_aggregate", 2, kernel_size=kernel_size, stride=stride, padding=padding,
                      dilation=dilation)
    return run("deform_aggregate", [input, offset, mask], [*window, groups, int(remove_center)],
               lambda: [*mask.shape[:3], input.shape[3]], float(offset_scale))


def forward_warp(input: Tensor, flow: Tensor, weight: Tensor | None = None) -> Tensor:
    """The sum of what lands on each pixel of [N, C, H, W], by flow [N, 2, H, W] = (dx, dy) in pixels."""
    return run("forward_warp", [x for x in (input, flow, weight) if x is not None], [], lambda: input.shape)


def softmax_splat(input: Tensor, flow: Tensor, metric: Tensor | None = None, mode: str = "softmax") -> Tensor:
    """forward_warp, divided by the weights that land. The modes are sum, average, linear and softmax."""
    if mode not in _SPLAT_MODES:
        raise Error(f"softmax_splat: mode must be one of {_SPLAT_MODES}, got {mode!r}")
    return run("softmax_splat", [x for x in (input, flow, metric) if x is not None], [_SPLAT_MODES.index(mode)],
               lambda: input.shape)


def neighbourhood_attention(query: Tensor, key: Tensor, value: Tensor, kernel_size: Ints = 7, dilation: Ints = 1,
                            bias_table: Tensor | None = None, scale: float | None = None) -> Tensor:
    """Attention within a window around each query, on [N, H, W, heads, D]."""
    window = per_axis("neighbourhood_attention", 2, kernel_size=kernel_size, dilation=dilation)
    return run("neighbourhood_attention", [x for x in (query, key, value, bias_table) if x is not None], window,
               lambda: value.shape, None if scale is None else float(scale))


class MSDeformAttnFunction:
    """Deformable DETR's call. Sizes on a GPU make the host wait: give lists, or tensors on the CPU, to spare that."""

    @staticmethod
    def apply(value: Tensor, value_spatial_shapes: Tensor | Sequence[Sequence[int]],
              value_level_start_index: Tensor | Sequence[int], sampling_locations: Tensor, attention_weights: Tensor,
              im2col_step: int = 64) -> Tensor:
        levels = value_spatial_shapes.tolist() if isinstance(value_spatial_shapes, Tensor) else value_spatial_shapes
        starts = value_level_start_index
        starts = starts.tolist() if isinstance(starts, Tensor) else list(starts)
        if starts != [0, *itertools.accumulate(height * width for height, width in levels[:-1])]:
            raise Error(f"MSDeformAttnFunction: the levels {levels} must lie end to end, but start at {starts}")
        return deformable_attention(value, levels, sampling_locations, attention_weights)


class DCNv3Function:
    """InternImage's call."""

    @staticmethod
    def apply(input: Tensor, offset: Tensor, mask: Tensor, kernel_h: int, kernel_w: int, stride_h: int, stride_w: int,
              pad_h: int, pad_w: int, dilation_h: int, dilation_w: int, group: int, group_channels: int,
              offset_scale: float, im2col_step: int = 256, remove_center: int = 0) -> Tensor:
        if input.shape[-1] != group * group_channels:
            raise Error(f"DCN: {group} groups of {group_channels} channels do not make {list(input.shape)}")
        return deform_aggregate(input, offset, mask, (kernel_h, kernel_w), (stride_h, stride_w), (pad_h, pad_w),
                                (dilation_h, dilation_w), group, offset_scale, bool(remove_center))


class DCNv4Function:
    """DCNv4's call. Its one tensor has each group's offsets and then its mask, and may end in padding."""

    @staticmethod
    def apply(input: Tensor, offset_mask: Tensor, kernel_h: int, kernel_w: int, stride_h: int, stride_w: int,
              pad_h: int, pad_w: int, dilation_h: int, dilation_w: int, group: int, group_channels: int,
              offset_scale: float, im2col_step: int = 256, remove_center: int = 0) -> Tensor:
        taps = kernel_h * kernel_w - int(remove_center)
        if offset_mask.shape[-1] < group * 3 * taps:
            raise Error(f"DCNv4Function: offset_mask needs {group * 3 * taps} channels, got {list(offset_mask.shape)}")
        grouped = torch.unflatten(offset_mask[..., :group * 3 * taps], -1, (group, 3 * taps))
        offset, mask = grouped[..., :2 * taps], grouped[..., 2 * taps:]
        return DCNv3Function.apply(input, offset.flatten(-2), mask.flatten(-2), kernel_h, kernel_w, stride_h, stride_w,
                                   pad_h, pad_w, dilation_h, dilation_w, group, group_channels, offset_scale,
                                   im2col_step, remove_center)


def softsplat(tenIn: Tensor, tenFlow: Tensor, tenMetric: Tensor | None, strMode: str) -> Tensor:
    """Niklaus's call. The mode is sum, avg, linear or soft; the last two may end in -addeps, -zeroeps or -clipeps."""
    modes = dict(zip(("sum", "avg", "linear", "soft"), _SPLAT_MODES))
    kind, _, guard = strMode.partition("-")
    guards = ("", "addeps", "zeroeps", "clipeps") if kind in ("linear", "soft") else ("",)
    if kind not in modes or guard not in guards:
        raise Error(f"softsplat: there is no mode {strMode!r}")
    if guard in ("", "addeps") or tenMetric is None:
        return softmax_splat(tenIn, tenFlow, tenMetric, modes[kind])
    weight = tenMetric if tenMetric.element_size() > 2 else tenMetric.float()
    weight = weight.exp() if kind == "soft" else weight
    totals = forward_warp(weight, tenFlow)
    totals = totals.masked_fill(totals == 0, 1) if guard == "zeroeps" else totals.clamp(min=1e-7)
    return (forward_warp(tenIn.to(weight.dtype), tenFlow, weight) / totals).to(tenIn.dtype)


def na2d(query: Tensor, key: Tensor, value: Tensor, kernel_size: Ints, *, stride: Ints = 1, dilation: Ints = 1,
         is_causal: bool | Sequence[bool] | None = False, rpb: Tensor | None = None, scale: float | None = None,
         backend: str | None = None) -> Tensor:
    """NATTEN's call. Its releases order the options differently, so they must be named."""
    if per_axis("na2d", 2, stride=stride, is_causal=is_causal or False) != [1, 1, 0, 0]:
        raise Error(f"na2d: takes no stride and is not causal, got stride={stride} and is_causal={is_causal}")
    return neighbourhood_attention(query, key, value, kernel_size, dilation, rpb, scale)
