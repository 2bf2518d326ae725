"""Times ResNet-18 in PyTorch on CUDA, at batch 1 in f32, with the copies to and from the host that Planish's time has.

    python gpu_peer.py [PLANISH_MS]

It needs nothing but PyTorch, since it goes into the bundle.
"""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Forward = Callable[[Any], Any]


def resnet18(device: str) -> Forward:
    """With its batch norms folded and its channels last, as Planish runs it."""
    import torch

    def conv(channels: int, filters: int, size: int, stride: int) -> Any:
        return torch.nn.Conv2d(channels, filters, size, stride, size // 2).to(device, memory_format=torch.channels_last)

    def block(channels: int, filters: int) -> Forward:
        stride = filters // channels
        first, second = conv(channels, filters, 3, stride), conv(filters, filters, 3, 1)
        shortcut = conv(channels, filters, 1, stride) if stride > 1 else torch.nn.Identity()
        return lambda x: second(first(x).relu_()).add_(shortcut(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [block(widths[i], widths[i + 1]) for i in range(len(widths) - 1)]
    stem, head = conv(3, 64, 7, 2), torch.nn.Linear(512, 1000).to(device)

    def forward(x: Any) -> Any:
        x = torch.nn.functional.max_pool2d(stem(x).relu_(), 3, 2, 1)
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


def median_ms(forward: Forward, image: Any, on_device: Any) -> float:
    times: list[float] = []
    while len(times) < 20 or sum(times) < 2:
        start = time.perf_counter()
        forward(on_device.copy_(image)).cpu()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main(ours: str) -> None:
    if not ours or not importlib.util.find_spec("torch"):
        print("ResNet-18 is not timed in PyTorch: that needs a CUDA device, and PyTorch")
        return
    import torch

    if not torch.cuda.is_available():
        print("ResNet-18 is not timed in PyTorch, which was built without CUDA")
        return
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    forward, image = resnet18("cuda"), torch.rand(1, 3, 224, 224)
    on_device = image.to("cuda", memory_format=torch.channels_last)
    times = {"eager": median_ms(forward, image, on_device)}
    times["as a CUDA graph"] = median_ms(captured(forward, on_device), image, on_device)
    for way, theirs in times.items():
        print(
            f"PyTorch {torch.__version__}, {way}: {theirs:.3f} ms; Planish is {theirs / float(ours):.2f} times as fast"
        )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
