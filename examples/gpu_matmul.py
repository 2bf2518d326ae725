"""A matmul on a GPU, with its operands' tiles in shared memory. It runs on the first device that there is."""

import numpy as np

import planish
from planish import te

TILE = 16

rows, depth, columns = te.var("rows"), te.var("depth"), te.var("columns")
a = te.placeholder((rows, depth), name="a")
b = te.placeholder((depth, columns), name="b")
# Copies, which the schedule puts in shared memory.
a_tile = te.compute(a.shape, lambda i, k: a[i, k], name="a_tile")
b_tile = te.compute(b.shape, lambda k, j: b[k, j], name="b_tile")
k = te.reduce_axis((0, depth), name="k")
c = te.compute((rows, columns), lambda i, j: te.sum(a_tile[i, k] * b_tile[k, j], axis=k), name="c")

# A block for each tile of the result, and a thread for each of its elements. No size need be a multiple of the tile.
s = te.create_schedule(c.op)
loops = s[c].tile(c.op.axis[0], c.op.axis[1], TILE, TILE)
for loop, tag in zip(loops, ["blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"], strict=True):
    s[c].bind(loop, te.thread_axis(tag))
step, _ = s[c].split(k, factor=TILE)
for tile in (a_tile, b_tile):
    s[tile].compute_at(s[c], step)
    s[tile].set_scope("shared")

device = planish.devices()[0].name
matmul = te.build(s, [a, b, c], target=device.partition(":")[0])

x, y = np.random.default_rng(0).random((2, 50, 50), np.float32)
on_device = planish.to_device(x, device)
product = matmul(matmul(on_device, planish.to_device(y, device)), on_device)
np.testing.assert_allclose(product.numpy(), x @ y @ x, rtol=1e-5)
print(product)
