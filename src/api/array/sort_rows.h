// Orders the rows of a matrix in memory, with Highway's vectorised quicksort. NaN comes last.
#pragma once

#include <optional>

#include "planish/ndarray.h"

namespace planish::lazy {

// `rows` is a dense matrix of a real type of at least 16 bits. With `kth`, a row is only partitioned: that place gets
// what sorting would put there, with nothing greater before it and nothing less after it.

/// Writes the elements to `to`, which may be the memory of `rows` unless `kth` is given.
void sort_rows(const NDArray& rows, std::optional<std::int64_t> kth, std::byte* to);
/// Writes each row's `k` greatest elements, in ascending order. `k` must not be zero.
void greatest_in_rows(const NDArray& rows, std::int64_t k, std::byte* to);
/// Writes the elements' positions in their rows. Among equal elements, the earlier counts as the less.
void argsort_rows(const NDArray& rows, std::optional<std::int64_t> kth, std::uint32_t* to);

}  // namespace planish::lazy
