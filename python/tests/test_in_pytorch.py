"""The ops under PyTorch's autograd, allocator, autocast, compiler and graphs."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import vistape
import vistape.torch as vt
from cases import CASES, both_passes

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def gpu_only(device):
    if device == "cpu":
        pytest.skip("it is about GPUs")


@pytest.fixture
def buffers(monkeypatch):
    """The size of each buffer that our ops ask PyTorch for, and a weak reference to it."""
    made, allocate = [], torch.UntypedStorage

    def watched(size, device):
        storage = allocate(size, device=device)
        made.append((size, weakref.ref(storage)))
        return storage

    monkeypatch.setattr("vistape.torch._bridge.UntypedStorage", watched)
    return made


def test_dense_tensors_are_not_copied(device, buffers):
    x = torch.randn(2, 8, 16, 16, device=device).contiguous(memory_format=torch.channels_last)
    flow = torch.randn(2, 2, 16, 16, device=device).contiguous(memory_format=torch.channels_last)
    output = vt.warp(x, flow)
    assert output.stride() == x.stride()
    assert [size for size, _ in buffers if size > 1] == [output.nbytes]
    assert any(buffer() is output.untyped_storage() for _, buffer in buffers)
    assert vt.warp(x.contiguous(), flow).is_contiguous()


@every_case
@pytest.mark.parametrize("runs_backward", [True, False])
def test_all_memory_goes_back_without_a_collection(case, device, buffers, runs_backward):
    inputs = case.inputs(device)
    gc.disable()
    try:
        # Autograd's own thread lets go of the gradients a moment after it has handed them over.
        with torch.autograd.set_multithreading_enabled(False):
            both_passes(case.op, inputs) if runs_backward else case.op(*inputs)
        assert buffers and not any(buffer() is not None for _, buffer in buffers)
    finally:
        gc.enable()


def test_running_out_of_memory_is_pytorchs_error(device):
    x = torch.ones(1, 1, 64, 64, device=device)
    with pytest.raises(RuntimeError, match="memory"):
        vt.spatial_correlation_sample(x, x, patch_size=2**18)
    assert vt.spatial_correlation_sample(x, x).sum() == 64 * 64


def test_a_second_derivative_is_an_error(device):
    x, flow = CASES["warp"].inputs(device)
    (gradient,) = torch.autograd.grad(vt.warp(x, flow).sum(), flow, create_graph=True)
    assert_close(gradient, torch.autograd.grad(vt.warp(x, flow).sum(), flow)[0])
    with pytest.raises(vistape.Error, match="second derivatives"):
        (gradient.square().sum() + x.sum()).backward()


@pytest.mark.parametrize("records", [True, False])
def test_a_forward_derivative_is_an_error(device, records):
    x, flow = CASES["warp"].inputs(device)
    with torch.set_grad_enabled(records), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        vt.warp(forward_ad.make_dual(x, x), flow)


def test_an_input_changed_before_backward_is_an_error(device):
    x, flow = CASES["warp"].inputs(device)
    image = x.clone()
    output = vt.warp(image, flow)
    image += 1
    with pytest.raises(RuntimeError, match="inplace"):
        output.sum().backward()


def test_without_gradients_and_with_checkpoints(device):
    case = CASES["deform_conv2d"]
    inputs = case.inputs(device)
    expected = both_passes(case.op, inputs)
    for without in (torch.no_grad, torch.inference_mode):
        with without():
            assert_close(case.op(*inputs), expected[0])
    assert_close(both_passes(lambda *xs: checkpoint(case.op, *xs, use_reentrant=False), inputs), expected)


def test_backward_on_other_threads():
    case = CASES["correlation"]
    inputs = case.inputs("cpu")
    losses = [case.op(*inputs).sum() for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for gradients in pool.map(lambda loss: torch.autograd.grad(loss, inputs), losses):
            assert_close(gradients, torch.autograd.grad(case.definition(*inputs).sum(), inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    before, layer = torch.nn.Conv2d(3, 8, 1).to(device), vt.DeformConv2d(8, 4, 3, padding=1).to(device)
    x, offset = torch.randn(2, 3, 6, 6, device=device), torch.randn(2, 18, 6, 6, device=device)
    exact = both_passes(lambda *_: layer(before(x), offset), [before.weight, layer.weight])
    with torch.autocast(device, dtype):
        mixed = both_passes(lambda *_: layer(before(x), offset), [before.weight, layer.weight])
    assert [tensor.dtype for tensor in mixed] == [dtype, torch.float32, torch.float32]
    for got, expected in zip(mixed, exact):
        assert (got - expected).norm() < 2e-2 * expected.norm()


@every_case
@pytest.mark.parametrize("dynamic", [False, True])
def test_traces_whole(case, device, dynamic):
    torch.compiler.reset()
    inputs = case.inputs(device)

    def scaled(*xs):
        output = case.op(*xs)
        return output * sum((axis + 2) * size for axis, size in enumerate(output.shape))

    compiled = torch.compile(scaled, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_close(both_passes(compiled, inputs), both_passes(scaled, inputs), check_stride=True)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_compiles_with_reused_memory(device, memory_format):
    def net(a, b, flow):
        moved = vt.warp(2 * b, flow / 2) + 1
        return vt.correlation(a * 3, moved.relu(), 1, 1, 1, 1, 1) * vt.spatial_correlation_sample(a, moved)[:, 0]

    inputs = [torch.randn(2, channels, 5, 6, device=device).contiguous(memory_format=memory_format).requires_grad_()
              for channels in (3, 3, 2)]
    compiled = torch.compile(net, fullgraph=True)
    assert_close(both_passes(compiled, inputs), both_passes(net, inputs), atol=1e-4, rtol=1e-4)


@every_case
def test_in_a_cuda_graph(case, device):
    gpu_only(device)
    inputs = case.inputs(device, torch.float32)
    both_passes(case.op, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes(case.op, inputs)
    for _ in range(2):
        fresh = case.inputs(device, torch.float32)
        for x, values in zip(inputs, fresh):
            x.detach().copy_(values)
        graph.replay()
        assert_close(results, both_passes(case.op, fresh), atol=1e-4, rtol=1e-4)


def test_follows_the_stream_without_waiting(device):
    gpu_only(device)
    case = CASES["deform_conv2d"]
    inputs = case.inputs(device)
    expected = both_passes(case.op, inputs)
    late = [torch.zeros_like(x) for x in inputs]
    torch.cuda._sleep(2**31)
    results = both_passes(case.op, [x.copy_(values.detach()).requires_grad_() for x, values in zip(late, inputs)])
    assert not torch.cuda.current_stream().query()
    assert_close(results, expected)


def test_follows_the_switches(device, monkeypatch):
    gpu_only(device)
    a, b = torch.randn(2, 2, 64, 32, 32, device=device)
    exact = vt.correlation(a.double(), b.double(), 4, 1, 4, 1, 1)
    errors = []
    for allowed in (False, True):
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
        errors.append((vt.correlation(a, b, 4, 1, 4, 1, 1) - exact).norm() / exact.norm())
    assert errors[0] < 1e-6 and (errors[1] > 1e-5 or torch.cuda.get_device_capability() < (8, 0))
    inputs = [a.requires_grad_(), (8 * b[:, :2]).requires_grad_()]
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(both_passes(vt.warp, inputs), both_passes(vt.warp, inputs), atol=0, rtol=0)
    finally:
        torch.use_deterministic_algorithms(False)


def changed_in_place_and_not(op, inputs):
    gradients = []
    for change in (lambda y: y.add_(3), lambda y: y + 3, lambda y: y.mul_(2).relu_(), lambda y: (2 * y).relu()):
        y = change(op(*inputs))
        gradients.append(torch.autograd.grad(y.float().square().sum(), inputs))
    assert_close(gradients[0], gradients[1], rtol=2e-2, atol=2e-2)
    assert_close(gradients[2], gradients[3], rtol=2e-2, atol=2e-2)


@every_case
def test_a_result_may_be_changed_in_place(case, device):
    changed_in_place_and_not(case.op, case.inputs(device, torch.float32))


@pytest.mark.parametrize("window, shift, dtype", [(12, 0, torch.bfloat16), (16, 8, torch.bfloat16),
                                                  (12, 6, torch.float32), (4, 2, torch.bfloat16)])
def test_attention_may_be_changed_in_place(window, shift, dtype, device, monkeypatch):
    monkeypatch.setattr("vistape.torch._bridge._allows_tf32", lambda: True)
    qkv = (torch.randn(1, 2 * window, 2 * window, 96, device=device) / 4).to(dtype).requires_grad_()
    table = torch.randn((2 * window - 1) ** 2, 2, device=device, requires_grad=True)
    changed_in_place_and_not(lambda x, bias: vt.window_attention(x, bias, 2, window, shift), [qkv, table])


def test_loading_and_predicting_keep_the_current_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    with torch.cuda.device(1):
        assert vistape.load("flownet-toy").device == "cuda:1"
        image = torch.rand(32, 32, 3).numpy()
        vistape.load("flownet-toy", "cuda:0").predict(image, image)
        assert torch.cuda.current_device() == 1


def test_the_published_models_calls(device):
    x, y = torch.randn(2, 2, 3, 4, 8, device=device)
    flow = 3 * torch.randn(2, 2, 4, 8, device=device)
    assert_close(vt.Warp(kernel_size=1)(x, flow), vt.warp(x, flow))
    assert_close(vt.Warp(1, bilinear=False)(x, flow), vt.warp(x, flow.round()))
    with pytest.raises(vistape.Error, match="kernel_size"):
        vt.Warp(2)
    assert_close(vt.ChannelNorm()(x), x.square().sum(1, keepdim=True).sqrt())
    volume = vt.GetCostVolume(2)(x, y)
    assert volume.shape == (2, 6, 3, 4, 8)
    assert_close(volume[:, :, 2, :, 2:], torch.cat([x[..., 2:], y[..., :-2]], 1))
    assert not volume[:, :, 2, :, :2].any()
    assert_close(vt.DisparityRegression(maxdisp=2)(x), x[:, 1] + 2 * x[:, 2])
    assert_close(vt.MyNormalize(1)(x), torch.nn.functional.normalize(x, 1, 1), rtol=1e-4, atol=1e-5)
    tokens = x.permute(0, 2, 3, 1)
    windows = vt.WindowProcess.apply(tokens, 2, 4, 8, 3, -1, 4)
    assert_close(windows[0], tokens.roll((-1, -1), (1, 2))[0, :, :4])
    assert_close(vt.WindowProcessReverse.apply(windows, 2, 4, 8, 3, 1, 4), tokens)
