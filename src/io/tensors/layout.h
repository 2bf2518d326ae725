#pragma once

#include "io/tensors/lazy_tensor.h"

// The ways in which files store elements other than as a HostTensor does, each undone a piece at a time.
namespace planish::io {

/// For big-endian elements. In quantised blocks only the scales are swapped.
LazyTensor with_bytes_swapped(LazyTensor tensor, const std::string& file);

/// A view of `storage`, with `offset` and `strides` counted in elements. Checks that it stays inside.
LazyTensor strided(const std::string& name, ElementType dtype, Extents shape, const Extents& strides,
                   std::int64_t offset, const Source& storage);

Extents column_major_strides(const Extents& shape);

/// Bytes that `count` elements of `bits` bits take when packed.
constexpr std::uint64_t packed_size(std::uint64_t count, int bits) {
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

/// Gives a byte to each element of `bits` bits. They are packed from the least significant bit up.
LazyTensor unpacked(const std::string& name, ElementType dtype, Extents shape, int bits, const Source& packed);

/// The reverse of `unpacked`, for elements that fill a whole number of bytes in all.
Sink packing(int bits, Sink sink);

}  // namespace planish::io
