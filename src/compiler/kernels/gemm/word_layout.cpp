#include "compiler/kernels/gemm/word_layout.h"

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/convert.h"
#include "base/parallel.h"
#include "compiler/kernels/primitives.h"

namespace planish::kernels {

using graph::Value;

namespace {

/// Scaling a block's sums takes about as long as six of its weights, and a longer one would leave fewer bits for each.
constexpr std::int64_t kLongestWordBlock = 256;

std::int64_t block_length_for(std::int64_t depth) {
  std::int64_t length = kLongestWordBlock;
  while (depth % length != 0) length -= WordLayout::kShortestBlock;
  return length;
}

/// The least power of two at which the codes of `weights` fit a word, and their norm its limit. NaN if one is not
/// finite.
float word_scale(std::span<const float> weights) {
  std::int32_t bits = 0;
  for (const float weight : weights) bits = std::max(bits, std::bit_cast<std::int32_t>(weight) & INT32_MAX);
  const auto largest = std::bit_cast<float>(bits);
  if (!std::isfinite(largest)) return NAN;
  // Halves have at most 11 bits, so the largest code stays below 2^15 when it is rounded.
  float scale = std::max(std::ldexp(1.0F, std::ilogb(std::max(largest, FLT_MIN)) - 14), FLT_MIN);
  const float inverse = 1 / scale;
  std::array<float, WordLayout::kShortestBlock> squares{};
  for (std::size_t first = 0; first < weights.size(); first += squares.size()) {
    for (std::size_t i = 0; i < squares.size(); ++i) {
      const float code = weights[first + i] * inverse;
      squares[i] += code * code;
    }
  }
  const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  while (norm > kLargestWeightNorm * scale * inverse) scale *= 2;
  return scale;
}

void pack_column(std::span<const float> weights, std::byte* block, std::int64_t column) {
  constexpr std::int64_t kLane = 4;
  const float scale = word_scale(weights);
  std::memcpy(block + column * kLane, &scale, kLane);
  std::array<std::int16_t, kLongestWordBlock> codes{};
  const float inverse = 1 / scale;
  // This sum has the rounded integer in its lowest bits.
  for (std::size_t k = 0; !std::isnan(scale) && k < weights.size(); ++k)
    codes[k] = static_cast<std::int16_t>(std::bit_cast<std::int32_t>(weights[k] * inverse + 0x1.8p23F));
  for (std::int64_t pair = 0; 2 * pair < std::ssize(weights); ++pair)
    std::memcpy(block + ((1 + pair) * WordLayout::kWidth + column) * kLane, &codes[2 * pair], kLane);
}

}  // namespace

bool takes_words(Value weights, const KernelOptions& options) {
  return is_half(weights.dtype()) && !options.exact && weights.dim(-1) % WordLayout::kShortestBlock == 0 &&
         options.packing_target().multiplies_words();
}

WordLayout::WordLayout(Value weights) : weights_(weights), length_(block_length_for(weights.dim(-1).constant())) {}

Shape WordLayout::packed_shape() const {
  return {product(weights_.shape(), 0, weights_.rank() - 2) * panels(), blocks() * block_lanes() * 4};
}

HostTensor WordLayout::pack(const HostTensor& weights) const {
  constexpr std::int64_t kBytesWorthAThread = 1 << 18;
  HostTensor result(ElementType::u8, evaluate(packed_shape(), {}));
  const std::int64_t panel_bytes = result.shape()[1];
  const std::int64_t rows = weights_.dim(-2).constant();
  const std::int64_t depth = weights_.dim(-1).constant();
  const auto pack_panel = [&](std::int64_t panel) {
    std::vector<float> values(length_);
    for (std::int64_t block = 0; block < blocks(); ++block) {
      std::byte* out = result.mutable_data() + panel * panel_bytes + block * block_lanes() * 4;
      for (std::int64_t column = 0; column < kWidth; ++column) {
        // Columns beyond the last repeat it.
        const std::int64_t row = panel / panels() * rows + std::min(panel % panels() * kWidth + column, rows - 1);
        convert_elements(weights.dtype(),
                         weights.buffer().data() + (row * depth + block * length_) * size_of(weights.dtype()),
                         ElementType::f32, reinterpret_cast<std::byte*>(values.data()), values.size());
        pack_column(values, out, column);
      }
    }
  };
  share_out(result.shape()[0], ceil_div(kBytesWorthAThread, panel_bytes), [&](std::size_t first, std::size_t some) {
    for (std::size_t panel = first; panel < first + some; ++panel) pack_panel(static_cast<std::int64_t>(panel));
  });
  return result;
}

const graph::OpDef kPackWords{
    .name = "pack_words",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      return {{ElementType::u8, WordLayout(node.inputs[0]).packed_shape()}};
    },
    .reference =
        [](const graph::ReferenceCall& call) {
          const Value weights = call.node.inputs[0];
          return std::vector{WordLayout(weights).pack(convert(call.inputs[0], weights.dtype()))};
        },
};

Value WordLayout::packed() const { return weights_.graph().add({&kPackWords, {weights_}}).output(); }

}  // namespace planish::kernels
