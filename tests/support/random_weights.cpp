#include "support/random_weights.h"

#include <fmt/format.h>

#include <cmath>

#include "io/quant/quant.h"
#include "ir/graph/stored_weights.h"

namespace planish::test {

using graph::Value;

Value random_blocks(Case& made, ElementType dtype, const Extents& shape) {
  HostTensor weights(dtype, shape);
  std::vector<float> values(info(dtype).block_length);
  for (std::size_t start = 0; start < weights.buffer().size();) {
    const std::span<std::byte> block(weights.mutable_data() + start, info(dtype).block_bytes);
    for (std::byte& byte : block) byte = static_cast<std::byte>(made.random.below(256));
    io::dequantize_blocks(dtype, block, values.data());
    const auto below = [&](float bound) {
      return std::ranges::all_of(values, [=](float x) { return std::abs(x) < bound; });
    };
    if (below(8) && !below(0.125F)) start += block.size();
  }
  return ops::constant(*made.graph, weights);
}

HostTensor rounded_activations(Case& made, std::int64_t rows, std::int64_t depth, float largest_code) {
  std::vector<float> values(rows * depth);
  for (std::size_t start = 0; start < values.size(); start += kSubblockLength) {
    const float scale = std::ldexp(1.0F, -static_cast<int>(made.random.below(3)));
    for (int i = 0; i < kSubblockLength; ++i)
      values[start + i] = scale * (static_cast<float>(made.random.below(127)) - 63);
    // Each half has a peak, since groups of 16 are rounded on their own.
    for (const int half : {0, kSubblockLength / 2}) {
      const std::size_t peak = start + half + made.random.below(kSubblockLength / 2);
      values[peak] = scale * (made.random.below(2) == 0 ? largest_code : -largest_code);
      values[peak ^ 1U] = 0;
    }
  }
  return HostTensor::of(ElementType::f32, {rows, depth}, values);
}

Value rounded_rows(Case& made, std::int64_t rows, std::int64_t depth, float largest_code) {
  const HostTensor values = rounded_activations(made, rows, depth, largest_code);
  const std::string size = fmt::format("rows{}", made.inputs.size());
  made.sizes[size] = rows;
  const Value x = made.input({Dim::symbol(size), depth});
  made.inputs.back().tensor = values;
  return x;
}

Value some_positions(Case& made) {
  return made.input(HostTensor::of<std::int64_t>(ElementType::i64, {5}, {0, 36, 17, 99, -1}));
}

Value random_affine(Case& made, int bits, int group, ElementType scale_type, ZeroPoint zero_point) {
  constexpr std::int64_t kColumns = 37;
  constexpr std::int64_t kDepth = 256;
  const auto bytes = [&](std::int64_t count) {
    std::vector<std::uint8_t> values(kColumns * ceil_div(count * bits, 8));
    for (std::uint8_t& value : values) value = made.random.below(256);
    return ops::constant(*made.graph,
                         HostTensor::of(ElementType::u8, {kColumns, std::ssize(values) / kColumns}, values));
  };
  const auto reals = [&](double size) { return ops::cast(made.weight({kColumns, kDepth / group}, size), scale_type); };
  ops::AffineMatrix matrix{bytes(kDepth), reals(1.0 / (1 << bits)), {}, kDepth, bits, group, true};
  if (zero_point == ZeroPoint::integer) matrix.zero_points = bytes(kDepth / group);
  if (zero_point == ZeroPoint::real) matrix.zero_points = reals(1 << bits);
  return ops::join_blocks(matrix);
}

Value random_with_offsets(Case& made, int bits, int group, ElementType scale_type) {
  constexpr std::int64_t kColumns = 37;
  constexpr std::int64_t kDepth = 256;
  std::vector<std::uint32_t> words(kColumns * kDepth / 32 * bits);
  for (std::uint32_t& word : words) word = made.random.below(std::int64_t{1} << 32);
  const Value codes =
      ops::constant(*made.graph, HostTensor::of(ElementType::u32, {kColumns, kDepth / 32 * bits}, words));
  const auto reals = [&](double size) { return ops::cast(made.weight({kColumns, kDepth / group}, size), scale_type); };
  return ops::join_blocks({codes, reals(1.0 / (1 << bits)), {}, kDepth, bits, group, true, reals(1)});
}

}  // namespace planish::test
