#include "ir/graph/reference.h"

#include <cstring>

#include "base/error.h"
#include "io/quant/quant.h"

namespace planish::graph {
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
  // In strips, so that a transposition reads each cache line once.
  constexpr std::int64_t kStrip = 32;
  for (std::int64_t first = 0; first < columns.extent; first += kStrip) {
    const std::int64_t end = std::min(first + kStrip, columns.extent);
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

HostTensor in_f64(const HostTensor& tensor) {
  return convert(is_quantized(tensor.dtype()) ? io::dequantize(tensor) : tensor, ElementType::f64);
}

HostTensor absolute(const HostTensor& tensor) {
  return mapped([](double x) { return std::abs(x); }, in_f64(tensor));
}

HostTensor writable_copy(const HostTensor& tensor, ElementType dtype) {
  return {dtype, tensor.shape(), Buffer::copy_of(convert(tensor, dtype).buffer().bytes())};
}

void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit) {
  Extents index(shape.size(), 0);
  for (std::int64_t remaining = element_count(shape); remaining > 0; --remaining) {
    visit(index);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Strided Strided::dense(const Extents& shape) { return {0, evaluate(dense_strides({shape.begin(), shape.end()}), {})}; }

Strided Strided::broadcasting(const Extents& shape) {
  Strided layout = dense(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 0;
  }
  return layout;
}

std::int64_t Strided::at(const Extents& index) const {
  std::int64_t position = offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis) position += index[axis] * strides[axis];
  return position;
}

void copy_elements(const Extents& shape, const HostTensor& from, const Strided& source, HostTensor& to,
                   const Strided& target) {
  PLANISH_CHECK(from.dtype() == to.dtype());
  if (element_count(shape) == 0) return;
  const std::int64_t bytes = size_of(from.dtype());
  std::vector<CopiedAxis> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const CopiedAxis axis{shape[i], source.strides[i] * bytes, target.strides[i] * bytes};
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
  copy_axes(axes, static_cast<int>(bytes), from.buffer().data() + source.offset * bytes,
            to.mutable_data() + target.offset * bytes);
}

HostTensor gather_elements(const Extents& shape, const HostTensor& from, const Strided& source) {
  HostTensor result(from.dtype(), shape);
  copy_elements(shape, from, source, result, Strided::dense(shape));
  return result;
}

HostTensor broadcast_elements(const HostTensor& tensor, const Extents& shape) {
  return tensor.shape() == shape ? tensor : gather_elements(shape, tensor, Strided::broadcasting(tensor.shape()));
}

}  // namespace planish::graph
