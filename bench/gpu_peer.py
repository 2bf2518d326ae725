"""Times the peers of the GPU bundle in PyTorch, and ends with their seconds as JSON.

    python gpu_peer.py cuda:0 resnet18 f16_4096x4096x4096

After its imports it prints "ready", and waits for a line or the end of its input. It needs nothing but PyTorch, since
it goes into the bundle.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Forward = Callable[[Any], Any]


def resnet18(device: str, layout: Any) -> Forward:
    """With its batch norms folded, as Planish runs it."""
    import torch

    def conv(channels: int, filters: int, size: int, stride: int) -> Any:
        return torch.nn.Conv2d(channels, filters, size, stride, size // 2).to(device, memory_format=layout)

    def block(channels: int, filters: int) -> Forward:
        stride = filters // channels
        first, second = conv(channels, filters, 3, stride), conv(filters, filters, 3, 1)
        shortcut = conv(channels, filters, 1, stride) if stride > 1 else torch.nn.Identity()
        return lambda x: second(first(x).relu_()).add_(shortcut(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [block(widths[i], widths[i + 1]) for i in range(len(widths) - 1)]
    stem, head = conv(3, 64, 7, 2), torch.nn.Linear(512, 1000).to(device)

    def forward(x: Any) -> Any:
        x = torch.nn.functional.max_pool2d(stem(x.contiguous(memory_format=layout)).relu_(), 3, 2, 1)
        for each in blocks:
            x = each(x)
        return head(x.mean((2, 3)))

    return forward


def captured(forward: Forward, on_device: Any) -> Forward:
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward(on_device)

    def replay(_: Any) -> Any:
        graph.replay()
        return result

    return replay


def median_seconds(work: Callable[[], object], duration: float) -> float:
    """`work` must wait for the device. Its first calls, in which cuDNN chooses its algorithms, do not count."""
    for _ in range(3):
        work()
    times: list[float] = []
    end = time.perf_counter() + duration
    while (start := time.perf_counter()) < end or len(times) < 20:
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_with_copies(forward: Forward, on_device: Any, is_pinned: bool) -> float:
    import torch

    image, scores = torch.rand(on_device.shape, pin_memory=is_pinned), torch.empty(1, 1000, pin_memory=is_pinned)
    stream = torch.cuda.current_stream()

    def work() -> None:
        scores.copy_(forward(on_device.copy_(image, non_blocking=True)), non_blocking=True)
        stream.synchronize()

    return median_seconds(work, 0.1)


def time_resnet18(device: str) -> dict[str, float]:
    """At batch 1, from the host to the host. Each way counts with its best layout and kind of host memory."""
    import torch

    torch.backends.cudnn.benchmark = True
    on_device = torch.rand(1, 3, 224, 224, device=device)
    layouts = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}
    best: dict[str, float] = {}
    for precision, layout in itertools.product(["strict f32", "its default TF32"], layouts):
        torch.backends.cudnn.allow_tf32 = precision != "strict f32"
        forward = resnet18(device, layouts[layout])
        forward(on_device)
        for way, run in {"eager": forward, "CUDA graph": captured(forward, on_device)}.items():
            name = f"PyTorch {torch.__version__}, {way}, {precision}"
            for memory in ["pageable", "pinned"]:
                seconds = time_with_copies(run, on_device, memory == "pinned")
                print(f"  {name}, {layout}, {memory}: {1e3 * seconds:.4f} ms", flush=True)
                best[name] = min(best.get(name, seconds), seconds)
    return best


def time_product(device: str) -> dict[str, float]:
    """On the same distribution as Planish's, since a tensor core's power, and so its clock, depends on the data."""
    import torch

    a, b, out = (torch.empty(4096, 4096, dtype=torch.float16, device=device).uniform_(-1, 1) for _ in range(3))
    stream = torch.cuda.current_stream()

    def multiply(times: int) -> None:
        for _ in range(times):
            torch.matmul(a, b, out=out)
        stream.synchronize()

    return {
        "cuBLAS, waiting for each as Planish does": median_seconds(lambda: multiply(1), 0.5),
        "cuBLAS, 20 back to back": median_seconds(lambda: multiply(20), 0.2) / 20,
    }


def main(device: str, *names: str) -> None:
    import torch

    torch.set_grad_enabled(False)
    torch.cuda.set_device(device)
    # This loads cuBLAS and cuDNN, which takes seconds. At the timed size, it would fix their algorithms too early.
    resnet18(device, torch.channels_last)(torch.rand(1, 3, 32, 32, device=device)).cpu()
    print("ready", flush=True)
    sys.stdin.readline()
    peers = {"resnet18": time_resnet18, "f16_4096x4096x4096": time_product}
    print(json.dumps({name: peers[name](device) for name in names}))


if __name__ == "__main__":
    main(*sys.argv[1:])
