"""Each op as users call it, beside its definition and the shapes of its inputs."""

from dataclasses import dataclass

import tap_ops
import torch
import torch.nn.functional as F
from torchvision.models.optical_flow import raft

import vision_ops as defined
import vistape.torch as vt


@dataclass
class Case:
    op: object
    definition: object
    shapes: list

    def inputs(self, device, dtype=torch.float64):
        # Odd multiples of 1/32 lie off the kinks, and every dtype holds them.
        steps = [torch.randint(-32, 32, shape) for shape in self.shapes]
        return [((2 * x + 1) / 32).to(device, dtype).requires_grad_() for x in steps]


def raft_lookup(a, b, coords):
    block = raft.CorrBlock(num_levels=2, radius=1)
    block.build_pyramid(a, b)
    return block.index_pyramid(coords)


def row_lookup(a, b, coords):
    pairs = torch.einsum("nchw,nchv->nhwv", a, b) / a.shape[1] ** 0.5
    taps = []
    for level in range(2):
        columns = torch.arange(pairs.shape[3], device=a.device)
        for step in (-1, 0, 1):
            distance = coords[:, 0, :, :, None] / 2**level + step - columns
            taps.append((pairs * (1 - distance.abs()).relu()).sum(3))
        pairs = F.avg_pool2d(pairs, (1, 2))
    return torch.stack(taps, 1)


def sga_without_ties(sga):
    def op(x, *guides):
        return sga(x + torch.arange(x.numel(), device=x.device).view(x.shape).to(x.dtype).sqrt() / 8, *guides)

    return op


def dcnv4(x, offset, mask):
    packed = torch.cat([offset.unflatten(3, (2, 16)), mask.unflatten(3, (2, 8))], 4).flatten(3)
    return vt.DCNv4Function.apply(x, F.pad(packed, [0, 8]), 3, 3, 1, 1, 1, 1, 1, 1, 2, 2, 1.0, 256, 1)


def splat_case(mode, weigh, **guard):
    return Case(lambda x, f, m: vt.softsplat(x, f, m + 2.5, mode),
                lambda x, f, m: tap_ops.splat(x, f, weigh(m + 2.5), **guard), [*SPLATTED, (2, 1, 5, 6)])


LEVELS = [(4, 2), (2, 1)]
SPLATTED = [(2, 3, 5, 6), (2, 2, 5, 6)]
MAPS = [(2, 3, 5, 6)] * 2
CASES = {
    "spatial_correlation": Case(
        vt.SpatialCorrelationSampler((3, 1), (3, 2), (2, 1), 1, 1, (1, 2)),
        lambda a, b: defined.spatial_correlation(a, b, [3, 1], [3, 2], [2, 1], [1, 1], [1, 1], [1, 2]), MAPS),
    "correlation": Case(vt.Correlation(pad_size=3, kernel_size=3, max_displacement=2, stride1=2),
                        lambda a, b: defined.correlation(a, b, 3, 3, 2, 2, 2, True), MAPS),
    "lookup": Case(lambda a, b, c: vt.CorrBlock(a, b, 2, 1)(c), raft_lookup, [(1, 3, 4, 6)] * 2 + [(1, 2, 4, 6)]),
    "row_lookup": Case(lambda a, b, c: vt.CorrBlock1D(a, b, 2, 1)(c), row_lookup, [*MAPS, (2, 2, 5, 6)]),
    "deform_conv2d": Case(
        lambda x, o, w, b, m: vt.deform_conv2d(x, o, w, b, stride=(2, 1), mask=m),
        lambda x, o, w, b, m: defined.deform_conv(x, o, w, [2, 1], [0, 0], [1, 1], 2, 2, m, b),
        [(2, 4, 4, 4), (2, 16, 2, 3), (6, 2, 2, 2), (6,), (2, 8, 2, 3)]),
    "deform_conv3d": Case(
        lambda x, o, w, m: vt.deform_conv3d(x, o, w, padding=(0, 1, 0), mask=m),
        lambda x, o, w, m: defined.deform_conv(x, o, w, [1] * 3, [0, 1, 0], [1] * 3, 1, 1, m),
        [(1, 2, 3, 2, 4), (1, 12, 2, 4, 3), (3, 2, 2, 1, 2), (1, 4, 2, 4, 3)]),
    "sga": Case(sga_without_ties(vt.SGA()), sga_without_ties(defined.sga), [(1, 2, 3, 3, 4)] + [(1, 2, 5, 3, 4)] * 4),
    "lga": Case(vt.LGA2(radius=1), lambda x, f: defined.lga(x, f, 1, 2), [(1, 4, 3, 4), (1, 27, 3, 4)]),
    "resample2d": Case(vt.Resample2d(4, sigma=2),
                       lambda x, f: defined.resample2d(x, F.pad(f, [0, 0, 0, 0, 0, 1], value=2), 4, 1),
                       [(2, 3, 5, 6), (2, 2, 4, 3)]),
    "resample2d_sigma": Case(lambda x, f, s: vt.resample2d(x, torch.cat([f, s + 3], 1), 2, 2),
                             lambda x, f, s: defined.resample2d(x, torch.cat([f, s + 3], 1), 2, 2),
                             [(1, 3, 5, 6), (1, 2, 4, 3), (1, 1, 4, 3)]),
    "warp": Case(vt.Warp(), lambda x, f: defined.warp(x, f, "border"), [(2, 3, 5, 6), (2, 2, 4, 3)]),
    "warp_zeros": Case(lambda x, f: vt.warp(x, f, "zeros"), lambda x, f: defined.warp(x, f, "zeros"),
                       [(2, 3, 5, 6), (2, 2, 5, 6)]),
    "deformable_attention": Case(
        lambda v, p, w: vt.MSDeformAttnFunction.apply(v, LEVELS, [0, 8], p / 2, w, 64),
        lambda v, p, w: tap_ops.deformable_attention(v, LEVELS, p / 2, w),
        [(2, 10, 2, 3), (2, 3, 2, 2, 3, 2), (2, 3, 2, 2, 3)]),
    "dcnv3": Case(
        lambda x, o, m: vt.DCNv3Function.apply(x, o, m, 2, 3, 2, 1, 1, 0, 2, 1, 2, 2, 0.5, 256, 0),
        lambda x, o, m: tap_ops.deform_aggregate(x, o, m, (2, 3), (2, 1), (1, 0), (2, 1), 2, 0.5, False),
        [(2, 4, 4, 4), (2, 2, 2, 24), (2, 2, 2, 12)]),
    "dcnv4": Case(dcnv4, lambda x, o, m: tap_ops.deform_aggregate(x, o, m, (3, 3), (1, 1), (1, 1), (1, 1), 2, 1, True),
                  [(1, 2, 3, 4), (1, 2, 3, 32), (1, 2, 3, 16)]),
    "forward_warp": Case(vt.forward_warp, tap_ops.forward_warp, SPLATTED),
    "splat_sum": Case(lambda x, f: vt.softsplat(x, f, None, "sum"), tap_ops.forward_warp, SPLATTED),
    "splat_average": Case(lambda x, f: vt.softsplat(x, f, None, "avg"),
                          lambda x, f: tap_ops.splat(x, f, torch.ones_like(x[:, :1])), SPLATTED),
    "splat_soft": splat_case("soft", torch.exp),
    "splat_zeroeps": splat_case("linear-zeroeps", torch.clone, guard=lambda t: torch.where(t == 0, 1, t)),
    "splat_clipeps": splat_case("soft-clipeps", torch.exp, guard=lambda t: t.clamp(min=1e-7)),
    "na2d": Case(lambda q, k, v, t: vt.na2d(q, k, v, (3, 2), dilation=(1, 2), rpb=t, scale=0.25),
                 lambda q, k, v, t: tap_ops.neighbourhood_attention(q, k, v, (3, 2), (1, 2), t, 0.25),
                 [(1, 4, 5, 2, 2)] * 2 + [(1, 4, 5, 2, 3), (2, 5, 3)]),
    "window_partition": Case(lambda x: vt.window_partition(x, 3, 1), lambda x: defined.window_partition(x, 1, 3),
                             [(2, 3, 6, 2)]),
    "window_merge": Case(lambda x: vt.window_merge(x, 3, 3, 6, 1), lambda x: defined.window_merge(x, 3, 6, 1, 3),
                         [(4, 3, 3, 2)]),
    "window_attention": Case(lambda x, t: vt.window_attention(x, t, 2, 2, 1),
                             lambda x, t: defined.window_attention(x, t, 2, 1, 2), [(1, 2, 4, 12), (9, 2)]),
}


def both_passes(op, inputs):
    output = op(*inputs)
    weights = torch.arange(output.numel(), device=output.device).remainder(5).view(output.shape) - 2
    return [output, *torch.autograd.grad(output, inputs, weights.to(output.dtype))]
