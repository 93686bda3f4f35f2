"""The ops as modules, with the names and arguments of the published extensions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .._core import Error
from . import functional
from .functional import Ints, per_axis


class SpatialCorrelationSampler(nn.Module):
    def __init__(self, kernel_size: Ints = 1, patch_size: Ints = 1, stride: Ints = 1, padding: Ints = 0,
                 dilation: Ints = 1, dilation_patch: Ints = 1) -> None:
        super().__init__()
        self.kernel_size, self.patch_size, self.stride = kernel_size, patch_size, stride
        self.padding, self.dilation, self.dilation_patch = padding, dilation, dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.spatial_correlation_sample(input1, input2, self.kernel_size, self.patch_size, self.stride,
                                                     self.padding, self.dilation, self.dilation_patch)


class Correlation(nn.Module):
    """FlowNet2's layer."""

    def __init__(self, pad_size: int = 0, kernel_size: int = 1, max_displacement: int = 0, stride1: int = 1,
                 stride2: int = 2, corr_multiply: int = 1) -> None:
        super().__init__()
        self.pad_size, self.kernel_size, self.max_displacement = pad_size, kernel_size, max_displacement
        self.stride1, self.stride2, self.corr_multiply = stride1, stride2, corr_multiply

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.correlation(input1, input2, self.pad_size, self.kernel_size, self.max_displacement,
                                      self.stride1, self.stride2, self.corr_multiply)


@dataclass(eq=False)
class CorrBlock:
    """RAFT's lookup. It stores no pairs: each call computes the products that it reads."""

    fmap1: Tensor
    fmap2: Tensor
    num_levels: int = 4
    radius: int = 4

    def __call__(self, coords: Tensor) -> Tensor:
        return functional.correlation_lookup(self.fmap1, self.fmap2, coords, self.num_levels, self.radius)


class CorrBlock1D(CorrBlock):
    """RAFT-Stereo's lookup, along rows."""

    def __call__(self, coords: Tensor) -> Tensor:
        return super().__call__(coords[:, :1])


AlternateCorrBlock = CorrBlock
CorrBlockFast1D = PytorchAlternateCorrBlock1D = CorrBlock1D


class DeformConv2d(nn.Module):
    """As torchvision.ops.DeformConv2d, whose weights it loads."""

    _axes = 2

    def __init__(self, in_channels: int, out_channels: int, kernel_size: Ints, stride: Ints = 1, padding: Ints = 0,
                 dilation: Ints = 1, groups: int = 1, bias: bool = True) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise Error(f"{name}: groups must divide {in_channels} and {out_channels} channels, got {groups}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = tuple(per_axis(name, self._axes, kernel_size=kernel_size))
        self.stride = tuple(per_axis(name, self._axes, stride=stride))
        self.padding = tuple(per_axis(name, self._axes, padding=padding))
        self.dilation = tuple(per_axis(name, self._axes, dilation=dilation))
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        convolve = functional.deform_conv2d if self._axes == 2 else functional.deform_conv3d
        return convolve(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


class DeformConv3d(DeformConv2d):
    """The same over [N, C, D, H, W]."""

    _axes = 3


class SGA(nn.Module):
    def forward(self, input: Tensor, g0: Tensor, g1: Tensor, g2: Tensor, g3: Tensor) -> Tensor:
        return functional.sga(input, g0, g1, g2, g3)


class LGA(nn.Module):
    _repeats = 1

    def __init__(self, radius: int = 2) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.lga(input1, input2, self.radius, self._repeats)


class LGA2(LGA):
    _repeats = 2


class LGA3(LGA):
    _repeats = 3


LGA3D, LGA3D2, LGA3D3 = LGA, LGA2, LGA3


class GetCostVolume(nn.Module):
    """GA-Net's volume of the disparities from 0 to maxdisp."""

    def __init__(self, maxdisp: int) -> None:
        super().__init__()
        self.maxdisp = maxdisp + 1

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.concat_volume(x, y, self.maxdisp)


class DisparityRegression(nn.Module):
    """The sum of the disparities from 0 to maxdisp, by weights [N, maxdisp + 1, H, W]."""

    def __init__(self, maxdisp: int) -> None:
        super().__init__()
        self.maxdisp = maxdisp + 1

    def forward(self, x: Tensor) -> Tensor:
        return (x * torch.arange(self.maxdisp, dtype=torch.float32, device=x.device).view(-1, 1, 1)).sum(1)


class MyNormalize(nn.Module):
    """GA-Net's division by the sum of magnitudes along an axis."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.abs().sum(self.dim, keepdim=True) + 1e-6)


class Resample2d(nn.Module):
    """Global-Flow-Local-Attention's Gaussian layer. FlowNet2's layer of this name is Warp."""

    # With no default for kernel_size, FlowNet2's Resample2d() is an error here, and not a blur.
    def __init__(self, kernel_size: int, dilation: int = 1, sigma: float = 5) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.sigma = kernel_size, dilation, sigma

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.resample2d(input1, input2, self.kernel_size, self.dilation, self.sigma)


class Warp(nn.Module):
    """FlowNet2's Resample2d: bilinear, or else the nearest pixel."""

    def __init__(self, kernel_size: int = 1, bilinear: bool = True) -> None:
        super().__init__()
        if kernel_size != 1:
            raise Error(f"Warp: kernel_size must be 1, as in FlowNet2's networks, got {kernel_size}; "
                        "Resample2d is the Gaussian layer")
        self.kernel_size, self.bilinear = kernel_size, bilinear

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.warp(input1, input2 if self.bilinear else torch.floor(input2.float() + 0.5))


class ChannelNorm(nn.Module):
    """FlowNet2's length of each pixel's channels, as [N, 1, H, W]."""

    def __init__(self, norm_deg: int = 2) -> None:
        super().__init__()
        self.norm_deg = norm_deg

    def forward(self, input1: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(input1, self.norm_deg, 1, keepdim=True)
        return length


class WindowProcess:
    """Swin's call, whose shift_size is that of torch.roll, and so negative."""

    @staticmethod
    def apply(input: Tensor, B: int, H: int, W: int, C: int, shift_size: int, window_size: int) -> Tensor:
        return functional.window_partition(input.reshape(B, H, W, C), window_size, -shift_size)


class WindowProcessReverse:
    @staticmethod
    def apply(input: Tensor, B: int, H: int, W: int, C: int, shift_size: int, window_size: int) -> Tensor:
        return functional.window_merge(input.reshape(-1, window_size, window_size, C), window_size, H, W, shift_size)
