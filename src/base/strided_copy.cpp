#include "base/strided_copy.h"

#include <cstring>

#include "base/error.h"

namespace planish {
namespace {

struct CopiedAxis {
  std::int64_t extent;
  std::int64_t from;  ///< Strides, in bytes.
  std::int64_t to;
};

template <std::size_t kBytes>
void copy_plane(CopiedAxis rows, CopiedAxis columns, const std::byte* from, std::byte* to) {
  if (columns.from == kBytes && columns.to == kBytes) {
    for (std::int64_t row = 0; row < rows.extent; ++row) {
      std::memcpy(to + row * rows.to, from + row * rows.from, columns.extent * kBytes);
    }
    return;
  }
  // A transposition goes in strips, so that it reads each cache line once.
  const std::int64_t strip = rows.extent > 1 && std::abs(rows.from) < std::abs(columns.from) ? 32 : columns.extent;
  for (std::int64_t first = 0; first < columns.extent; first += strip) {
    const std::int64_t end = std::min(first + strip, columns.extent);
    for (std::int64_t row = 0; row < rows.extent; ++row) {
      for (std::int64_t column = first; column < end; ++column) {
        std::memcpy(to + row * rows.to + column * columns.to, from + row * rows.from + column * columns.from, kBytes);
      }
    }
  }
}

void copy_axes(std::span<const CopiedAxis> axes, int bytes, const std::byte* from, std::byte* to) {
  if (axes.size() > 2) {
    for (std::int64_t i = 0; i < axes[0].extent; ++i) {
      copy_axes(axes.subspan(1), bytes, from + i * axes[0].from, to + i * axes[0].to);
    }
    return;
  }
  switch (bytes) {
    case 1: copy_plane<1>(axes[0], axes[1], from, to); break;
    case 2: copy_plane<2>(axes[0], axes[1], from, to); break;
    case 4: copy_plane<4>(axes[0], axes[1], from, to); break;
    case 8: copy_plane<8>(axes[0], axes[1], from, to); break;
    default: throw InternalError("cannot copy elements of {} bytes", bytes);
  }
}

}  // namespace

void copy_strided(const Extents& shape, int bytes, const std::byte* from, const Extents& from_strides, std::byte* to,
                  const Extents& to_strides) {
  if (element_count(shape) == 0) return;
  std::vector<CopiedAxis> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const CopiedAxis axis{shape[i], from_strides[i] * bytes, to_strides[i] * bytes};
    if (!axes.empty() && axes.back().from == axis.from * axis.extent && axes.back().to == axis.to * axis.extent) {
      axes.back() = {axes.back().extent * axis.extent, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  // The rows of the innermost plane are the axis along which the source is nearest to contiguous.
  const auto rows = std::min_element(axes.begin(), axes.end() - 1, [](const CopiedAxis& a, const CopiedAxis& b) {
    return std::abs(a.from) < std::abs(b.from);
  });
  if (axes.back().from != bytes) std::rotate(rows, rows + 1, axes.end() - 1);
  copy_axes(axes, bytes, from, to);
}

Extents row_major_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  // The other sizes of an empty array may be so large that their product wraps.
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    if (__builtin_mul_overflow(strides[axis], std::max<std::int64_t>(shape[axis], 1), &strides[axis - 1]))
      strides[axis - 1] = 1;
  }
  return strides;
}

}  // namespace planish
