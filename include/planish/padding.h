// Padding, repeating and laying out lazy arrays in grids and triangles.
#pragma once

#include "planish/ops.h"

#pragma GCC visibility push(default)
namespace planish {

/// What lies before the elements 1 2 3.
enum class PadMode : std::uint8_t {
  edge,       ///< 1 1
  reflect,    ///< 3 2
  symmetric,  ///< 2 1
  wrap,       ///< 2 3
};

/// Pads with the array's own elements. `widths` is as for the `pad` that takes a value, and may exceed the axes.
array pad(const array& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, PadMode mode);
/// Repeats each element by its own count, or all by one. The counts are evaluated at once, to find the shape.
array repeat(const array& x, const array& repeats, std::optional<int> axis = {});
/// Rolls each axis by its shift. Either list may have one entry for all. No `axes` means the flattened array.
array roll(const array& x, const Extents& shifts, const Axes& axes);

/// Ones on and below diagonal `k`, and zeros above it.
array tri(std::int64_t n, std::optional<std::int64_t> m = {}, std::int64_t k = 0, Dtype dtype = float32);
/// Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal.
array diag(const array& x, std::int64_t k = 0);

/// With `xy`, the first vector runs along a grid's second axis and the second along its first.
enum class GridIndexing : std::uint8_t { xy, ij };
/// A grid of coordinates for each vector. Sparse grids have size 1 along the other vectors' axes.
std::vector<array> meshgrid(const std::vector<array>& vectors, bool sparse = false,
                            GridIndexing indexing = GridIndexing::xy);
std::vector<array> broadcast_arrays(const std::vector<array>& arrays);

/// Splits `axis` into axes of the given sizes, of which one may be -1.
array unflatten(const array& x, int axis, const Extents& shape);
array atleast_1d(const array& x);
array atleast_2d(const array& x);
/// A vector becomes [1, n, 1], and a matrix [m, n, 1].
array atleast_3d(const array& x);

}  // namespace planish
#pragma GCC visibility pop
