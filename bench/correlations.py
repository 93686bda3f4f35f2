"""PyTorch's fastest ways to correlate, for small and for large displacements."""

import functools
import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def sliced_products(a: Tensor, b: Tensor, reach: int) -> Tensor:
    height, width = a.shape[2:]
    b = F.pad(b, [reach] * 4)
    shifts = itertools.product(range(2 * reach + 1), repeat=2)
    return torch.stack([(a * b[:, :, y : y + height, x : x + width]).mean(1) for y, x in shifts], 1)


def unfolded_products(a: Tensor, b: Tensor, reach: int) -> Tensor:
    side = 2 * reach + 1
    windows = F.pad(b, [reach] * 4).unfold(2, side, 1).unfold(3, side, 1)
    return (a[..., None, None] * windows).mean(1).flatten(3).permute(0, 3, 1, 2)


def all_pairs(reach: int, height: int, width: int, device: str) -> Callable[[Tensor, Tensor], Tensor]:
    """Stride 2: one product for each phase, from which the band is gathered."""
    steps = functools.partial(torch.arange, device=device)
    shift = steps(2 * reach + 1) - reach
    y = steps(height).view(-1, 1, 1, 1) + shift.view(-1, 1)
    x = steps(width).view(-1, 1, 1) + shift
    inside = ((y >= 0) & (y < height) & (x >= 0) & (x < width)).view(height * width, -1)
    index = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).view(height * width, -1)

    def correlate(a: Tensor, b: Tensor) -> Tensor:
        n, c = a.shape[:2]
        a, b = (m.view(n, c, height, 2, width, 2).permute(0, 3, 5, 1, 2, 4).reshape(4 * n, c, -1) for m in (a, b))
        band = (a.mT @ b).gather(2, index.expand(4 * n, -1, -1)) * (inside.to(a.dtype) / c)
        return band.view(n, 2, 2, height, width, -1).permute(0, 5, 3, 1, 4, 2).reshape(n, -1, 2 * height, 2 * width)

    return correlate
