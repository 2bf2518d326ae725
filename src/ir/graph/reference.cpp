#include "ir/graph/reference.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/strided_copy.h"
#include "io/quant/quant.h"

namespace planish::graph {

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
  const int bytes = size_of(from.dtype());
  copy_strided(shape, bytes, from.buffer().data() + source.offset * bytes, source.strides,
               to.mutable_data() + target.offset * bytes, target.strides);
}

HostTensor gather_elements(const Extents& shape, const HostTensor& from, const Strided& source) {
  constexpr std::int64_t kElementsWorthAThread = std::int64_t{4} << 20;
  HostTensor result(from.dtype(), shape);
  const Strided target = Strided::dense(shape);
  if (result.size() < 2 * kElementsWorthAThread) {
    copy_elements(shape, from, source, result, target);
    return result;
  }
  const auto axis = std::ranges::find_if(shape, [](std::int64_t extent) { return extent > 1; }) - shape.begin();
  share_out(shape[axis], ceil_div(kElementsWorthAThread, target.strides[axis]),
            [&](std::size_t first, std::size_t count) {
              const auto from_first = [&](const Strided& all) {
                return Strided{all.offset + static_cast<std::int64_t>(first) * all.strides[axis], all.strides};
              };
              Extents share = shape;
              share[axis] = static_cast<std::int64_t>(count);
              copy_elements(share, from, from_first(source), result, from_first(target));
            });
  return result;
}

HostTensor broadcast_elements(const HostTensor& tensor, const Extents& shape) {
  return tensor.shape() == shape ? tensor : gather_elements(shape, tensor, Strided::broadcasting(tensor.shape()));
}

}  // namespace planish::graph
