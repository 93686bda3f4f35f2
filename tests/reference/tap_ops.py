"""The ops that are made of taps, from PyTorch's own: grid_sample, index_add and softmax."""

import torch
import torch.nn.functional as F


def steps(count, like):
    return torch.arange(count, device=like.device)


def sample(maps, x, y):
    """maps [B, C, H, W] at the pixels (x, y), each [B, P, K], as [B, C, P, K]."""
    height, width = maps.shape[2:]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    return F.grid_sample(maps, grid, align_corners=False)


def deformable_attention(value, levels, places, weights):
    n, _, heads, depth = value.shape
    total = 0
    for level, part in enumerate(value.split([height * width for height, width in levels], 1)):
        maps = part.permute(0, 2, 3, 1).reshape(n * heads, depth, *levels[level])
        grid = 2 * places[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        mix = weights[:, :, :, level].transpose(1, 2).flatten(0, 1)
        total = total + torch.einsum("bcqp,bqp->bcq", F.grid_sample(maps, grid, align_corners=False), mix)
    return total.reshape(n, heads * depth, weights.shape[1]).transpose(1, 2)


def deform_aggregate(x, offset, mask, kernel, stride, padding, dilation, groups, scale, remove_center):
    n, height, width, channels = x.shape
    taps = [(i, j) for j in range(kernel[1]) for i in range(kernel[0])]
    if remove_center:
        taps.remove((kernel[0] // 2, kernel[1] // 2))
    size = mask.shape[1:3]

    def by_group(t):
        return t.flatten(1, 2).unflatten(2, (groups, len(taps))).transpose(1, 2).flatten(0, 1)

    def place(axis, shift):
        half = dilation[axis] * (kernel[axis] - 1) // 2
        pixel = torch.meshgrid(steps(size[0], x), steps(size[1], x), indexing="ij")[axis].reshape(-1, 1)
        reach = torch.tensor([tap[axis] * dilation[axis] - half for tap in taps], device=x.device)
        return pixel * stride[axis] - padding[axis] + half + (reach + by_group(shift)) * scale

    maps = x.permute(0, 3, 1, 2).reshape(n * groups, channels // groups, height, width)
    sampled = sample(maps, place(1, offset[..., 0::2]), place(0, offset[..., 1::2]))
    return (sampled * by_group(mask)[:, None]).sum(3).reshape(n, channels, *size).permute(0, 2, 3, 1)


def forward_warp(x, flow):
    n, channels, height, width = x.shape
    across, down = steps(width, x) + flow[:, 0], steps(height, x)[:, None] + flow[:, 1]
    sums = x.new_zeros(n * height * width, channels)
    for row in (down.detach().floor(), down.detach().floor() + 1):
        for column in (across.detach().floor(), across.detach().floor() + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            share = (1 - (down - row).abs()) * (1 - (across - column).abs()) * inside
            target = ((steps(n, x)[:, None, None] * height + row.long()) * width + column.long()) * inside
            sums = sums.index_add(0, target.flatten(), (x * share[:, None]).permute(0, 2, 3, 1).flatten(0, 2))
    return sums.view(n, height, width, channels).permute(0, 3, 1, 2)


def splat(x, flow, weight, guard=lambda totals: totals + 1e-7):
    return forward_warp(x * weight, flow) / guard(forward_warp(weight, flow))


def neighbourhood_attention(q, k, v, kernel, dilation, table=None, scale=None):
    def window(axis):
        """For each query along an axis: its keys, and their rows of the table."""
        size, side, step = q.shape[1 + axis], kernel[axis], dilation[axis]
        keys = []
        for query in range(size):
            comb = range(query % step, size, step)
            first = max(0, min(query // step - side // 2, len(comb) - side))
            keys.append(list(comb[first:first + side]))
        keys = torch.tensor(keys, device=q.device)
        return keys, (keys - steps(size, q)[:, None]) // step + side - 1

    (rows, table_rows), (columns, table_columns) = window(0), window(1)
    scores = torch.einsum("nyxhd,nyixjhd->nyxhij", q, k[:, rows][:, :, :, columns])
    scores = scores * (q.shape[-1] ** -0.5 if scale is None else scale)
    if table is not None:
        scores = scores + table[:, table_rows][:, :, :, table_columns].permute(1, 3, 0, 2, 4)
    weights = scores.flatten(-2).softmax(-1).view(scores.shape)
    return torch.einsum("nyxhij,nyixjhd->nyxhd", weights, v[:, rows][:, :, :, columns])
