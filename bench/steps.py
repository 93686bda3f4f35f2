"""Time training steps and batch-1 inference in vistape and in PyTorch, in one run.

Usage: python bench/steps.py [MODEL:PRECISION...] [--json FILE]. PyTorch runs eagerly, and compiled with CUDA
graphs; both channels-last, with cuDNN's autotuner and the fused AdamW. ganet has no PyTorch twin.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

import twins

MODELS = ["flownet-c", "ganet-11", "swin-t", "flownet-toy", "ganet-toy", "swin-toy"]
Result = dict[str, Any]


def ours(program: Path, row: str, device: str) -> Result:
    started = time.time()
    result: Result = json.loads(subprocess.check_output([program, row, "--device", device]))
    result["first_step_s"] = result.pop("first_step_at") - started
    return result | {"runner": "vistape"}


def milliseconds(work: Callable[[], object], device: str) -> float:
    def run() -> float:
        start = time.perf_counter()
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            work()
        if device != "cpu":
            torch.cuda.synchronize()
        return 250 * (time.perf_counter() - start)

    run()
    return statistics.median(run() for _ in range(5))


def workload(name: str, shape: list[int], device: str) -> tuple[Any, list[Tensor], Callable[[], Tensor]] | None:
    """The model, its images, and its loss on them."""
    batch, height, width = shape
    images = [torch.rand(batch, height, width, 3, device=device).permute(0, 3, 1, 2) for _ in range(2)]
    if name == "swin-t":
        model = timm.create_model("swin_tiny_patch4_window7_224", drop_path_rate=0.0).to(device)
        labels = torch.randint(1000, [batch], device=device)
        return model, images[:1], lambda: F.cross_entropy(model(images[0]), labels)
    if not name.startswith("flownet"):
        return None
    model = twins.FlowNetC(height, width, device) if name == "flownet-c" else twins.FlowNetToy()
    model.to(device, memory_format=torch.channels_last)
    truth = torch.randn(batch, 2, height, width, device=device)
    return model, images, lambda: model.loss(images[0], images[1], truth)


def theirs(row: str, shape: list[int], device: str, compiled: bool) -> Result | None:
    name, precision, *variants = row.split(":")
    if variants or (made := workload(name, shape, device)) is None:
        return None
    model, images, loss = made
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "f32"
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    predict = model
    if compiled:
        torch.compiler.reset()
        loss, predict = (torch.compile(f, mode="reduce-overhead", dynamic=False) for f in (loss, model))
    mixed = torch.autocast(torch.device(device).type, torch.bfloat16, precision == "bf16")

    def step() -> None:
        optimizer.zero_grad()
        with mixed:
            total = loss()
        total.backward()
        optimizer.step()

    step_ms = milliseconds(step, device)
    model.eval()
    single = [image[:1] for image in images]
    with torch.no_grad(), mixed:
        latency_ms = milliseconds(lambda: predict(*single), device)
    return {"row": row, "runner": f"PyTorch {'compiled' if compiled else 'eager'}", "step_ms": step_ms,
            "latency_ms": latency_ms, "torch": torch.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[f"{model}:{p}" for model in MODELS for p in ("tf32", "bf16")])
    parser.add_argument("--device", default="cuda", help="cuda or cpu; both sides follow OMP_NUM_THREADS")
    parser.add_argument("--program", type=Path, default=Path("build/vistape_bench_steps"))
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--json", type=Path, help="also write the results here")
    flags = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    results: list[Result] = []
    for row in flags.rows:
        mine = ours(flags.program.resolve(), row, flags.device)
        peers = [theirs(row, mine["shape"], flags.device, c) for c in (False, True)[: 1 if flags.eager_only else 2]]
        for result in filter(None, [mine, *peers]):
            print(f"{row:32}{result['step_ms']:9.2f}{result['latency_ms']:9.2f}  {result['runner']}", flush=True)
            results.append(result)
        if flags.json:
            flags.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
