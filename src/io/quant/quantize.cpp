#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "io/quant/fields.h"
#include "io/quant/parallel.h"
#include "io/quant/quant.h"
#include "io/quant/search.h"

namespace planish::io {
namespace quant {
namespace {

constexpr int kSuperblock = 256;

float as_half(float value) { return f16_to_f32(f32_to_f16(value)); }
Lanes as_half(Lanes value) { return Lanes{as_half(value[0]), as_half(value[1]), as_half(value[2]), as_half(value[3])}; }

struct ScaleOverflow : std::exception {};

void store_scale(std::uint8_t* out, float value) {
  if (!std::isfinite(as_half(value))) throw ScaleOverflow();
  store(out, f32_to_f16(value));
}

// Blocks of 32: a scale, perhaps an offset, then the codes.

template <int kBits, Offset kOffset>
void small_blocks(std::span<const float> values, std::uint8_t* out) {
  constexpr int kZero = kOffset == Offset::none ? 1 << (kBits - 1) : 0;
  // ggml's eight-bit kernels negate codes, so -128 is never used.
  constexpr Grid kGrid{32, kBits == 8 ? -127 : -kZero, (1 << kBits) - 1 - kZero, kOffset};
  for (std::size_t at = 0; at < values.size(); at += 32 * kLanes) {
    const int count = static_cast<int>(std::min<std::size_t>(kLanes, (values.size() - at) / 32));
    std::array<float, 32 * kLanes> batch{};
    std::copy_n(&values[at], 32 * count, batch.begin());
    const Groups groups(kGrid, batch.data());
    // The spanning fit is the one llama.cpp takes, so no block can come out worse than there.
    const Fit plain = groups.spanning();
    const Fit searched = groups.search();
    Fit fit = groups.measure(as_half(plain.scale), as_half(plain.offset), FitError::plain);
    fit.keep_better(groups.measure(as_half(searched.scale), as_half(searched.offset), FitError::plain));
    Codes<32 * kLanes> codes;
    groups.encode(fit, kBits == 8 ? 0 : kZero, codes.data());

    for (int lane = 0; lane < count; ++lane) {
      const std::uint8_t* block = &codes[32 * lane];
      store_scale(std::exchange(out, out + 2), fit.scale[lane]);
      if (kOffset != Offset::none) store_scale(std::exchange(out, out + 2), fit.offset[lane]);
      if (kBits == 5) Fields<32, 1, 1>::pack(block, std::exchange(out, out + 4), 4);
      if (kBits == 8) {
        out = std::copy_n(block, 32, out);
      } else {
        Halves::pack(block, std::exchange(out, out + 16));
      }
    }
  }
}

// K types: each group's scale is `scale * steps[g]`, and its offset `-drop * drops[g]`.

struct Superblock {
  float scale = 0;
  float drop = 0;
  Codes<16> steps{};
  Codes<16> drops{};
  Codes<kSuperblock> codes{};
};

class SuperblockSearch {
 public:
  SuperblockSearch(const Grid& grid, float lowest_step, float highest_step)
      : grid_(grid), lowest_step_(lowest_step), highest_step_(highest_step) {}

  /// Codes count from 0, and steps are two's complement.
  Superblock run(const float* values) {
    groups_.clear();
    fits_.clear();
    float extreme_scale = 0;
    float extreme_drop = 0;
    for (int at = 0; at < kSuperblock; at += kLanes * grid_.length) {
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
  Superblock assign(float scale, float drop) const {
    Superblock block{scale, drop};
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
      groups_[i].encode(best, -static_cast<int>(grid_.lowest_code), &block.codes[i * kLanes * grid_.length]);
      const Lanes steps = nearest(divide_or_zero(best.scale, splat(scale)), lowest_step_, highest_step_);
      const Lanes drops = nearest(divide_or_zero(-best.offset, splat(drop)), 0, highest_step_);
      for (int lane = 0; lane < kLanes; ++lane) {
        block.steps[i * kLanes + lane] = static_cast<std::uint8_t>(static_cast<int>(steps[lane]));
        block.drops[i * kLanes + lane] = static_cast<std::uint8_t>(drops[lane]);
      }
    }
    return block;
  }

  Grid grid_;
  float lowest_step_;
  float highest_step_;
  std::vector<Groups> groups_;
  std::vector<Fit> fits_;
};

void pack_q2_k(const Superblock& block, std::uint8_t* out) {
  store(out, with_high_bits(block.steps, block.drops, 4));
  Fields<256, 2, 32>::pack(block.codes.data(), out + 16);
  store_scale(out + 80, block.scale);
  store_scale(out + 82, block.drop);
}

void pack_q3_k(const Superblock& block, std::uint8_t* out) {
  Fields<256, 1, 32>::pack(block.codes.data(), out, 2);
  Fields<256, 2, 32>::pack(block.codes.data(), out + 32);
  Codes<16> steps = block.steps;
  for (std::uint8_t& step : steps) step += 32;
  Fields<16, 4, 8>::pack(steps.data(), out + 96);
  Fields<16, 2, 4>::pack(steps.data(), out + 104, 4);
  store_scale(out + 108, block.scale);
}

void pack_six_bit_groups(const Superblock& block, std::uint8_t* out) {
  store_scale(out, block.scale);
  store_scale(out + 2, block.drop);
  for (int g = 0; g < 4; ++g) {
    out[4 + g] = block.steps[g] | block.steps[g + 4] >> 4 << 6;
    out[8 + g] = block.drops[g] | block.drops[g + 4] >> 4 << 6;
    out[12 + g] = (block.steps[g + 4] & 15) | block.drops[g + 4] << 4;
  }
}

void pack_q4_k(const Superblock& block, std::uint8_t* out) {
  pack_six_bit_groups(block, out);
  Fields<256, 4, 32>::pack(block.codes.data(), out + 16);
}

void pack_q5_k(const Superblock& block, std::uint8_t* out) {
  pack_six_bit_groups(block, out);
  Fields<256, 1, 32>::pack(block.codes.data(), out + 16, 4);
  Fields<256, 4, 32>::pack(block.codes.data(), out + 48);
}

void pack_q6_k(const Superblock& block, std::uint8_t* out) {
  Fields<256, 4, 64>::pack(block.codes.data(), out);
  Fields<256, 2, 32>::pack(block.codes.data(), out + 128, 4);
  store(out + 192, block.steps);
  store_scale(out + 208, block.scale);
}

void quantize_run(ElementType dtype, std::span<const float> values, std::uint8_t* out) {
  // No type reaches this far, and below it the sums of squares cannot overflow.
  const auto bad = std::ranges::find_if(values, [](float value) { return !(std::abs(value) < 1e12F); });
  if (bad != values.end()) throw UserError("cannot quantise the value {}", *bad);
  const auto superblocks = [&](SuperblockSearch search, auto pack) {
    for (std::size_t at = 0; at < values.size(); at += kSuperblock, out += info(dtype).block_bytes) {
      pack(search.run(&values[at]), out);
    }
  };
  switch (dtype) {
    case ElementType::q4_0: small_blocks<4, Offset::none>(values, out); break;
    case ElementType::q4_1: small_blocks<4, Offset::any>(values, out); break;
    case ElementType::q5_0: small_blocks<5, Offset::none>(values, out); break;
    case ElementType::q5_1: small_blocks<5, Offset::any>(values, out); break;
    case ElementType::q8_0: small_blocks<8, Offset::none>(values, out); break;
    case ElementType::q2_k: superblocks({{16, 0, 3, Offset::not_positive}, 0, 15}, pack_q2_k); break;
    case ElementType::q3_k: superblocks({{16, -4, 3, Offset::none}, -32, 31}, pack_q3_k); break;
    case ElementType::q4_k: superblocks({{32, 0, 15, Offset::not_positive}, 0, 63}, pack_q4_k); break;
    case ElementType::q5_k: superblocks({{32, 0, 31, Offset::not_positive}, 0, 63}, pack_q5_k); break;
    case ElementType::q6_k: superblocks({{16, -32, 31, Offset::none}, -128, 127}, pack_q6_k); break;
    default: throw UserError("cannot quantise to {}", name_of(dtype));
  }
}

}  // namespace
}  // namespace quant

std::span<const ElementType> quantization_targets() {
  using enum ElementType;
  static constexpr std::array kTargets{q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k};
  return kTargets;
}

void quantize_blocks(ElementType dtype, std::span<const float> values, std::byte* out) {
  const ElementTypeInfo& type = info(dtype);
  PLANISH_CHECK(values.size() % type.block_length == 0);
  constexpr std::size_t kWorthAThread = 32768;
  try {
    quant::share_out(values.size() / type.block_length, kWorthAThread / type.block_length,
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
