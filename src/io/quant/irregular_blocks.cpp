// Takes apart the blocks that are more than arrays of bits beside an f16 scale. dequantize.cpp decodes the same blocks
// directly, which is faster.
#include <algorithm>

#include "io/quant/block_parts.h"
#include "io/quant/fields.h"

namespace planish::io {
namespace quant {
namespace {

using StoredBlock = const std::uint8_t*;

void take_half_scale(StoredBlock in, BlockParts& parts) { std::copy_n(in, 2, parts.scales.begin()); }

/// Takes `kCount` subscales of four bits.
template <int kCount>
void take_nibbles(StoredBlock in, BlockParts& parts) {
  store(parts.subscales.data(), Fields<kCount, 4, 1>::unpack(in));
}

void split_q1_0(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  for (int byte = 0; byte < 16; ++byte) store(&parts.codes[8 * byte], kSpreadBits[in[2 + byte]]);
}

void split_tq1_0(StoredBlock in, BlockParts& parts) {
  take_half_scale(in + 52, parts);
  parts.codes = tq1_0_codes(in);
}

void split_mxfp4(StoredBlock in, BlockParts& parts) {
  parts.scales[0] = in[0];
  store(parts.codes.data(), Halves::unpack(in + 1));
}

void split_nvfp4(StoredBlock in, BlockParts& parts) {
  for (int g = 0; g < 4; ++g) parts.subscales[g] = nvfp4_scale(in[g]);
  store(parts.codes.data(), Fields<64, 4, 8>::unpack(in + 4));
}

/// Kernels do not know the code for NaN, so a block that has one gets a scale of all ones, which is NaN in either type.
template <int kScaleBytes, int kCount>
void split_fp8(StoredBlock in, BlockParts& parts) {
  std::copy_n(in, kScaleBytes, parts.scales.begin());
  std::copy_n(in + kScaleBytes, kCount, parts.codes.begin());
  std::uint8_t largest = 0;
  for (int i = 0; i < kCount; ++i) largest = std::max<std::uint8_t>(largest, parts.codes[i] & 0x7f);
  if (largest == 0x7f) parts.scales.fill(0xff);
}

/// A word with seven signs for each eight elements of a sub-block, and its subscale.
void take_signs_and_subscale(StoredBlock in, int subblock, BlockParts& parts) {
  const auto word = load<std::uint32_t>(in);
  for (int i = 0; i < 4; ++i) parts.flags[4 * subblock + i] = word >> 7 * i & 127;
  parts.subscales[subblock] = word >> 28;
}

void split_iq2_xxs(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  for (int g = 0; g < 8; ++g) {
    std::copy_n(in + 2 + 8 * g, 4, &parts.points[4 * g]);
    take_signs_and_subscale(in + 6 + 8 * g, g, parts);
  }
}

void split_iq2_xs(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  take_nibbles<16>(in + 66, parts);
  for (int i = 0; i < 32; ++i) {
    const auto word = load<std::uint16_t>(in + 2 + 2 * i);
    parts.points[i] = word & 511;
    parts.flags[i] = word >> 9;
  }
}

void split_iq2_s(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  take_nibbles<16>(in + 74, parts);
  const auto high = Fields<32, 2, 1>::unpack(in + 66);
  for (int i = 0; i < 32; ++i) parts.points[i] = in[2 + i] | high[i] << 8;
  std::copy_n(in + 34, 32, parts.flags.begin());
}

void split_iq3_xxs(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  std::copy_n(in + 2, 64, parts.points.begin());
  for (int g = 0; g < 8; ++g) take_signs_and_subscale(in + 66 + 4 * g, g, parts);
}

void split_iq3_s(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  take_nibbles<8>(in + 106, parts);
  for (int i = 0; i < 64; ++i) parts.points[i] = in[2 + i] | (in[66 + i / 8] >> i % 8 & 1) << 8;
  std::copy_n(in + 74, 32, parts.flags.begin());
}

void split_iq1_s(StoredBlock in, BlockParts& parts) {
  take_half_scale(in, parts);
  for (int i = 0; i < 32; ++i) {
    const auto word = load<std::uint16_t>(in + 34 + i / 4 * 2);
    parts.points[i] = in[2 + i] | (word >> i % 4 * 3 & 7) << 8;
    parts.flags[i] = word >> 15 != 0 ? 0xff : 0;
    parts.subscales[i / 4] = word >> 12 & 7;
  }
}

void split_iq1_m(StoredBlock in, BlockParts& parts) {
  const auto words = load<std::array<std::uint16_t, 4>>(in + 48);
  store(parts.scales.data(), iq1_m_scale(words));
  const auto high = Fields<32, 4, 1>::unpack(in + 32);
  for (int i = 0; i < 32; ++i) {
    parts.points[i] = in[i] | (high[i] & 7) << 8;
    parts.flags[i] = high[i] >> 3 != 0 ? 0xff : 0;
  }
  for (int g = 0; g < 16; ++g) parts.subscales[g] = words[g / 4] >> g % 4 * 3 & 7;
}

}  // namespace
}  // namespace quant

SplitBlock irregular_splitter(ElementType dtype) {
  switch (dtype) {
    case ElementType::q1_0: return quant::split_q1_0;
    case ElementType::tq1_0: return quant::split_tq1_0;
    case ElementType::mxfp4: return quant::split_mxfp4;
    case ElementType::nvfp4: return quant::split_nvfp4;
    case ElementType::fp8_g32: return quant::split_fp8<4, 32>;
    case ElementType::fp8_g128: return quant::split_fp8<4, 128>;
    case ElementType::mxfp8: return quant::split_fp8<1, 32>;
    case ElementType::iq1_s: return quant::split_iq1_s;
    case ElementType::iq1_m: return quant::split_iq1_m;
    case ElementType::iq2_xxs: return quant::split_iq2_xxs;
    case ElementType::iq2_xs: return quant::split_iq2_xs;
    case ElementType::iq2_s: return quant::split_iq2_s;
    case ElementType::iq3_xxs: return quant::split_iq3_xxs;
    case ElementType::iq3_s: return quant::split_iq3_s;
    default: return nullptr;
  }
}

}  // namespace planish::io
