// A function for each type, which decodes one block. The order of the float operations is part of the format:
// another order would differ from ggml in the last bit.
#include <bit>
#include <cmath>

#include "base/quantization.h"
#include "io/quant/affine.h"
#include "io/quant/codebooks.h"
#include "io/quant/fields.h"
#include "io/quant/parallel.h"
#include "io/quant/quant.h"

namespace planish::io {
namespace quant {
namespace {

using In = const std::uint8_t* __restrict;
using Out = float* __restrict;

template <int kCount>
void scaled(const std::uint8_t* codes, int zero, float scale, Out out) {
  for (int i = 0; i < kCount; ++i) out[i] = scale * static_cast<float>(static_cast<std::int8_t>(codes[i] - zero));
}

template <int kCount>
void shifted(const std::uint8_t* codes, float scale, float offset, Out out) {
  for (int i = 0; i < kCount; ++i) out[i] = scale * static_cast<float>(codes[i]) + offset;
}

template <int kCount>
void lowered(const std::uint8_t* codes, float scale, float drop, Out out) {
  for (int i = 0; i < kCount; ++i) out[i] = scale * static_cast<float>(codes[i]) - drop;
}

// Both nibbles of each byte index `levels`; the low ones fill the first half.
template <int kCount>
void looked_up(In in, const std::array<float, 16>& levels, float scale, Out out) {
  for (int i = 0; i < kCount / 2; ++i) {
    out[i] = scale * levels[in[i] & 15];
    out[i + kCount / 2] = scale * levels[in[i] >> 4];
  }
}

constexpr auto kSigns = [] {
  std::array<std::array<float, 8>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned bit = 0; bit < 8; ++bit) table[byte][bit] = (byte >> bit & 1) != 0 ? -1 : 1;
  }
  return table;
}();

// Blocks of 16 and 32.

void q4_0(In in, Out out) { scaled<32>(Halves::unpack(in + 2).data(), 8, half_at(in), out); }
void q4_1(In in, Out out) { shifted<32>(Halves::unpack(in + 4).data(), half_at(in), half_at(in + 2), out); }
void q4_2(In in, Out out) { scaled<16>(Fields<16, 4, 1>::unpack(in + 2).data(), 8, half_at(in), out); }
void q4_3(In in, Out out) { shifted<16>(Fields<16, 4, 1>::unpack(in + 4).data(), half_at(in), half_at(in + 2), out); }
void q8_0(In in, Out out) { scaled<32>(in + 2, 0, half_at(in), out); }
void q8_1(In in, Out out) { scaled<32>(in + 4, 0, half_at(in), out); }
void q8_0_old(In in, Out out) { scaled<32>(in + 4, 0, load<float>(in), out); }

template <class Nibbles>
void q4_0_old(In in, Out out) {
  scaled<32>(Nibbles::unpack(in + 4).data(), 8, load<float>(in), out);
}
template <class Nibbles>
void q4_1_old(In in, Out out) {
  shifted<32>(Nibbles::unpack(in + 8).data(), load<float>(in), load<float>(in + 4), out);
}
template <class Nibbles>
void q5_0(In in, Out out) {
  scaled<32>(five_bit_codes<Nibbles>(in + 2).data(), 16, half_at(in), out);
}
template <class Nibbles>
void q5_1(In in, Out out) {
  shifted<32>(five_bit_codes<Nibbles>(in + 4).data(), half_at(in), half_at(in + 2), out);
}

// K types: 256 elements in groups of 16 or 32, whose scales are small integers times the block's own.

void q2_k(In in, Out out) {
  const auto codes = Fields<256, 2, 32>::unpack(in + 16);
  const float scale = half_at(in + 80);
  const float drop = half_at(in + 82);
  for (int g = 0; g < 16; ++g) lowered<16>(&codes[16 * g], scale * (in[g] & 15), drop * (in[g] >> 4), out + 16 * g);
}

void q3_k(In in, Out out) {
  const auto codes = with_high_bits(Fields<256, 2, 32>::unpack(in + 32), Fields<256, 1, 32>::unpack(in), 2);
  const auto steps = with_high_bits(Fields<16, 4, 8>::unpack(in + 96), Fields<16, 2, 4>::unpack(in + 104), 4);
  const float scale = half_at(in + 108);
  for (int g = 0; g < 16; ++g) scaled<16>(&codes[16 * g], 4, scale * (steps[g] - 32), out + 16 * g);
}

// Eight scales and eight minimums of six bits. The last four of each borrow the top bits of the first four's bytes.
void six_bit_groups(In in, const Codes<256>& codes, Out out) {
  const float scale = half_at(in);
  const float drop = half_at(in + 2);
  for (int g = 0; g < 4; ++g) {
    const int steps = in[4 + g];
    const int drops = in[8 + g];
    const int shared = in[12 + g];
    lowered<32>(&codes[32 * g], scale * (steps & 63), drop * (drops & 63), out + 32 * g);
    lowered<32>(&codes[128 + 32 * g], scale * ((shared & 15) | steps >> 6 << 4), drop * (shared >> 4 | drops >> 6 << 4),
                out + 128 + 32 * g);
  }
}

void q4_k(In in, Out out) { six_bit_groups(in, Fields<256, 4, 32>::unpack(in + 16), out); }

void q5_k(In in, Out out) {
  six_bit_groups(in, with_high_bits(Fields<256, 4, 32>::unpack(in + 48), Fields<256, 1, 32>::unpack(in + 16), 4), out);
}

void q6_k(In in, Out out) {
  const auto codes = with_high_bits(Fields<256, 4, 64>::unpack(in), Fields<256, 2, 32>::unpack(in + 128), 4);
  const float scale = half_at(in + 208);
  for (int g = 0; g < 16; ++g) scaled<16>(&codes[16 * g], 32, scale * load<std::int8_t>(in + 192 + g), out + 16 * g);
}

void q8_k(In in, Out out) { scaled<256>(in + 4, 0, load<float>(in), out); }

// Binary and ternary.

void q1_0(In in, Out out) {
  const float scale = -half_at(in);
  for (int byte = 0; byte < 16; ++byte) {
    for (int i = 0; i < 8; ++i) out[8 * byte + i] = scale * kSigns[in[2 + byte]][i];
  }
}

// A byte is a fraction in base 3: multiplying by 3 brings out the next digit.
template <int kRun, int kDigits>
void ternary_digits(In in, std::uint8_t* codes) {
  auto rest = load<Codes<kRun>>(in);
  for (int digit = 0; digit < kDigits; ++digit) {
    for (int i = 0; i < kRun; ++i) {
      codes[digit * kRun + i] = rest[i] * 3 >> 8;
      rest[i] *= 3;
    }
  }
}

void tq1_0(In in, Out out) {
  Codes<256> codes;
  ternary_digits<32, 5>(in, codes.data());
  ternary_digits<16, 5>(in + 32, &codes[160]);
  ternary_digits<4, 4>(in + 48, &codes[240]);
  scaled<256>(codes.data(), 1, half_at(in + 52), out);
}

void tq2_0(In in, Out out) { scaled<256>(Fields<256, 2, 32>::unpack(in).data(), 1, half_at(in + 64), out); }

// Four bits that index uneven levels.

// Twice the values of a 4-bit float, so the scales are halved.
constexpr std::array<float, 16> kFp4Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

void iq4_nl(In in, Out out) { looked_up<32>(in + 2, kIq4Levels, half_at(in), out); }

void iq4_xs(In in, Out out) {
  const auto steps = with_high_bits(Fields<8, 4, 1>::unpack(in + 4), Fields<8, 2, 1>::unpack(in + 2), 4);
  const float scale = half_at(in);
  for (int g = 0; g < 8; ++g) looked_up<32>(in + 8 + 16 * g, kIq4Levels, scale * (steps[g] - 32), out + 32 * g);
}

void mxfp4(In in, Out out) {
  const std::uint32_t exponent = in[0];
  looked_up<32>(in + 1, kFp4Levels, std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23),
                out);
}

void nvfp4(In in, Out out) {
  for (int g = 0; g < 4; ++g) {
    // An unsigned e4m3 float, which is an f16 with fewer bits and another bias. Its NaN counts as zero.
    const float scale = in[g] == 0x7f ? 0 : f16_to_f32((in[g] & 0x7f) << 7) * 0x1p7F;
    looked_up<16>(in + 4 + 8 * g, kFp4Levels, scale, out + 16 * g);
  }
}

// Codebook types: eight elements at a time are one or two points of a grid, with signs or a small shift.

void signed_points(const float* first, const float* second, unsigned signs, float scale, Out out) {
  for (int i = 0; i < 4; ++i) out[i] = scale * first[i] * kSigns[signs][i];
  for (int i = 0; i < 4; ++i) out[4 + i] = scale * second[i] * kSigns[signs][4 + i];
}

void signed_point(const float* point, unsigned signs, float scale, Out out) {
  signed_points(point, point + 4, signs, scale, out);
}

// Seven signs are stored, and the eighth makes the count of negative values even.
unsigned with_parity(unsigned bits) { return (bits & 127) | __builtin_parity(bits & 127) << 7; }

float iq2_scale(float scale, unsigned step) { return scale * (0.5F + static_cast<float>(step)) * 0.25F; }

void iq2_xxs(In in, Out out) {
  const float* grid = codebooks().iq2_xxs.data();
  const float scale = half_at(in);
  for (int g = 0; g < 8; ++g) {
    const auto word = load<std::uint32_t>(in + 6 + 8 * g);
    for (int i = 0; i < 4; ++i) {
      signed_point(grid + 8 * in[2 + 8 * g + i], with_parity(word >> 7 * i), iq2_scale(scale, word >> 28),
                   out + 32 * g + 8 * i);
    }
  }
}

void iq2_xs(In in, Out out) {
  const float* grid = codebooks().iq2_xs.data();
  const auto steps = Fields<16, 4, 1>::unpack(in + 66);
  const float scale = half_at(in);
  for (int i = 0; i < 32; ++i) {
    const auto word = load<std::uint16_t>(in + 2 + 2 * i);
    signed_point(grid + 8 * (word & 511), with_parity(word >> 9), iq2_scale(scale, steps[i / 2]), out + 8 * i);
  }
}

void iq2_s(In in, Out out) {
  const float* grid = codebooks().iq2_s.data();
  const auto high = Fields<32, 2, 1>::unpack(in + 66);
  const auto steps = Fields<16, 4, 1>::unpack(in + 74);
  const float scale = half_at(in);
  for (int i = 0; i < 32; ++i) {
    signed_point(grid + 8 * (in[2 + i] | high[i] << 8), in[34 + i], iq2_scale(scale, steps[i / 2]), out + 8 * i);
  }
}

void iq3_xxs(In in, Out out) {
  const float* grid = codebooks().iq3_xxs.data();
  const float scale = half_at(in);
  for (int g = 0; g < 8; ++g) {
    const auto word = load<std::uint32_t>(in + 66 + 4 * g);
    const float step = scale * (0.5F + static_cast<float>(word >> 28)) * 0.5F;
    for (int i = 0; i < 4; ++i) {
      const std::uint8_t* pair = in + 2 + 8 * g + 2 * i;
      signed_points(grid + 4 * pair[0], grid + 4 * pair[1], with_parity(word >> 7 * i), step, out + 32 * g + 8 * i);
    }
  }
}

void iq3_s(In in, Out out) {
  const float* grid = codebooks().iq3_s.data();
  const auto steps = Fields<8, 4, 1>::unpack(in + 106);
  const float scale = half_at(in);
  const auto point = [&](int i) { return grid + 4 * (in[2 + i] | (in[66 + i / 8] >> i % 8 & 1) << 8); };
  for (int i = 0; i < 32; ++i) {
    signed_points(point(2 * i), point(2 * i + 1), in[74 + i], scale * (1 + 2 * steps[i / 4]), out + 8 * i);
  }
}

void nudged_point(const float* point, bool down, float scale, Out out) {
  constexpr std::array kNudges{0.125F, -0.125F};
  for (int i = 0; i < 8; ++i) out[i] = scale * (point[i] + kNudges[down ? 1 : 0]);
}

void iq1_s(In in, Out out) {
  const float* grid = codebooks().iq1.data();
  const float scale = half_at(in);
  for (int g = 0; g < 8; ++g) {
    const auto word = load<std::uint16_t>(in + 34 + 2 * g);
    for (int i = 0; i < 4; ++i) {
      nudged_point(grid + 8 * (in[2 + 4 * g + i] | (word >> 3 * i & 7) << 8), word >> 15 != 0,
                   scale * (2 * (word >> 12 & 7) + 1), out + 32 * g + 8 * i);
    }
  }
}

void iq1_m(In in, Out out) {
  const float* grid = codebooks().iq1.data();
  const auto high = Fields<32, 4, 1>::unpack(in + 32);
  // The block's scale is scattered over the top nibbles of the four words that hold the groups' scales.
  const auto words = load<std::array<std::uint16_t, 4>>(in + 48);
  const float scale = f16_to_f32(words[0] >> 12 | words[1] >> 12 << 4 | words[2] >> 12 << 8 | words[3] >> 12 << 12);
  for (int i = 0; i < 32; ++i) {
    const int step = words[i / 8] >> 3 * (i / 2 % 4) & 7;
    nudged_point(grid + 8 * (in[i] | (high[i] & 7) << 8), high[i] >> 3 != 0, scale * (2 * step + 1), out + 8 * i);
  }
}

template <auto kDecode>
[[gnu::flatten]] void each_block(const ElementTypeInfo& type, Bytes blocks, float* out) {
  const auto* in = reinterpret_cast<const std::uint8_t*>(blocks.data());
  for (const auto* end = in + blocks.size(); in != end; in += type.block_bytes, out += type.block_length)
    kDecode(in, out);
}

auto decoder_for(ElementType dtype) {
  switch (dtype) {
    case ElementType::q1_0: return each_block<q1_0>;
    case ElementType::q4_0: return each_block<q4_0>;
    case ElementType::q4_1: return each_block<q4_1>;
    case ElementType::q5_0: return each_block<q5_0<Halves>>;
    case ElementType::q5_1: return each_block<q5_1<Halves>>;
    case ElementType::q8_0: return each_block<q8_0>;
    case ElementType::q8_1: return each_block<q8_1>;
    case ElementType::q2_k: return each_block<q2_k>;
    case ElementType::q3_k: return each_block<q3_k>;
    case ElementType::q4_k: return each_block<q4_k>;
    case ElementType::q5_k: return each_block<q5_k>;
    case ElementType::q6_k: return each_block<q6_k>;
    case ElementType::q8_k: return each_block<q8_k>;
    case ElementType::iq1_s: return each_block<iq1_s>;
    case ElementType::iq1_m: return each_block<iq1_m>;
    case ElementType::iq2_xxs: return each_block<iq2_xxs>;
    case ElementType::iq2_xs: return each_block<iq2_xs>;
    case ElementType::iq2_s: return each_block<iq2_s>;
    case ElementType::iq3_xxs: return each_block<iq3_xxs>;
    case ElementType::iq3_s: return each_block<iq3_s>;
    case ElementType::iq4_nl: return each_block<iq4_nl>;
    case ElementType::iq4_xs: return each_block<iq4_xs>;
    case ElementType::tq1_0: return each_block<tq1_0>;
    case ElementType::tq2_0: return each_block<tq2_0>;
    case ElementType::mxfp4: return each_block<mxfp4>;
    case ElementType::nvfp4: return each_block<nvfp4>;
    case ElementType::q4_0_v0: return each_block<q4_0_old<Pairs>>;
    case ElementType::q4_0_v1: return each_block<q4_0_old<Halves>>;
    case ElementType::q4_1_v0: return each_block<q4_1_old<Pairs>>;
    case ElementType::q4_1_v1: return each_block<q4_1_old<Halves>>;
    case ElementType::q4_2: return each_block<q4_2>;
    case ElementType::q4_3: return each_block<q4_3>;
    case ElementType::q5_0_v0: return each_block<q5_0<Pairs>>;
    case ElementType::q5_1_v0: return each_block<q5_1<Pairs>>;
    case ElementType::q8_0_v0: return each_block<q8_0_old>;
    default: throw InternalError("{} is not quantised", name_of(dtype));
  }
}

}  // namespace
}  // namespace quant

void dequantize_blocks(ElementType dtype, Bytes blocks, float* out) {
  const ElementTypeInfo& type = info(dtype);
  PLANISH_CHECK(blocks.size() % type.block_bytes == 0);
  constexpr std::size_t kWorthAThread = std::size_t{1} << 21;
  quant::share_out(blocks.size() / type.block_bytes, kWorthAThread / type.block_length,
                   [&](std::size_t first, std::size_t count) {
                     const Bytes share = blocks.subspan(first * type.block_bytes, count * type.block_bytes);
                     float* values = out + first * type.block_length;
                     if (is_affine(dtype)) {
                       dequantize_affine(dtype, share, values);
                     } else {
                       quant::decoder_for(dtype)(type, share, values);
                     }
                   });
}

HostTensor dequantize(const HostTensor& tensor) {
  HostTensor result(ElementType::f32, tensor.shape());
  dequantize_blocks(tensor.dtype(), tensor.buffer().bytes(), result.mutable_values<float>().data());
  return result;
}

}  // namespace planish::io
