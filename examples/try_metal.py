"""Writes two static libraries for a Mac: a small network on its CPU, and the same on Metal, partly through MPS.

Run this on Linux. Then copy the libraries to a checkout on the Mac, and there:

    cc -I include examples/try_metal.c on_cpu.a on_metal.a -o try_metal && ./try_metal
"""

import sys

from planish import contrib, te

host = sys.argv[1] if len(sys.argv) > 1 else "arm64-apple-macos"

image = te.placeholder((1, 10, 10, 8), name="image")
filters = te.placeholder((16, 3, 3, 8), name="filters")
weights = te.placeholder((16, 5), name="weights")


def rectified_rows(features: te.Tensor) -> te.Tensor:
    return te.compute((64, 16), lambda i, f: te.max(features[0, i // 8, i % 8, f], 0), name="rows")


def export(name: str, target: str, result: te.Tensor) -> None:
    te.build(te.create_schedule(result.op), [image, filters, weights, result], target=target).export(f"{name}.a")


export(
    "on_metal",
    f"{host},metal",
    contrib.mps.matmul(rectified_rows(contrib.mps.conv2d(image, filters, "VALID")), weights),
)

u, v, c, k = (te.reduce_axis((0, extent)) for extent in (3, 3, 8, 16))
features = te.compute(
    (1, 8, 8, 16), lambda n, y, x, f: te.sum(image[n, y + u, x + v, c] * filters[f, u, v, c], axis=[u, v, c])
)
rows = rectified_rows(features)
export("on_cpu", host, te.compute((64, 5), lambda i, j: te.sum(rows[i, k] * weights[k, j], axis=k)))
