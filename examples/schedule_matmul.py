"""A matrix product as a tensor expression, with a schedule that keeps up with OpenBLAS."""

import numpy as np

import planish as pl
from planish import te


def build_matmul(m: int, n: int, k: int, threads: int = 0) -> pl.Model:
    # A tile of the result stays in registers: six rows of as many vectors as leave room for the operands.
    unit = te.vector_unit()
    rows, columns = 6, unit.lanes * (unit.registers // 8)

    a = te.placeholder((m, k), name="a")
    b = te.placeholder((k, n), name="b")
    # What one column of tiles reads of b, made contiguous. Reads beyond the last column are left out.
    panels = te.compute(
        (-(-n // columns), k, columns),
        lambda panel, depth, lane: te.if_then_else(panel * columns + lane < n, b[depth, panel * columns + lane], 0),
        name="panels",
    )
    r = te.reduce_axis((0, k), name="r")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * panels[j // columns, r, j % columns], axis=r), name="c")

    s = te.create_schedule(c.op)
    panel, depth, lane = panels.op.axis
    panel_outer, panel_inner = s[panels].split(panel, factor=8)
    s[panels].reorder(panel_outer, depth, panel_inner, lane)
    s[panels].vectorize(lane)
    s[panels].parallel(panel_outer)

    i, j = c.op.axis
    i_outer, j_outer, i_inner, j_inner = s[c].tile(i, j, rows, columns)
    # A block of a's rows stays in the cache while the panels pass by.
    block, i_outer = s[c].split(i_outer, factor=11)
    r_outer, r_inner = s[c].split(r, factor=4)
    s[c].reorder(block, j_outer, i_outer, r_outer, r_inner, i_inner, j_inner)
    s[c].unroll(r_inner)
    s[c].unroll(i_inner)
    s[c].vectorize(j_inner)
    s[c].parallel(s[c].fuse(block, j_outer))
    return te.build(s, [a, b, c], name="matmul", threads=threads)


def main() -> None:
    # No size need be a multiple of anything.
    rng = np.random.default_rng(0)
    a, b = rng.random((101, 67), np.float32), rng.random((67, 93), np.float32)
    matmul = build_matmul(101, 93, 67)
    np.testing.assert_allclose(matmul(a, b), a @ b, rtol=1e-5)

    # On lazy arrays it is an operation like any other, and is compiled along with them.
    layer = pl.compile(lambda x: pl.maximum(matmul(x, pl.array(b)) - 16, 0), [a])
    np.testing.assert_allclose(layer(a), np.maximum(a @ b - 16, 0), atol=1e-4)
    print("matmul agrees with NumPy")


if __name__ == "__main__":
    main()
