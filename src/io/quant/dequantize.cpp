// The types that `gguf_codec` lacks, each with a function that decodes one block. The order of the float
// operations is part of the format: another order would differ from ggml in the last bit.
#include <bit>
#include <cmath>

#include "base/minifloat.h"
#include "base/parallel.h"
#include "base/quantization.h"
#include "io/quant/affine.h"
#include "io/quant/block_parts.h"
#include "io/quant/codebooks.h"
#include "io/quant/fields.h"
#include "io/quant/quant.h"

namespace planish::io {
namespace quant {
namespace {

using In = const std::uint8_t* __restrict;
using Out = float* __restrict;

constexpr auto kSigns = [] {
  std::array<std::array<float, 8>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned bit = 0; bit < 8; ++bit) table[byte][bit] = (byte >> bit & 1) != 0 ? -1 : 1;
  }
  return table;
}();

// Types that ggml uses only for activations, and those from before GGUF.

void q4_2(In in, Out out) { scaled<16>(Fields<16, 4, 1>::unpack(in + 2).data(), 8, half_at(in), out); }
void q4_3(In in, Out out) { shifted<16>(Fields<16, 4, 1>::unpack(in + 4).data(), half_at(in), half_at(in + 2), out); }
void q8_1(In in, Out out) { scaled<32>(in + 4, 0, half_at(in), out); }
void q8_k(In in, Out out) { scaled<256>(in + 4, 0, load<float>(in), out); }
void q8_0_old(In in, Out out) { scaled<32>(in + 4, 0, load<float>(in), out); }

template <class Nibbles>
void q4_0_old(In in, Out out) {
  scaled<32>(Nibbles::unpack(in + 4).data(), 8, load<float>(in), out);
}
template <class Nibbles>
void q4_1_old(In in, Out out) {
  shifted<32>(Nibbles::unpack(in + 8).data(), load<float>(in), load<float>(in + 4), out);
}

Codes<32> five_bit_pairs(In in) { return with_high_bits(Pairs::unpack(in + 4), Fields<32, 1, 1>::unpack(in), 4); }
void q5_0_old(In in, Out out) { scaled<32>(five_bit_pairs(in + 2).data(), 16, half_at(in), out); }
void q5_1_old(In in, Out out) { shifted<32>(five_bit_pairs(in + 4).data(), half_at(in), half_at(in + 2), out); }

// Binary and ternary.

void q1_0(In in, Out out) {
  const float scale = -half_at(in);
  for (int byte = 0; byte < 16; ++byte) {
    for (int i = 0; i < 8; ++i) out[8 * byte + i] = scale * kSigns[in[2 + byte]][i];
  }
}

void tq1_0(In in, Out out) { scaled<256>(tq1_0_codes(in).data(), 1, half_at(in + 52), out); }

// Floats of four bits. Their levels are doubled, so the scales are halved.

void mxfp4(In in, Out out) {
  const std::uint32_t exponent = in[0];
  looked_up<32>(in + 1, kFp4Levels, std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23),
                out);
}

void nvfp4(In in, Out out) {
  for (int g = 0; g < 4; ++g) {
    // An e4m3 float is an f16 with fewer bits and another bias.
    const float scale = f16_to_f32(nvfp4_scale(in[g]) << 7) * 0x1p7F;
    looked_up<16>(in + 4 + 8 * g, kFp4Levels, scale, out + 16 * g);
  }
}

// Floats of eight bits.

const std::array<float, 256>& e4m3_values() {
  static const auto kValues = [] {
    const Minifloat type(ElementType::f8e4m3);
    std::array<float, 256> values{};
    for (unsigned code = 0; code < values.size(); ++code) values[code] = type.decode(code);
    return values;
  }();
  return kValues;
}

template <int kCount>
void scaled_e4m3(In codes, float scale, Out out) {
  const std::array<float, 256>& values = e4m3_values();
  for (int i = 0; i < kCount; ++i) out[i] = scale * values[codes[i]];
}

template <int kCount>
void fp8(In in, Out out) {
  scaled_e4m3<kCount>(in + 4, load<float>(in), out);
}

void mxfp8(In in, Out out) { scaled_e4m3<32>(in + 1, in[0] == 0xff ? NAN : std::ldexp(1.0F, in[0] - 127), out); }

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
  const auto words = load<std::array<std::uint16_t, 4>>(in + 48);
  const float scale = f16_to_f32(iq1_m_scale(words));
  for (int i = 0; i < 32; ++i) {
    const int step = words[i / 8] >> 3 * (i / 2 % 4) & 7;
    nudged_point(grid + 8 * (in[i] | (high[i] & 7) << 8), high[i] >> 3 != 0, scale * (2 * step + 1), out + 8 * i);
  }
}

template <auto kDecode>
[[gnu::flatten]] void each_block(ElementType dtype, Bytes blocks, float* out) {
  const ElementTypeInfo& type = info(dtype);
  const auto* in = reinterpret_cast<const std::uint8_t*>(blocks.data());
  for (const auto* end = in + blocks.size(); in != end; in += type.block_bytes, out += type.block_length)
    kDecode(in, out);
}

auto decoder_for(ElementType dtype) {
  if (is_affine(dtype)) return dequantize_affine;
  if (quantization_of(dtype) && !irregular_splitter(dtype)) return gguf_codec(dtype).dequantize;
  switch (dtype) {
    case ElementType::q1_0: return each_block<q1_0>;
    case ElementType::q8_1: return each_block<q8_1>;
    case ElementType::q8_k: return each_block<q8_k>;
    case ElementType::iq1_s: return each_block<iq1_s>;
    case ElementType::iq1_m: return each_block<iq1_m>;
    case ElementType::iq2_xxs: return each_block<iq2_xxs>;
    case ElementType::iq2_xs: return each_block<iq2_xs>;
    case ElementType::iq2_s: return each_block<iq2_s>;
    case ElementType::iq3_xxs: return each_block<iq3_xxs>;
    case ElementType::iq3_s: return each_block<iq3_s>;
    case ElementType::tq1_0: return each_block<tq1_0>;
    case ElementType::mxfp4: return each_block<mxfp4>;
    case ElementType::nvfp4: return each_block<nvfp4>;
    case ElementType::fp8_g32: return each_block<fp8<32>>;
    case ElementType::fp8_g128: return each_block<fp8<128>>;
    case ElementType::mxfp8: return each_block<mxfp8>;
    case ElementType::q4_0_v0: return each_block<q4_0_old<Pairs>>;
    case ElementType::q4_0_v1: return each_block<q4_0_old<Halves>>;
    case ElementType::q4_1_v0: return each_block<q4_1_old<Pairs>>;
    case ElementType::q4_1_v1: return each_block<q4_1_old<Halves>>;
    case ElementType::q4_2: return each_block<q4_2>;
    case ElementType::q4_3: return each_block<q4_3>;
    case ElementType::q5_0_v0: return each_block<q5_0_old>;
    case ElementType::q5_1_v0: return each_block<q5_1_old>;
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
  const auto decode = quant::decoder_for(dtype);
  share_out(blocks.size() / type.block_bytes, kWorthAThread / type.block_length,
            [&](std::size_t first, std::size_t count) {
              decode(dtype, blocks.subspan(first * type.block_bytes, count * type.block_bytes),
                     out + first * type.block_length);
            });
}

HostTensor dequantize(const HostTensor& tensor) {
  HostTensor result(ElementType::f32, tensor.shape());
  dequantize_blocks(tensor.dtype(), tensor.buffer().bytes(), result.mutable_values<float>().data());
  return result;
}

}  // namespace planish::io
