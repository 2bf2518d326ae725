#include <algorithm>
#include <cmath>
#include <vector>

#include "base/half.h"
#include "base/parallel.h"
#include "io/bytes.h"
#include "io/quant/block_parts.h"
#include "io/quant/quant.h"
#include "io/quant/search.h"

namespace planish::io {
namespace quant {
namespace {

float as_half(float value) { return f16_to_f32(f32_to_f16(value)); }
Lanes as_half(Lanes value) { return Lanes{as_half(value[0]), as_half(value[1]), as_half(value[2]), as_half(value[3])}; }

struct ScaleOverflow : std::exception {};

void store_scale(std::uint8_t* out, float value) {
  if (!std::isfinite(as_half(value))) throw ScaleOverflow();
  store(out, f32_to_f16(value));
}

Grid grid_of(const Quantization& type) {
  // ggml's eight-bit kernels negate codes, so -128 is never used.
  const auto lowest = static_cast<float>(std::max(-type.zero, -127));
  const auto highest = static_cast<float>(type.highest_level() - type.zero);
  if (type.zero_point != ZeroPoint::offset) return {type.group, lowest, highest, Offset::none};
  return {type.group, lowest, highest, type.subscale_bits > 0 ? Offset::not_positive : Offset::any};
}

// Blocks of 32, which are one group each.
void small_blocks(ElementType dtype, std::span<const float> values, std::uint8_t* out) {
  const Quantization& type = *quantization_of(dtype);
  const Grid grid = grid_of(type);
  const GgufCodec codec = gguf_codec(dtype);
  const int block_bytes = info(dtype).block_bytes;
  BlockParts parts{};
  for (std::size_t at = 0; at < values.size(); at += 32 * kLanes) {
    const int count = static_cast<int>(std::min<std::size_t>(kLanes, (values.size() - at) / 32));
    std::array<float, 32 * kLanes> batch{};
    std::copy_n(&values[at], 32 * count, batch.begin());
    const Groups groups(grid, batch.data());
    // The spanning fit is the one llama.cpp takes, so no block can come out worse than there.
    const Fit plain = groups.spanning();
    const Fit searched = groups.search();
    Fit fit = groups.measure(as_half(plain.scale), as_half(plain.offset), FitError::plain);
    fit.keep_better(groups.measure(as_half(searched.scale), as_half(searched.offset), FitError::plain));
    std::array<std::uint8_t, 32 * kLanes> codes;
    groups.encode(fit, type.zero, codes.data());

    for (int lane = 0; lane < count; ++lane, out += block_bytes) {
      std::copy_n(&codes[32 * lane], 32, parts.codes.begin());
      store_scale(parts.scales.data(), fit.scale[lane]);
      if (grid.offset != Offset::none) store_scale(parts.zero_points.data(), fit.offset[lane]);
      codec.assemble(parts, out);
    }
  }
}

// The K types. A group's scale is a whole number of steps of the block's `scale`, and its offset lies a whole number of
// the block's `drop` below zero.
class SuperblockSearch {
 public:
  explicit SuperblockSearch(const Quantization& type)
      : type_(type),
        grid_(grid_of(type)),
        lowest_step_(-type.subscale_zero),
        highest_step_((1 << type.subscale_bits) - 1 - type.subscale_zero) {}

  BlockParts run(const float* values) {
    groups_.clear();
    fits_.clear();
    float extreme_scale = 0;
    float extreme_drop = 0;
    for (int at = 0; at < kLongestBlock; at += kLanes * grid_.length) {
      const Fit& fit = fits_.emplace_back(groups_.emplace_back(grid_, values + at).search());
      for (int lane = 0; lane < kLanes; ++lane) {
        if (std::abs(fit.scale[lane]) > std::abs(extreme_scale)) extreme_scale = fit.scale[lane];
        extreme_drop = std::max(extreme_drop, -fit.offset[lane]);
      }
    }
    const float outermost_step = lowest_step_ < 0 ? lowest_step_ : highest_step_;
    const float scale = extreme_scale / outermost_step;
    const float drop = extreme_drop / highest_step_;
    return assign(rounded_to_reach(scale), rounded_to_reach(drop));
  }

 private:
  // A subnormal f16 is coarse: rounding it down could leave the largest group far out of reach, or at zero.
  static float rounded_to_reach(float scale) {
    const std::uint16_t bits = f32_to_f16(scale);
    const bool falls_short = std::abs(f16_to_f32(bits)) < 0.99F * std::abs(scale);
    return f16_to_f32(falls_short ? bits + 1 : bits);
  }

  // Gives each group the best of the steps and drops next to those that its own fit asks for.
  BlockParts assign(float scale, float drop) const {
    BlockParts block{};
    store_scale(block.scales.data(), scale);
    if (grid_.offset != Offset::none) store_scale(block.zero_points.data(), -drop);
    const int drop_reach = grid_.offset == Offset::none ? 0 : 1;
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      const Lanes wanted_step = divide_or_zero(fits_[i].scale, splat(scale));
      const Lanes wanted_drop = divide_or_zero(-fits_[i].offset, splat(drop));
      Fit best{.error = splat(INFINITY)};
      for (int s = -1; s <= 1; ++s) {
        for (int d = -drop_reach; d <= drop_reach; ++d) {
          best.keep_better(groups_[i].measure(
              scale * nearest(wanted_step + static_cast<float>(s), lowest_step_, highest_step_),
              -drop * nearest(wanted_drop + static_cast<float>(d), 0, highest_step_), FitError::weighted));
        }
      }
      groups_[i].encode(best, type_.zero, &block.codes[i * kLanes * grid_.length]);
      const Lanes steps = nearest(divide_or_zero(best.scale, splat(scale)), lowest_step_, highest_step_);
      const Lanes drops = nearest(divide_or_zero(-best.offset, splat(drop)), 0, highest_step_);
      for (int lane = 0; lane < kLanes; ++lane) {
        block.subscales[i * kLanes + lane] = static_cast<std::uint8_t>(steps[lane] - lowest_step_);
        block.offset_subscales[i * kLanes + lane] = static_cast<std::uint8_t>(drops[lane]);
      }
    }
    return block;
  }

  const Quantization& type_;
  Grid grid_;
  float lowest_step_;
  float highest_step_;
  std::vector<Groups> groups_;
  std::vector<Fit> fits_;
};

void superblocks(ElementType dtype, std::span<const float> values, std::uint8_t* out) {
  const GgufCodec codec = gguf_codec(dtype);
  SuperblockSearch search(*quantization_of(dtype));
  for (std::size_t at = 0; at < values.size(); at += kLongestBlock, out += info(dtype).block_bytes)
    codec.assemble(search.run(&values[at]), out);
}

void quantize_run(ElementType dtype, std::span<const float> values, std::uint8_t* out) {
  // No type reaches this far, and below it the sums of squares cannot overflow.
  const auto bad = std::ranges::find_if(values, [](float value) { return !(std::abs(value) < 1e12F); });
  if (bad != values.end()) throw UserError("cannot quantise the value {}", *bad);
  (quantization_of(dtype)->subscale_bits > 0 ? superblocks : small_blocks)(dtype, values, out);
}

}  // namespace
}  // namespace quant

std::span<const ElementType> quantization_targets() {
  using enum ElementType;
  static constexpr std::array kTargets{q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k};
  return kTargets;
}

void quantize_blocks(ElementType dtype, std::span<const float> values, std::byte* out) {
  if (std::ranges::count(quantization_targets(), dtype) == 0) throw UserError("cannot quantise to {}", name_of(dtype));
  const ElementTypeInfo& type = info(dtype);
  PLANISH_CHECK(values.size() % type.block_length == 0);
  constexpr std::size_t kWorthAThread = 32768;
  try {
    share_out(values.size() / type.block_length, kWorthAThread / type.block_length,
              [&](std::size_t first, std::size_t count) {
                quant::quantize_run(dtype, values.subspan(first * type.block_length, count * type.block_length),
                                    reinterpret_cast<std::uint8_t*>(out) + first * type.block_bytes);
              });
  } catch (const quant::ScaleOverflow&) {
    throw UserError(
        "cannot quantise values as large as {}: the scale of a {} block would overflow f16; use f32 or bf16",
        std::ranges::max(values, {}, [](float value) { return std::abs(value); }), name_of(dtype));
  }
}

HostTensor quantize(const HostTensor& f32_tensor, ElementType dtype) {
  PLANISH_CHECK(f32_tensor.dtype() == ElementType::f32);
  HostTensor result(dtype, f32_tensor.shape());
  quantize_blocks(dtype, f32_tensor.values<float>(), result.mutable_data());
  return result;
}

}  // namespace planish::io
