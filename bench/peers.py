"""Time PyTorch's best versions of the benchmark's headline rows, as vistape_bench times ours.

Each is first compared with the definition in tests/reference/vision_ops.py. With --ours, it times
vistape.torch instead: in the layouts that vistape_bench uses, and then on contiguous tensors. Its two more
columns are both passes with autograd on the calling thread, and in a CUDA graph, and its first rows
are PyTorch's own cost for a call.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchvision.ops import deform_conv2d

from correlations import all_pairs, sliced_products, unfolded_products

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "reference"))
import vision_ops  # noqa: E402

Op = Callable[..., Tensor]


@dataclass
class Row:
    inputs: list[Tensor]
    definition: Op
    peers: dict[str, Op]


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def steps(count: int) -> Tensor:
    return torch.arange(count, device="cuda")


def eager_and_compiled(name: str, op: Op) -> dict[str, Op]:
    return {name: op, f"{name}, compiled": torch.compile(op, dynamic=False)}


def correlation_flownetc() -> Row:
    return Row([randn(8, 256, 48, 64), randn(8, 256, 48, 64)],
               lambda a, b: vision_ops.correlation(a, b, 20, 1, 20, 1, 2, True),
               eager_and_compiled("bmm and gather", all_pairs(10, 24, 32, "cuda")))


def correlation_pwc() -> Row:
    return Row([randn(8, 32, 96, 128), randn(8, 32, 96, 128)],
               lambda a, b: vision_ops.correlation(a, b, 4, 1, 4, 1, 1, True),
               eager_and_compiled("slices", lambda a, b: sliced_products(a, b, 4))
               | eager_and_compiled("unfold", lambda a, b: unfolded_products(a, b, 4)))


def sga() -> Row:
    guides = [F.normalize(randn(1, 32, 5, 80, 208), 1, 2) for _ in range(4)]
    # Compiling would unroll 576 dependent steps.
    return Row([randn(1, 32, 65, 80, 208), *guides], vision_ops.sga, {"definition": vision_ops.sga})


def padded_lga(x: Tensor, filters: Tensor) -> Tensor:
    depth, height, width = x.shape[1:]
    padding = [2, 2, 2, 2, 1, 1]
    padded, inside = F.pad(x, padding), F.pad(torch.ones_like(x, dtype=torch.bool), padding)
    total = torch.zeros_like(x)
    for k, (d, y, z) in enumerate(itertools.product(range(3), range(5), range(5))):
        part = slice(None), slice(d, d + depth), slice(y, y + height), slice(z, z + width)
        total = total + filters[:, k : k + 1] * torch.where(inside[part], padded[part], x)
    return total


def lga() -> Row:
    return Row([randn(1, 193, 240, 624), F.normalize(randn(1, 75, 240, 624), 1, 1)],
               lambda x, filters: vision_ops.lga(x, filters, 2, 1), eager_and_compiled("slices", padded_lga))


def deform_row(n: int, c: int, size: list[int]) -> Row:
    axes, taps = len(size), 3 ** len(size)
    ones = [1] * axes
    inputs = [randn(n, c, *size), 2 * randn(n, taps * axes, *size), randn(c, c, *[3] * axes) / 48,
              randn(n, taps, *size).sigmoid(), randn(c)]
    centres = torch.stack(torch.meshgrid(*map(steps, size), indexing="ij"))
    reaches = torch.cartesian_prod(*[steps(3) - 1] * axes).view(taps, axes, *ones)
    extent = torch.tensor(size, device="cuda").view(axes, *ones)

    def sampled(x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
        position = (2 * (centres + reaches + offset.unflatten(1, (taps, axes))) + 1) / extent - 1
        grid = position.flip(2).movedim(2, -1).flatten(1, 2)
        patches = F.grid_sample(x, grid, align_corners=False).view(n, c, taps, -1) * mask.view(n, 1, taps, -1)
        return (weight.flatten(1) @ patches.flatten(1, 2) + bias[:, None]).unflatten(2, size)

    peers = eager_and_compiled("grid_sample and matmul", sampled)
    if axes == 2:
        peers["torchvision"] = lambda x, o, w, m, b: deform_conv2d(x, o, w, b, padding=1, mask=m)
    return Row(inputs, lambda x, o, w, m, b: vision_ops.deform_conv(x, o, w, ones, ones, ones, 1, 1, m, b), peers)


def smooth_flow() -> Tensor:
    return F.interpolate(8 * randn(8, 2, 7, 9), (192, 256), mode="bilinear")


def resample2d() -> Row:
    def definition(x: Tensor, flow: Tensor) -> Tensor:
        return vision_ops.resample2d(x, flow, 4, 1)

    flow = F.pad(smooth_flow(), [0, 0, 0, 0, 0, 1], value=2)
    return Row([randn(8, 64, 192, 256), flow], definition, eager_and_compiled("definition", definition))


def warp() -> Row:
    pixels = torch.stack(torch.meshgrid(steps(256), steps(192), indexing="xy"), -1)
    extent = torch.tensor([256, 192], device="cuda")

    def sampled(x: Tensor, flow: Tensor) -> Tensor:
        grid = (2 * (pixels + flow.permute(0, 2, 3, 1)) + 1) / extent - 1
        return F.grid_sample(x, grid, padding_mode="border", align_corners=False)

    return Row([randn(8, 64, 192, 256), smooth_flow()], lambda x, flow: vision_ops.warp(x, flow, "border"),
               eager_and_compiled("grid_sample", sampled))


def window_partition() -> Row:
    def definition(x: Tensor) -> Tensor:
        return vision_ops.window_partition(x, 3, 7)

    return Row([randn(192, 56, 56, 96)], definition, eager_and_compiled("definition", definition))


def window_merge() -> Row:
    def definition(x: Tensor) -> Tensor:
        return vision_ops.window_merge(x, 56, 56, 3, 7)

    return Row([randn(192 * 64, 7, 7, 96)], definition, eager_and_compiled("definition", definition))


def window_attention() -> Row:
    place = (13 * steps(7)[:, None] + steps(7)).flatten()
    relative = place[:, None] - place + 84
    wrapped = 2 * (steps(56)[:, None] < 3) + (steps(56) < 3)
    side = vision_ops.window_partition(wrapped.view(1, 56, 56, 1), 3, 7).flatten(1)
    penalty = -100 * (side[:, None, :, None] != side[:, None, None, :])

    def attend(qkv: Tensor, table: Tensor, fused: bool) -> Tensor:
        # Windows join the heads, so that one bias serves the whole batch.
        tokens = vision_ops.window_partition(qkv, 3, 7).view(-1, 64, 49, 3, 3, 32)
        q, k, v = tokens.permute(3, 0, 1, 4, 2, 5).flatten(2, 3)
        bias = (table[relative].permute(2, 0, 1) + penalty).flatten(0, 1)[None].to(qkv.dtype)
        mixed = F.scaled_dot_product_attention(q, k, v, bias) if fused else (q @ k.mT / 32**0.5 + bias).softmax(-1) @ v
        return vision_ops.window_merge(mixed.unflatten(1, (64, 3)).transpose(2, 3).reshape(-1, 7, 7, 96), 56, 56, 3, 7)

    return Row([randn(128, 56, 56, 288).bfloat16(), randn(169, 3)],
               lambda qkv, table: vision_ops.window_attention(qkv.float(), table, 3, 3, 7),
               eager_and_compiled("SDPA", lambda qkv, table: attend(qkv, table, True))
               | eager_and_compiled("matmul", lambda qkv, table: attend(qkv, table, False)))


def attention(batch: int, length: int) -> Row:
    def definition(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.cat([(part.float() @ k.float().mT / 8).softmax(-1) @ v.float() for part in q.split(512, -2)], -2)

    def flash(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v)

    return Row([randn(batch, 12, length, 64).bfloat16() for _ in range(3)], definition,
               {"SDPA, flash": flash, "SDPA": F.scaled_dot_product_attention})


ROWS: dict[str, Callable[[], Row]] = {
    "correlation_flownetc": correlation_flownetc,
    "correlation_pwc": correlation_pwc,
    "sga": sga,
    "lga": lga,
    "deform_conv_2d": lambda: deform_row(8, 256, [64, 64]),
    "deform_conv_3d": lambda: deform_row(2, 32, [16, 48, 48]),
    "resample2d": resample2d,
    "warp": warp,
    "window_partition": window_partition,
    "window_merge": window_merge,
    "window_attention": window_attention,
    "attention_196": lambda: attention(128, 196),
    "attention_576": lambda: attention(32, 576),
    "attention_3072": lambda: attention(4, 3072),
    "attention_16384": lambda: attention(1, 16384),
}


def milliseconds(work: Callable[[], object]) -> float:
    flush = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")

    def once() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.zero_()
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop))

    once()
    return statistics.median(once() for _ in range(int(min(max(60 / once(), 5), 31))))


def both_passes(op: Op, inputs: list[Tensor], output_gradient: Tensor) -> None:
    torch.autograd.grad(op(*inputs), inputs, output_gradient)


def ours(name: str, inputs: list[Tensor]) -> list[tuple[str, Op, list[Tensor]]]:
    import vistape.torch as vt

    ops: dict[str, Op] = {
        "correlation_flownetc": lambda a, b: vt.correlation(a, b, 20, 1, 20, 1, 2),
        "correlation_pwc": lambda a, b: vt.correlation(a, b, 4, 1, 4, 1, 1),
        "sga": vt.sga,
        "lga": vt.lga,
        "deform_conv_2d": lambda x, o, w, m, b: vt.deform_conv2d(x, o, w, b, padding=1, mask=m),
        "deform_conv_3d": lambda x, o, w, m, b: vt.deform_conv3d(x, o, w, b, padding=1, mask=m),
        "resample2d": lambda x, flow: vt.resample2d(x, flow, 4),
        "warp": vt.warp,
        "window_partition": lambda x: vt.window_partition(x, 7, 3),
        "window_merge": lambda x: vt.window_merge(x, 7, 56, 56, 3),
        "window_attention": lambda qkv, table: vt.window_attention(qkv, table, 3, 7, 3),
    }
    laid_out = [x if x.dim() < 4 or name.startswith("window") or (name, i) == ("lga", 0)
                else x.movedim(1, -1).contiguous().movedim(-1, 1) for i, x in enumerate(inputs)]
    return [("vistape", ops[name], laid_out), ("vistape, contiguous", ops[name], inputs)]


class Sum(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: object, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    @staticmethod
    def backward(ctx: object, dy: Tensor) -> tuple[Tensor, Tensor]:
        return dy, dy.clone()


def control() -> Row:
    """What a call costs in itself: ops of one element."""
    return Row([randn(1), randn(1)], torch.add, {"PyTorch's add": torch.add, "a Function in Python": Sum.apply})


def measure(name: str, of_ours: bool) -> Iterator[dict[str, str | float]]:
    row = ROWS.get(name, control)()
    expected = row.definition(*row.inputs)
    runs = [(peer, op, row.inputs) for peer, op in row.peers.items()]
    if of_ours and name in ROWS:
        runs = ours(name, row.inputs)
    for peer, op, given in runs:
        inputs = [x.requires_grad_() for x in given]
        output = op(*inputs).detach()
        error = float((output - expected).norm() / expected.norm())
        if not error < 2e-2:
            raise SystemExit(f"{name}, {peer}: differs from the definition by {error:.1e}")
        both = functools.partial(both_passes, op, inputs, torch.randn_like(output))
        times = {"forward_ms": milliseconds(functools.partial(op, *inputs)), "total_ms": milliseconds(both)}
        if of_ours:
            with torch.autograd.set_multithreading_enabled(False):
                times["one_thread_ms"] = milliseconds(both)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                both()
            times["captured_ms"] = milliseconds(graph.replay)
        print(f"{name:21}{''.join(f'{time:9.3f}' for time in times.values())}  {peer}", flush=True)
        yield {"name": name, "peer": peer, **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"the starts of: {', '.join(ROWS)}")
    parser.add_argument("--ours", action="store_true", help="time the installed vistape package")
    parser.add_argument("--json", type=Path, help="also write the results here")
    flags = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    names = [name for name in ROWS if name.startswith(tuple(flags.rows) or "")]
    if flags.ours:  # vistape.torch leaves plain attention to PyTorch.
        names = [name for name in names if not name.startswith("attention")]
    results = [result for name in ["control"] * flags.ours + names for result in measure(name, flags.ours)]
    if flags.json:
        report = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "rows": results}
        flags.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
