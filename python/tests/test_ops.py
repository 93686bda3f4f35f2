"""Values and gradients."""

import random

import pytest
import torch
import torchvision
from torch.testing import assert_close

import vistape
import vistape.torch as vt
from cases import CASES, both_passes

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@every_case
def test_matches_its_definition(case, device):
    inputs = case.inputs(device)
    assert_close(both_passes(case.op, inputs), both_passes(case.definition, inputs))


@every_case
def test_gradcheck(case, device):
    assert torch.autograd.gradcheck(case.op, case.inputs(device), nondet_tol=1e-10)


@every_case
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_narrow_types(case, device, dtype, tolerance):
    inputs = case.inputs(device, dtype)
    exact = both_passes(case.definition, [x.detach().double().requires_grad_() for x in inputs])
    for got, expected in zip(both_passes(case.op, inputs), exact, strict=True):
        assert got.dtype == dtype
        assert (got - expected).norm() <= tolerance * expected.norm()


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x


def spaced(x):
    return torch.stack([x, x], -1)[..., 1]


def misaligned(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def lazily_negated(x):
    return (-x)._neg_view()


@every_case
@pytest.mark.parametrize("arrange", [channels_last, spaced, misaligned, lazily_negated])
def test_any_strides(case, device, arrange):
    inputs = case.inputs(device)
    assert_close(both_passes(lambda *xs: arrange(case.op(*map(arrange, xs))), inputs), both_passes(case.op, inputs))


@every_case
def test_result_may_be_changed_in_place(case, device):
    inputs = case.inputs(device, torch.float32)
    assert_close(both_passes(lambda *xs: case.op(*xs).mul_(2), inputs),
                 both_passes(lambda *xs: 2 * case.op(*xs), inputs))


@every_case
def test_each_gradient_alone(case, device):
    inputs = case.inputs(device)
    expected = torch.autograd.grad(case.op(*inputs).sum(), inputs)
    for wanted, gradient in zip(inputs, expected, strict=True):
        case.op(*[x if x is wanted else x.detach() for x in inputs]).sum().backward()
        assert_close(wanted.grad, gradient)


@every_case
def test_empty_batch(case, device):
    inputs = case.inputs(device)
    shape = case.op(*inputs).shape
    batch = inputs[0].shape[0]
    output = case.op(*[x[:0] if x.dim() > 2 and x.shape[0] == batch else x for x in inputs])
    assert output.shape == (0, *shape[1:])
    assert not any(gradient.any() for gradient in torch.autograd.grad(output.sum(), inputs))


@pytest.mark.parametrize("seed", range(40))
def test_deform_conv2d_is_torchvisions(seed, device):
    draw = random.Random(seed).randint
    kernel, stride, dilation = ((draw(1, 3), draw(1, 3)) for _ in range(3))
    padding, groups, fields, batch = (draw(0, 2), draw(0, 2)), draw(1, 3), draw(1, 3), draw(1, 3)
    channels, outputs, taps = groups * fields * draw(1, 3), groups * draw(1, 3), kernel[0] * kernel[1]
    size = [d * (k - 1) + draw(1, 6) for d, k in zip(dilation, kernel)]
    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in zip(size, padding, dilation, kernel, stride)]
    shapes = {"input": (batch, channels, *size), "offset": (batch, 2 * fields * taps, *out),
              "weight": (outputs, channels // groups, *kernel)}
    shapes |= {"bias": (outputs,)} if draw(0, 1) else {}
    shapes |= {"mask": (batch, fields * taps, *out)} if draw(0, 1) else {}
    inputs = [2 * torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes.values()]
    if seed % 4 == 0:
        inputs[1].zero_()  # As at the start of training.

    def results(op, place):
        return both_passes(lambda *xs: op(**dict(zip(shapes, xs)), stride=stride, padding=padding, dilation=dilation),
                           [x.to(place).requires_grad_() for x in inputs])

    # On a GPU, torchvision 0.26 ignores the current stream, and so races with itself on any other.
    assert_close(results(vt.deform_conv2d, device), results(torchvision.ops.deform_conv2d, "cpu"),
                 check_stride=True, check_device=False)


def test_deform_layer_starts_and_loads_as_torchvisions(device):
    layers = []
    for kind in (vt.DeformConv2d, torchvision.ops.DeformConv2d):
        torch.manual_seed(0)
        layers.append(kind(4, 6, 3, stride=2, padding=1, groups=2).to(device))
    assert_close(layers[0].state_dict(), layers[1].state_dict())
    x, offset = torch.randn(1, 4, 6, 6, device=device), torch.randn(1, 18, 3, 3, device=device)
    # On the CPU, as above.
    assert_close(layers[0](x, offset), layers[1].cpu()(x.cpu(), offset.cpu()), check_device=False)
    volume = vt.DeformConv3d(2, 4, (1, 3, 3), bias=False).to(device)
    x = torch.randn(1, 2, 2, 4, 4, device=device)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_close(volume(x, x.new_zeros(1, 27, 2, 2, 2)), torch.conv3d(x, volume.weight))


MAP = torch.ones(1, 2, 4, 4)


@pytest.mark.parametrize("call, words", [
    (lambda: vt.warp(MAP, MAP[:, :1]), r"warp: the flow must be \[1, 2, H, W\]"),
    (lambda: vt.warp(MAP, MAP, "reflection"), "padding_mode"),
    (lambda: vt.warp(MAP.byte(), MAP), "torch.uint8"),
    (lambda: vt.warp(MAP, MAP.to("meta")), "cpu and meta"),
    (lambda: vt.correlation(MAP, MAP, stride2=0), "stride2 must be"),
    (lambda: vt.spatial_correlation_sample(MAP, MAP, patch_size=(1, 2, 3)), "patch_size takes one value or 2"),
    (lambda: vt.deform_conv2d(MAP, MAP[:, :1], torch.ones(1, 2, 1, 1)), "the offset"),
    (lambda: vt.deform_conv2d(MAP, MAP, torch.ones(1, 3, 1, 1)), "channels"),
    (lambda: vt.deform_conv3d(MAP, MAP, MAP), "5 axes"),
    (lambda: vt.DeformConv2d(3, 4, 1, groups=2), "groups"),
    (lambda: vt.softsplat(MAP, MAP, None, "soft"), "need a metric"),
    (lambda: vt.softsplat(MAP, MAP, None, "avg-zeroeps"), "no mode 'avg-zeroeps'"),
    (lambda: vt.na2d(MAP[None], MAP[None], MAP[None], 1, is_causal=True), "causal"),
    (lambda: vt.MSDeformAttnFunction.apply(MAP, torch.tensor([[1, 1], [1, 1]]), torch.tensor([1, 0]), MAP, MAP),
     "end to end"),
    (lambda: vt.DCNv4Function.apply(MAP, MAP, 3, 3, 1, 1, 1, 1, 1, 1, 1, 4, 1.0), "27 channels"),
    (lambda: vt.window_partition(MAP, 3), "multiple"),
    (lambda: vt.lga(torch.tensor(1.0), MAP), "the volume must be"),
])
def test_errors_name_their_cause(call, words):
    with pytest.raises(vistape.Error, match=words):
        call()
