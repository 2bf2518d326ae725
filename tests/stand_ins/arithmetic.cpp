#include "base/half.h"
#include "stand_ins/device.h"

namespace stand_in {
namespace {

void require_memory(const void* start, std::int64_t bytes) {
  require(owner_of(start, bytes), "an operand is not within one allocation");
}

double read(Real type, const void* data, std::int64_t i) {
  if (type == Real::f32) return static_cast<const float*>(data)[i];
  if (type == Real::f64) return static_cast<const double*>(data)[i];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[i];
  return type == Real::f16 ? planish::f16_to_f32(bits) : planish::bf16_to_f32(bits);
}

void write(Real type, void* data, std::int64_t i, double value) {
  const auto single = static_cast<float>(value);
  if (type == Real::f32) {
    static_cast<float*>(data)[i] = single;
  } else if (type == Real::f64) {
    static_cast<double*>(data)[i] = value;
  } else {
    static_cast<std::uint16_t*>(data)[i] =
        type == Real::f16 ? planish::f32_to_f16(single) : planish::f32_to_bf16(single);
  }
}

std::int64_t count_of(const std::array<std::int64_t, 4>& shape) { return shape[0] * shape[1] * shape[2] * shape[3]; }

}  // namespace

void multiply(Real type, Matrix left, Matrix right, Real result_type, void* result, std::int64_t rows,
              std::int64_t columns, std::int64_t depth) {
  constexpr std::array kSizes{4, 8, 2, 2};
  const std::int64_t size = kSizes.at(static_cast<int>(type));
  const auto place = [](const Matrix& of, std::int64_t row, std::int64_t column) {
    return of.is_transposed ? column * of.pitch + row : row * of.pitch + column;
  };
  require_memory(left.data, (place(left, rows - 1, depth - 1) + 1) * size);
  require_memory(right.data, (place(right, depth - 1, columns - 1) + 1) * size);
  require_memory(result, rows * columns * kSizes.at(static_cast<int>(result_type)));
  with_memory([&] {
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        sum +=
            read(type, left.data, place(left, i / columns, k)) * read(type, right.data, place(right, k, i % columns));
      write(result_type, result, i, sum);
    }
  });
}

void convolve(const Convolution& sizes, const void* images, const void* weights, void* result) {
  const auto& [in, out, kernel, strides, padding, has_filters_last] = sizes;
  for (int axis = 0; axis < 2; ++axis)
    require(out[axis + 1] == (in[axis + 1] + 2 * padding[axis] - kernel[axis]) / strides[axis] + 1,
            "the result's size is wrong");
  const std::int64_t taps = kernel[0] * kernel[1] * in[3];
  require_memory(images, 4 * count_of(in));
  require_memory(weights, 4 * taps * out[3]);
  require_memory(result, 4 * count_of(out));
  with_memory([&] {
    for (std::int64_t i = 0; i < count_of(out); ++i) {
      const std::int64_t filter = i % out[3];
      const std::int64_t pixel = i / out[3];
      double sum = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::int64_t y = pixel / out[2] % out[1] * strides[0] + tap / in[3] / kernel[1] - padding[0];
        const std::int64_t x = pixel % out[2] * strides[1] + tap / in[3] % kernel[1] - padding[1];
        if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
        sum += read(Real::f32, images, ((pixel / out[2] / out[1] * in[1] + y) * in[2] + x) * in[3] + tap % in[3]) *
               read(Real::f32, weights, has_filters_last ? tap * out[3] + filter : filter * taps + tap);
      }
      write(Real::f32, result, i, sum);
    }
  });
}

}  // namespace stand_in
