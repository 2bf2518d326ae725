"""Other people's libraries as stages of a kernel. Needs the Debian packages libopenblas0 and libdnnl2."""

import numpy as np

import planish as pl
from planish import te
from planish.contrib import cblas, dnnl

rng = np.random.default_rng(0)

# OpenBLAS, then a stage of our own. The number of rows stays free.
a = te.placeholder((te.var("rows"), 128), name="a")
b = te.placeholder((128, 35), name="b")
product = cblas.matmul(a, b)
result = te.compute(product.shape, lambda *i: product(*i) + 1, name="result")
schedule = te.create_schedule(result.op)
schedule[result].vectorize(result.op.axis[1])
x, y = rng.random((7, 128), np.float32), rng.random((128, 35), np.float32)
np.testing.assert_allclose(te.build(schedule, [a, b, result])(x, y), x @ y + 1, rtol=1e-5)

# oneDNN. Images are NHWC, and filters OHWI.
image = te.placeholder((1, 9, 9, 3), name="image")
filters = te.placeholder((8, 3, 3, 3), name="filters")
features = dnnl.conv2d(image, filters, "VALID", stride=2)
x, y = rng.random((1, 9, 9, 3), np.float32), rng.random((8, 3, 3, 3), np.float32)
convolve = te.build(te.create_schedule(features.op), [image, filters, features])
np.testing.assert_allclose(convolve(x, y), pl.conv2d(x, y, stride=2), rtol=1e-5)

# Any C function: this is cblas_scopy(n, source, 2, target, 1).
n = te.var("n")
pairs = te.placeholder((n, 2), name="pairs")
firsts = te.extern(
    (n,),
    [pairs],
    lambda ins, outs: te.call_extern("cblas_scopy", n, ins[0], 2, outs[0], 1, library="libopenblas.so.0"),
)
x = rng.random((5, 2), np.float32)
np.testing.assert_array_equal(te.build(te.create_schedule(firsts.op), [pairs, firsts])(x), x[:, 0])
print("OpenBLAS and oneDNN agree with NumPy")
