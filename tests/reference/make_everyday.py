"""Write PyTorch's values for the everyday ops: python make_everyday.py everyday.safetensors.

tests/everyday_test.cpp has the same calls under the same names.
"""

import itertools
import math
import sys
from functools import partial

import tap_ops
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torchvision.models.optical_flow.raft import CorrBlock
from torchvision.ops import roi_align


def r(*shape):
    return torch.randn(shape)


def positive(*shape):
    return torch.rand(shape) + 0.5


def mask(*shape):
    return (torch.rand(shape) > 0.4).to(torch.uint8)


def masked_mean(losses, valid):
    return (losses * valid).sum() / valid.expand_as(losses).sum()


def soft_argmin(cost):
    return (F.softmin(cost, 1) * torch.arange(cost.shape[1]).view(-1, 1, 1)).sum(1)


def running_statistics(x, mean, var):
    mean, var = mean.detach().clone(), var.detach().clone()
    F.batch_norm(x.detach(), mean, var, training=True)
    return torch.cat([mean, var])


def attention(q, k, v, mask=None, **options):
    if mask is not None and not mask.is_floating_point():
        mask = mask.bool()
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


def pyramid(a, b, places):
    block = CorrBlock(num_levels=2, radius=1)
    block.build_pyramid(a, b)
    return block.index_pyramid(places)


def row_pyramid(a, b, places):
    """As in RAFT-Stereo."""
    pairs = (torch.einsum("nchx,nchy->nhxy", a, b) / a.shape[1]**0.5).reshape(-1, 1, 1, a.shape[3])
    levels = []
    for level in range(2):
        x = places.reshape(-1, 1, 1) / 2**level + torch.arange(-2, 3)
        grid = torch.stack([2 * x / (pairs.shape[3] - 1) - 1, torch.zeros_like(x)], -1)
        levels.append(F.grid_sample(pairs, grid, align_corners=True).reshape(*places[:, 0].shape, -1))
        pairs = F.avg_pool2d(pairs, (1, 2))
    return torch.cat(levels, -1).permute(0, 3, 1, 2)


def between_pixels(*shape):
    return (2 * torch.randint(-8, 32, shape) + 1) / 8


def distinct(*shape):
    return (torch.randperm(math.prod(shape)).view(shape) - 60) / 16


def cases():
    x = r(2, 3, 4, 5)
    unary = {
        "abs": torch.abs, "square": torch.square, "exp": torch.exp, "sin": torch.sin, "cos": torch.cos,
        "relu": F.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh, "gelu": F.gelu, "silu": F.silu,
        "softplus": F.softplus, "floor": torch.floor, "round": torch.round, "sign": torch.sign,
        "leaky_relu": lambda x: F.leaky_relu(x, 0.1), "clamp": lambda x: x.clamp(-0.5, 1),
    }
    for name, function in unary.items():
        yield name, function, [2 * r(1, 3, 2, 5)]
    yield "sqrt", torch.sqrt, [positive(2, 3, 2)]
    yield "log", torch.log, [positive(2, 3, 2)]
    yield "add", lambda a, b: a + b, [x, r(3, 1, 1)]
    yield "subtract", lambda a, b: a - b, [r(2, 1, 4, 1), r(3, 1, 5)]
    yield "multiply", lambda a, b: a * b, [x, r(2, 1, 4, 5)]
    yield "divide", lambda a, b: a / b, [x, positive(5)]
    yield "scalars", lambda x: (2 - x) * 3 / 4 + 1 / (x + 1) + (-x), [positive(2, 3)]
    yield "pow", lambda a, b: a**b + a**3 + 2**b, [positive(2, 3, 2), r(3, 1)]
    yield "extremes", lambda a, b: torch.maximum(a, b) + 2 * torch.minimum(a, b), [x, r(4, 5)]
    yield "where", lambda a, b: torch.where(a > b, a, 2 * b) + torch.where(a <= 0, 1, b), [x, r(3, 1, 5)]
    yield "sum", lambda x: x.sum((0, 2)), [x]
    yield "sum_all", lambda x: x.sum(), [x]
    yield "mean", lambda x: x.mean((1, -1), keepdim=True), [x]
    yield "variance", lambda x: x.var((2, 3), correction=0), [x]
    yield "norm", lambda x: x.norm(dim=1), [x]
    yield "max", lambda x: x.amax((1, 3)), [x]
    yield "min", lambda x: x.amin(2, keepdim=True), [x]
    yield "argmax", lambda x: (x.argmax(1) + 10 * x.argmin(1)).double(), [x]
    yield "reshape", lambda x: x.reshape(6, -1, 2), [x]
    yield "reshape_pixels", lambda x: x.reshape(2, 3, 10, 2), [x]
    yield "permute", lambda x: x.permute(2, 3, 0, 1), [x]
    yield "transpose", lambda x: x.transpose(1, -1), [x]
    yield "expand", lambda x: x.expand(2, 3, 4, 5), [r(3, 1, 5)]
    yield "flip", lambda x: x.flip(1, 3), [x]
    yield "slice", lambda x: x[:, 1:, :, -4:9:2], [x]
    yield "split", lambda x: x.chunk(2, 2)[1], [x]
    yield "concat", lambda a, b: torch.cat([a, b, a], 1), [x, r(2, 2, 4, 5)]
    yield "stack", lambda a, b: torch.stack([a, b], 1), [r(2, 3, 2), r(2, 3, 2)]
    yield "take", lambda x, i: x.index_select(2, i), [x, torch.tensor([3, 0, 3])]
    yield "pad", lambda x: F.pad(x, (1, 2, 0, 1), value=7), [x]
    yield "pad_replicate", lambda x: F.pad(x, (1, 2, 3, 0), "replicate"), [x]
    yield "pad_reflect", lambda x: F.pad(x, (1, 2, 3, 0), "reflect"), [x]
    yield "matmul", torch.matmul, [r(5, 7), r(7, 3)]
    yield "matmul_batched", torch.matmul, [r(2, 1, 3, 4), r(3, 4, 5)]
    yield "matmul_transposed", lambda a, b: a @ b.mT, [r(2, 3, 4), r(2, 5, 4)]
    yield "matmul_vectors", lambda v, m, w: v @ m @ w, [r(3), r(2, 3, 4), r(4)]
    yield "linear", F.linear, [x, r(6, 5), r(6)]
    yield "softmax", lambda x: x.softmax(1), [3 * x]
    yield "log_softmax", lambda x: x.log_softmax(-1), [3 * x]
    yield "l1_normalize", lambda x: F.normalize(x, 1, 2), [x]
    yield "l2_normalize", lambda x: F.normalize(x, 2, 1), [x]
    yield "soft_argmin", soft_argmin, [x]
    yield "conv1d", lambda x, w: F.conv1d(x, w, None, 2, 1), [r(2, 3, 9), r(4, 3, 3)]
    yield "conv2d", lambda x, w, b: F.conv2d(x, w, b, 1, 1), [x, r(4, 3, 3, 3), r(4)]
    yield "conv2d_pointwise", F.conv2d, [x, r(4, 3, 1, 1), r(4)]
    yield ("conv2d_grouped", lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1), 2),
           [r(2, 4, 7, 8), r(6, 2, 3, 2), r(6)])
    yield "conv3d", lambda x, w, b: F.conv3d(x, w, b, (2, 1, 2), 1), [r(2, 2, 4, 3, 5), r(3, 2, 3, 3, 3), r(3)]
    yield "conv_transpose2d", lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1), [x, r(3, 2, 4, 4), r(2)]
    yield ("conv_transpose2d_grouped",
           lambda x, w, b: F.conv_transpose2d(x, w, b, (3, 2), (1, 0), (2, 1), 2, (1, 2)),
           [r(1, 4, 3, 4), r(4, 3, 2, 3), r(6)])
    yield "conv_transpose3d", lambda x, w: F.conv_transpose3d(x, w, None, 2, 1), [r(1, 2, 3, 2, 3), r(2, 2, 3, 4, 4)]
    yield "max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), [x]
    yield "max_pool3d", lambda x: F.max_pool3d(x, 2), [r(1, 2, 4, 5, 4)]
    yield "avg_pool", lambda x: F.avg_pool2d(x, (2, 3), 1, 1), [x]
    yield "avg_pool_inside", lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), [x]
    yield "resize_nearest", lambda x: F.interpolate(x, (7, 3)), [x]
    yield "resize_bilinear", lambda x: F.interpolate(x, (9, 2), mode="bilinear"), [x]
    yield "resize_corners", lambda x: F.interpolate(x, (1, 8), mode="bilinear", align_corners=True), [x]
    yield "resize_trilinear", lambda x: F.interpolate(x, (7, 6, 3), mode="trilinear"), [r(1, 2, 3, 2, 4)]
    yield "batch_norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [x + 3, r(3), r(3)]
    yield ("batch_norm_eval", lambda x, w, b, m, v: F.batch_norm(x, m.detach(), v.detach(), w, b),
           [x, r(3), r(3), r(3), positive(3)])
    yield "batch_norm_running", running_statistics, [x, r(3), positive(3)]
    yield "layer_norm", lambda x, w, b: F.layer_norm(x, (5,), w, b), [x, r(5), r(5)]
    pair = [x, r(2, 3, 4, 5), mask(2, 1, 4, 5)]
    yield "l1_loss", lambda p, t, m: masked_mean((p - t).abs(), m), pair
    yield "mse_loss", F.mse_loss, pair[:2]
    yield "smooth_l1_loss", lambda p, t, m: masked_mean(F.smooth_l1_loss(p, t, reduction="none", beta=0.7), m), pair
    yield "endpoint_error", lambda p, t, m: masked_mean((p - t).norm(dim=1, keepdim=True), m), pair
    yield "cross_entropy", F.cross_entropy, [r(4, 6), torch.tensor([0, 5, 2, 2])]
    yield ("cross_entropy_masked",
           lambda x, y, m: masked_mean(F.cross_entropy(x, y, reduction="none", label_smoothing=0.1), m),
           [x, torch.randint(3, (2, 4, 5)), mask(2, 4, 5)])
    yield "atan2", torch.atan2, [x, r(3, 1, 5)]
    yield "rebinding", lambda a, b: ((a + b) * a - 1) / 4, [x, r(5)]
    yield "split_sizes", lambda x: torch.cat(x.split([1, 0, 4], 3)[::-1], 3), [x]
    yield "gather", lambda x, i: x.gather(1, i), [x, torch.randint(3, (2, 6, 3, 5))]
    yield "topk", lambda x: sum(x.topk(3, 3)), [distinct(2, 3, 4, 5)]
    yield "topk_smallest", lambda x: sum(x.topk(11, 1, largest=False)), [distinct(2, 19, 3)]
    yield "cumsum", lambda x: x.cumsum(1) + x.cumsum(-1), [x]
    yield "roll", lambda x: x.roll((1, -7), (2, -1)), [x]
    yield "unfold", lambda x: F.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2)), [x]
    yield "pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), [r(2, 8, 2, 3)]
    yield "pad_to_multiple", lambda x: F.pad(x, (0, 1, 0, 2), "replicate"), [x]
    yield "adaptive_avg_pool", lambda x: F.adaptive_avg_pool2d(x, (2, 3)), [x]
    yield "adaptive_avg_pool3d", lambda x: F.adaptive_avg_pool3d(x, (3, 1, 5)), [r(1, 2, 7, 4, 3)]
    yield "meshgrid", lambda a, b: torch.stack(torch.meshgrid(a, b, indexing="ij")), [r(3), r(4)]
    yield "linspace_eye", lambda x: x * torch.linspace(-1, 0.3, 5, dtype=x.dtype) + torch.eye(5), [r(5, 5)]
    yield "group_norm", lambda x, w, b: F.group_norm(x, 4, w, b), [r(2, 16, 3, 2) + 3, r(16), r(16)]
    yield "group_norm_vectors", lambda x: F.group_norm(x, 1, eps=0.1), [r(3, 5)]
    yield "instance_norm", lambda x, w, b: F.instance_norm(x, weight=w, bias=b).relu(), [x, r(3), r(3)]
    grid = (2 * torch.randint(-40, 40, (2, 3, 6, 2)) + 1) / 64
    yield "grid_sample", lambda x, g: F.grid_sample(x, g, align_corners=False), [x, grid]
    yield "grid_sample_border", lambda x, g: F.grid_sample(x, g, "bilinear", "border", True), [x, grid]
    yield "grid_sample_nearest", lambda x, g: F.grid_sample(x, g, "nearest", align_corners=False), [x, grid]
    yield ("binary_cross_entropy",
           lambda p, t, m: masked_mean(F.binary_cross_entropy(p, t, reduction="none"), m),
           [0.1 + 0.8 * torch.rand(2, 3, 4), torch.rand(2, 3, 4), mask(2, 1, 4)])
    yield "binary_cross_entropy_logits", F.binary_cross_entropy_with_logits, [9 * r(2, 7), torch.rand(2, 7)]
    heads = [r(2, 2, 4, 8), r(2, 2, 5, 8), r(2, 2, 5, 3)]
    yield "attention", attention, [*heads, r(4, 5)]
    yield "attention_causal", lambda *x: attention(*x, is_causal=True, scale=0.25), heads
    yield "attention_masked", attention, [*heads, mask(2, 1, 4, 5) * torch.tensor([[1], [0], [1], [1]]).byte()]
    maps = [r(2, 4, 5, 7), r(2, 4, 5, 7)]
    for name in "pyramid", "pyramid_unstored":
        yield name, pyramid, [*maps, between_pixels(2, 2, 5, 7)]
        yield f"row_{name}", row_pyramid, [*maps, between_pixels(2, 1, 5, 7)]
    yield "logsumexp", lambda x: x.logsumexp((1, -1)), [40 * x]
    yield "sort", lambda x: sum(x.sort(1)) + 2 * sum(x.sort(-1, descending=True)), [distinct(2, 19, 3)]
    yield "index_add", lambda x, i, s: x.index_add(2, i, s), [x, torch.tensor([3, 0, 3, 3, 1]), r(2, 3, 5, 5)]
    for name, size, corners in ("resize_bicubic", (11, 3), False), ("resize_bicubic_corners", (2, 13), True):
        yield name, partial(F.interpolate, size=size, mode="bicubic", align_corners=corners), [x]
    yield "resize_bicubic_tiny", lambda x: F.interpolate(x, (3, 7), mode="bicubic"), [r(2, 3, 1, 2)]
    yield "tokens", lambda x: (x.flatten(2).mT.cumsum(1).mT.reshape(x.shape) * x).permute(0, 2, 3, 1), [x]
    yield ("group_norm_residual", lambda x, w, b, skip: F.silu(F.group_norm(x, 2, w, b) + skip),
           [r(2, 8, 3, 2), r(8), r(8), r(2, 8, 3, 2)])


def sampling_cases():
    def places(*shape):
        return (2 * torch.randint(-64, 64, shape) + 1) / 64

    for axes, x in ((2, r(2, 2, 4, 5)), (3, r(1, 2, 3, 2, 5))):
        # Past both reflections; and the corners, where a padded image has a kink.
        grid = 1.75 * places(len(x), *[2] * (axes - 1), 5, axes)
        for mode in ("nearest", "bilinear", "bicubic")[:5 - axes]:
            for padding in ("border", "zeros", "reflection"):
                for corners in (False, True):
                    given = grid.clone()
                    if corners:
                        given.view(-1, axes)[:2] = torch.tensor([[-1.0], [1.0]])
                    yield (f"grid_sample_{axes}d_{mode}_{padding}_{int(corners)}",
                           lambda x, g, how=(mode, padding, corners): F.grid_sample(x, g, *how), [x, given])
    yield ("deformable_attention", lambda v, p, w: tap_ops.deformable_attention(v, [(3, 4), (2, 1)], p, w),
           [r(2, 14, 2, 3), 0.5 + places(2, 3, 2, 2, 3, 2) / 4, r(2, 3, 2, 2, 3)])
    yield ("deform_aggregate",
           lambda x, o, m: tap_ops.deform_aggregate(x, o, m, (3, 3), (2, 1), (1, 2), (1, 2), 2, 0.5, True),
           [r(1, 4, 3, 4), places(1, 2, 3, 32), r(1, 2, 3, 16)])
    x, flow, metric = r(2, 2, 4, 5), places(2, 2, 4, 5), positive(2, 1, 4, 5)
    yield "forward_warp", tap_ops.forward_warp, [x, flow]
    yield "splat_average", lambda x, f: tap_ops.splat(x, f, torch.ones_like(x[:, :1])), [x, flow]
    yield "splat_linear", tap_ops.splat, [x, flow, metric]
    yield "splat_softmax", lambda x, f, m: tap_ops.splat(x, f, m.exp()), [x, flow, metric]
    yield ("neighbourhood_attention", lambda q, k, v, t: tap_ops.neighbourhood_attention(q, k, v, (3, 2), (1, 2), t),
           [r(1, 4, 5, 2, 3), r(1, 4, 5, 2, 3), r(1, 4, 5, 2, 2), r(2, 5, 3)])
    boxes = torch.tensor([[0.75, 1.25, 5.5, 4.0], [-2.25, -1.5, 3.0, 8.75], [4.0, 2.5, 9.25, 3.0]])
    yield ("roi_align",
           lambda x, b, n: roi_align(x, torch.cat([n[:, None], b.detach()], 1), (3, 2), 1.0, 2, aligned=True),
           [r(2, 3, 6, 7), boxes, torch.tensor([1, 0, 1])])


def optimizer_results():
    start, target = r(700).double(), r(700).double()
    makers = {
        "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01),
        "nesterov": lambda p: torch.optim.SGD(p, 0.1, momentum=0.8, nesterov=True),
        "adamw": lambda p: torch.optim.AdamW(p, 0.1),
        "groups": lambda p: torch.optim.AdamW([{"params": p[:1], "weight_decay": 0.5}, {"params": p[1:]}], 0.1),
    }
    results = {"start": start, "target": target}
    for name, make in makers.items():
        parts = [part.clone().requires_grad_() for part in start.split([100, 600])]
        optimizer = make(parts)
        for step in range(5):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            for group in optimizer.param_groups[1:]:
                group["lr"] = 0.025 / (step + 1)
            optimizer.zero_grad()
            (torch.cat(parts) - target).square().sum().backward()
            optimizer.step()
        results[name] = torch.cat(parts).detach()
    return {f"optimizer/{name}": value for name, value in results.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    tensors = optimizer_results()
    for name, function, inputs in itertools.chain(cases(), sampling_cases()):
        # Values that bf16 holds exactly let one expected result serve every precision.
        inputs = [x.bfloat16() if x.is_floating_point() else x for x in inputs]
        leaves = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
        torch.set_default_dtype(torch.float64)  # For the constants that a function makes.
        out = function(*leaves)
        torch.set_default_dtype(torch.float32)
        grad_out = torch.randn(out.shape).bfloat16()
        if out.requires_grad:
            out.backward(grad_out.double())
        grads = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves if x.requires_grad]
        tensors |= {f"{name}/in.{i}": x for i, x in enumerate(inputs)}
        tensors |= {f"{name}/result.{i}": x for i, x in enumerate([out.detach(), *grads])}
        tensors[f"{name}/grad_out"] = grad_out
    save_file({name: x.contiguous().clone() for name, x in tensors.items()}, sys.argv[1])
