"""Time the peers of the ops made of taps that vistape_bench has no twin for: RoI align, and PyPI's localcorr.

Times are both passes in milliseconds, as in peers.py, but in a CUDA graph where the peers allow one.
vistape's RoI align is the row roi_align of vistape_bench. The rest need `pip install . localcorr`.
"""

from collections.abc import Callable
from functools import partial

import torch
from localcorr import get_localcorr_block, get_localcorr_sampler
from peers import both_passes, milliseconds, randn, steps
from torch import Tensor
from torchvision.ops import roi_align

import vistape.torch as vt

Op = Callable[..., Tensor]


def compare(name: str, inputs: list[Tensor], ops: dict[str, Op], captured: bool = True) -> None:
    """Each op gets the better of the two layouts, and must agree with the first."""
    expected = next(iter(ops.values()))(*inputs)
    for peer, op in ops.items():
        times = []
        for layout in (torch.contiguous_format, torch.channels_last):
            given = [x.detach().clone(memory_format=layout).requires_grad_() for x in inputs]
            output = op(*given).detach()
            if not (output - expected).norm() < 2e-3 * expected.norm():
                raise SystemExit(f"{name}: {peer} differs")
            gradient = torch.randn_like(output)
            work = partial(both_passes, op, given, gradient)
            work()
            if captured:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    work()
            times.append(milliseconds(graph.replay if captured else work))
        print(f"{name:21}{min(times):9.3f}  {peer}", flush=True)


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    corners = torch.rand(1024, 2, device="cuda") * torch.tensor([336 - 28, 200 - 28], device="cuda")
    boxes = torch.cat([steps(1024)[:, None] // 512, corners, corners + 28], 1)
    compare("roi_align", [randn(2, 256, 200, 336)],
            {"torchvision": lambda x: roi_align(x, boxes, 7, 1.0, 2, aligned=True)})

    compare("correlation_pwc", [randn(8, 32, 96, 128), randn(8, 32, 96, 128)],
            {"vistape": vt.SpatialCorrelationSampler(patch_size=9),
             "localcorr": get_localcorr_sampler(patch_size=9, corr_mode="localcorr_triton")})

    places = torch.stack(torch.meshgrid(steps(62), steps(46), indexing="xy")) + 4 * randn(8, 2, 46, 62)
    compare("correlation_lookup", [randn(8, 256, 46, 62), randn(8, 256, 46, 62)],
            {"vistape": lambda a, b: vt.CorrBlock(a, b, 4, 4)(places),
             "localcorr": lambda a, b: get_localcorr_block(a, b, num_levels=4, radius=4,
                                                           corr_mode="localcorr_triton")(places)},
            captured=False)  # localcorr's block uploads a tensor, which a capture refuses.


if __name__ == "__main__":
    main()
