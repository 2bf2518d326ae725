#include "io/tensors/compare.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/convert.h"
#include "io/quant/quant.h"

namespace planish::io {
namespace {

// A multiple of every block's length.
constexpr std::int64_t kChunk = 16384;

bool is_complex(ElementType dtype) { return info(dtype).kind == ElementKind::complex; }
bool exceeds_f64(ElementType dtype) { return dtype == ElementType::i64 || dtype == ElementType::u64; }

HostTensor chunk_of(const HostTensor& tensor, std::int64_t start, std::int64_t count) {
  const ElementType dtype = tensor.dtype();
  return {dtype, {count}, tensor.buffer().slice(byte_size(dtype, {start}), byte_size(dtype, {count}))};
}

// `parts` numbers for each element. A long double holds any 64-bit integer exactly.
template <class Real>
std::vector<Real> numbers_of(const HostTensor& chunk, int parts) {
  const auto copy = [](auto values) { return std::vector<Real>(values.begin(), values.end()); };
  if (chunk.dtype() == ElementType::i64 && parts == 1) return copy(chunk.values<std::int64_t>());
  if (chunk.dtype() == ElementType::u64 && parts == 1) return copy(chunk.values<std::uint64_t>());
  const HostTensor wide = convert(is_quantized(chunk.dtype()) ? dequantize(chunk) : chunk,
                                  parts == 2 ? ElementType::c128 : ElementType::f64);
  return copy(HostTensor(ElementType::f64, {chunk.size() * parts}, wide.buffer()).values<double>());
}

Extents position_of(std::int64_t index, const Extents& shape) {
  Extents position(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; index /= shape[i]) position[i] = index % shape[i];
  return position;
}

template <class Real>
TensorComparison compare_as(const HostTensor& a, const HostTensor& b, Tolerance tolerance) {
  const int parts = is_complex(a.dtype()) || is_complex(b.dtype()) ? 2 : 1;
  const std::int64_t size = a.size();
  TensorComparison result;
  double squares = 0;
  std::int64_t last_mismatch = -1;
  for (std::int64_t start = 0; start < size; start += kChunk) {
    const HostTensor chunk_a = chunk_of(a, start, std::min(kChunk, size - start));
    const HostTensor chunk_b = chunk_of(b, start, chunk_a.size());
    if (a.dtype() == b.dtype() && as_text(chunk_a.buffer().bytes()) == as_text(chunk_b.buffer().bytes())) continue;
    const std::vector<Real> xs = numbers_of<Real>(chunk_a, parts);
    const std::vector<Real> ys = numbers_of<Real>(chunk_b, parts);
    for (std::int64_t i = 0; i < std::ssize(xs); ++i) {
      if (xs[i] == ys[i] || (std::isnan(xs[i]) && std::isnan(ys[i]))) continue;
      const double error = std::isnan(xs[i] - ys[i]) ? INFINITY : static_cast<double>(std::abs(xs[i] - ys[i]));
      result.max_error = std::max(result.max_error, error);
      squares += error * error;
      if (std::isfinite(error) && error <= tolerance.absolute + tolerance.relative * std::abs(ys[i])) continue;
      const std::int64_t index = start + i / parts;
      if (index != last_mismatch && result.mismatches++ == 0) result.first_mismatch = position_of(index, a.shape());
      last_mismatch = index;
    }
  }
  if (size > 0) result.rms_error = std::sqrt(squares / static_cast<double>(size));
  return result;
}

}  // namespace

TensorComparison compare(const LazyTensor& a, const LazyTensor& b, Tolerance tolerance) {
  PLANISH_CHECK(a.shape() == b.shape());
  const auto run = exceeds_f64(a.dtype()) || exceeds_f64(b.dtype()) ? compare_as<long double> : compare_as<double>;
  return run(a.load(), b.load(), tolerance);
}

}  // namespace planish::io
