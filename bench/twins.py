"""flownet-c and flownet-toy in PyTorch, with vistape's tensor names and losses, for dense truth."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from correlations import all_pairs, sliced_products, unfolded_products


def conv(before: int, after: int, kernel: int = 3, stride: int = 1, dilation: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, dilation * (kernel - 1) // 2, dilation, bias=bias)


def leaky(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1)


def endpoint_errors(flow: Tensor, truth: Tensor) -> Tensor:
    return torch.linalg.vector_norm(flow.float() - truth, dim=1)


class FlowNetC(nn.Module):  # type: ignore[misc]
    def __init__(self, height: int, width: int, device: str) -> None:
        super().__init__()
        self.correlate = all_pairs(10, height // 16, width // 16, device)
        self.centre = torch.tensor([0.411, 0.432, 0.45], device=device).view(3, 1, 1)
        layers = {"1": (3, 64, 7, 2), "2": (64, 128, 5, 2), "3": (128, 256, 5, 2), "_redir": (256, 32, 1, 1),
                  "3_1": (473, 256, 3, 1), "4": (256, 512, 3, 2), "4_1": (512, 512, 3, 1), "5": (512, 512, 3, 2),
                  "5_1": (512, 512, 3, 1), "6": (512, 1024, 3, 2), "6_1": (1024, 1024, 3, 1)}
        for name, sizes in layers.items():
            self.add_module(f"conv{name}", nn.Sequential(conv(*sizes), nn.LeakyReLU(0.1)))
        below = 1024
        self.predict_flow6 = conv(below, 2, bias=False)
        for level, skip in ((5, 512), (4, 512), (3, 256), (2, 128)):
            grow = nn.ConvTranspose2d(below, 16 << level, 4, 2, 1, bias=False)
            below = skip + (16 << level) + 2
            self.add_module(f"deconv{level}", nn.Sequential(grow, nn.LeakyReLU(0.1)))
            self.add_module(f"upsampled_flow{level + 1}_to_{level}", nn.ConvTranspose2d(2, 2, 4, 2, 1, bias=False))
            self.add_module(f"predict_flow{level}", conv(below, 2, bias=False))

    def flows(self, first: Tensor, second: Tensor) -> list[Tensor]:
        layer = self.get_submodule
        quarter = self.conv2(self.conv1(torch.cat([first, second]) - self.centre))
        a, b = self.conv3(quarter).chunk(2)
        x = self.conv3_1(torch.cat([self.conv_redir(a), leaky(self.correlate(a, b))], 1))
        skips = [quarter[: len(first)]]
        for level in (4, 5, 6):
            skips.append(x)
            x = layer(f"conv{level}_1")(layer(f"conv{level}")(x))
        flows = [self.predict_flow6(x)]
        for level in (5, 4, 3, 2):
            upsampled = layer(f"upsampled_flow{level + 1}_to_{level}")(flows[0])
            x = torch.cat([skips.pop(), layer(f"deconv{level}")(x), upsampled], 1)
            flows.insert(0, layer(f"predict_flow{level}")(x))
        return flows

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return F.interpolate(20 * self.flows(first, second)[0].float(), scale_factor=4, mode="bilinear")

    def loss(self, first: Tensor, second: Tensor, truth: Tensor) -> Tensor:
        total = truth.new_zeros(())
        for weight, flow in zip((0.005, 0.01, 0.02, 0.08, 0.32), self.flows(first, second)):
            truth = F.avg_pool2d(truth, truth.shape[2] // flow.shape[2])
            total = total + weight * endpoint_errors(flow, truth / 20).sum() / len(flow)
        return total


def warp(x: Tensor, flow: Tensor) -> Tensor:
    height, width = x.shape[2:]
    across = (2 * (flow[:, 0] + torch.arange(width, device=x.device)) + 1) / width - 1
    down = (2 * (flow[:, 1] + torch.arange(height, device=x.device).view(-1, 1)) + 1) / height - 1
    return F.grid_sample(x, torch.stack([across, down], 3), align_corners=False)


def convex_upsample(field: Tensor, logits: Tensor) -> Tensor:
    n, channels, height, width = field.shape
    for axis in (2, 3):  # torch.compile 2.13 fails on replicate padding of a channels-last map.
        field = torch.cat([field.narrow(axis, 0, 1), field, field.narrow(axis, -1, 1)], axis)
    neighbours = F.unfold(field, 3).view(n, channels, 9, 1, height, width)
    weights = logits.float().reshape(n, 1, 9, 16, height, width).softmax(2)
    return F.pixel_shuffle((neighbours * weights).sum(2).flatten(1, 2), 4)


class FlowNetToy(nn.Module):  # type: ignore[misc]
    """For sizes that halve evenly down to the coarsest level."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([conv(3, 16, 4, 2), conv(16, 32, 4, 2), conv(32, 32)])
        self.describe, self.enter = conv(32, 32), conv(96, width, 1)
        self.decoder = nn.ModuleList(conv(width, width, dilation=dilation) for dilation in (1, 2, 4, 1))
        self.leave, self.upsampler = conv(width, 16), conv(width, 144, 1)

    def refine(self, features: list[Tensor], flow: Tensor, notes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        context, first, second = features
        flow = flow.detach()
        # A GPU would spend its time launching the slices' small kernels.
        cosines = 32 * (unfolded_products if first.is_cuda else sliced_products)(first, warp(second, flow), 3)
        relative = flow - F.avg_pool2d(flow, 5, 1, 2, count_include_pad=False)
        x = leaky(self.enter(torch.cat([4 * (cosines - cosines.mean(1, True)), context, relative, notes], 1)))
        for layer in self.decoder:
            x = x + leaky(layer(x))
        update = self.leave(x)
        return flow + update[:, :2], update[:, 2:15], x

    def flows(self, first: Tensor, second: Tensor) -> list[Tensor]:
        both = torch.cat([first, second])
        pyramid = [4 * (both - both.mean((2, 3), True))]
        while len(pyramid) < 6 and min(pyramid[-1].shape[2:]) >= 32:
            pyramid.append(F.avg_pool2d(pyramid[-1], 2))
        flows: list[Tensor] = []
        for x in reversed(pyramid):
            for layer in self.encoder:
                x = leaky(layer(x))
            features = [x[: len(first)], *F.normalize(self.describe(x), dim=1, eps=1e-3).chunk(2)]
            if not flows:
                flow, notes = first.new_zeros(len(first), 15, *x.shape[2:]).split([2, 13], 1)
            else:
                flow, notes = (F.interpolate(m, x.shape[2:], mode="bilinear") for m in (2 * flow.detach(), notes))
            flow, notes, hidden = self.refine(features, flow, notes)
            flows.append(flow)
        flow, notes, hidden = self.refine(features, flow, notes)
        return [*flows, convex_upsample(4 * flow, self.upsampler(hidden))]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.flows(first, second)[-1]

    def loss(self, first: Tensor, second: Tensor, truth: Tensor) -> Tensor:
        total = truth.new_zeros(())
        for flow in reversed(self.flows(first, second)):
            if (factor := truth.shape[2] // flow.shape[2]) > 1:
                truth = F.avg_pool2d(truth, factor) / factor
            total = total + endpoint_errors(flow, truth).mean()
        return total
