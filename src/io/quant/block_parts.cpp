#include "io/quant/block_parts.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "io/quant/fields.h"

namespace planish::io {
namespace quant {
namespace {

/// An array in a block, as `Fields` packs it. An array of no bits is absent, and one of 8 bits holds signed numbers.
struct BitArray {
  int start = 0;
  int bits = 0;
  int run = 0;
};

/// Where a GGUF block keeps its parts, in bytes from its start. The `high_` arrays hold the upper bits of numbers that
/// are stored in two pieces.
struct BlockFormat {
  int length;
  int groups;
  int scale;
  int offset;  ///< Or kNoOffset.
  BitArray codes;
  BitArray high_codes = {};
  BitArray subscales = {};  ///< The scale's subscales, followed by the offset's if there is one.
  BitArray high_subscales = {};
};

constexpr int kNoOffset = -1;
/// Flipping this bit raises a signed byte by 128.
constexpr std::uint8_t kByteSign = 0x80;

/// A type with subscales stores the negative of its offset.
constexpr std::uint16_t offset_sign(const BlockFormat& format) { return format.groups > 1 ? 0x8000 : 0; }
constexpr int subscale_count(const BlockFormat& format) { return format.groups * (format.offset == kNoOffset ? 1 : 2); }

template <int kCount, BitArray kLow, BitArray kHigh>
Codes<kCount> read_array(const std::uint8_t* block) {
  using Low = Fields<kCount, kLow.bits, kLow.run>;
  if constexpr (kHigh.bits > 0) {
    using High = Fields<kCount, kHigh.bits, kHigh.run>;
    return with_high_bits(Low::unpack(block + kLow.start), High::unpack(block + kHigh.start), kLow.bits);
  }
  Codes<kCount> values = Low::unpack(block + kLow.start);
  if constexpr (kLow.bits == 8) {
    for (std::uint8_t& value : values) value ^= kByteSign;
  }
  return values;
}

template <int kCount, BitArray kLow, BitArray kHigh>
void write_array(const std::uint8_t* values, std::uint8_t* block) {
  Fields<kCount, kLow.bits, kLow.run>::pack(values, block + kLow.start);
  if constexpr (kHigh.bits > 0) Fields<kCount, kHigh.bits, kHigh.run>::pack(values, block + kHigh.start, kLow.bits);
  if constexpr (kLow.bits == 8) {
    for (int i = 0; i < kCount; ++i) block[kLow.start + i] ^= kByteSign;
  }
}

template <BlockFormat kFormat>
void split_block(const std::uint8_t* block, BlockParts& parts) {
  store(parts.scales.data(), load<std::uint16_t>(block + kFormat.scale));
  if constexpr (kFormat.offset != kNoOffset)
    store<std::uint16_t>(parts.zero_points.data(), load<std::uint16_t>(block + kFormat.offset) ^ offset_sign(kFormat));
  store(parts.codes.data(), read_array<kFormat.length, kFormat.codes, kFormat.high_codes>(block));
  if constexpr (kFormat.groups > 1) {
    const auto both = read_array<subscale_count(kFormat), kFormat.subscales, kFormat.high_subscales>(block);
    std::copy_n(both.begin(), kFormat.groups, parts.subscales.begin());
    std::copy(both.begin() + kFormat.groups, both.end(), parts.offset_subscales.begin());
  }
}

template <BlockFormat kFormat>
void assemble_block(const BlockParts& parts, std::uint8_t* block) {
  store(block + kFormat.scale, load<std::uint16_t>(parts.scales.data()));
  if constexpr (kFormat.offset != kNoOffset)
    store<std::uint16_t>(block + kFormat.offset, load<std::uint16_t>(parts.zero_points.data()) ^ offset_sign(kFormat));
  write_array<kFormat.length, kFormat.codes, kFormat.high_codes>(parts.codes.data(), block);
  if constexpr (kFormat.groups > 1) {
    Codes<2 * kFormat.groups> both;
    std::copy_n(parts.subscales.begin(), kFormat.groups, both.begin());
    std::copy_n(parts.offset_subscales.begin(), kFormat.groups, both.begin() + kFormat.groups);
    write_array<subscale_count(kFormat), kFormat.subscales, kFormat.high_subscales>(both.data(), block);
  }
}

/// Multiplies the scale by the subscale first, as ggml does. Another order would differ in the last bit.
template <BlockFormat kFormat>
[[gnu::flatten]] void dequantize_by_parts(ElementType dtype, Bytes blocks, float* __restrict out) {
  constexpr int kGroup = kFormat.length / kFormat.groups;
  constexpr bool kHasOffset = kFormat.offset != kNoOffset;
  constexpr bool kHasSubscales = kFormat.groups > 1;
  const Quantization type = *quantization_of(dtype);
  const std::size_t block_bytes = info(dtype).block_bytes;
  // A codebook is indexed by the stored nibbles, which is faster than by the codes that were split off.
  constexpr bool kHasNibbles =
      kFormat.codes.bits == 4 && kFormat.codes.run == kGroup / 2 && kFormat.high_codes.bits == 0;
  PLANISH_CHECK(kHasNibbles || type.codebook.empty());
  std::array<float, 16> levels{};
  std::ranges::transform(type.codebook, levels.begin(), [&](int level) { return level - type.zero; });
  for (std::size_t start = 0; start < blocks.size(); start += block_bytes) {
    const auto* block = reinterpret_cast<const std::uint8_t*>(&blocks[start]);
    BlockParts parts;
    split_block<kFormat>(block, parts);
    const float scale = half_at(parts.scales.data());
    const float offset = kHasOffset ? half_at(parts.zero_points.data()) : 0;
    std::array<float, kFormat.groups> scales;
    std::array<float, kFormat.groups> offsets;
    for (int g = 0; g < kFormat.groups; ++g) {
      scales[g] = kHasSubscales ? scale * (parts.subscales[g] - type.subscale_zero) : scale;
      offsets[g] = kHasSubscales && kHasOffset ? offset * parts.offset_subscales[g] : offset;
    }
    for (int g = 0; g < kFormat.groups; ++g, out += kGroup) {
      const std::uint8_t* codes = &parts.codes[g * kGroup];
      if (kHasOffset) {
        shifted<kGroup>(codes, scales[g], offsets[g], out);
      } else if (!kHasNibbles || type.codebook.empty()) {
        scaled<kGroup>(codes, type.zero, scales[g], out);
      } else {
        looked_up<kGroup>(block + kFormat.codes.start + g * kGroup / 2, levels, scales[g], out);
      }
    }
  }
}

template <BlockFormat kFormat>
constexpr GgufCodec kCodec{split_block<kFormat>, assemble_block<kFormat>, dequantize_by_parts<kFormat>};

template <int kBits>
void unpack_subblocks(const std::uint8_t* in, int length, std::uint8_t* codes) {
  for (int first = 0; first < length; first += kSubblockLength)
    store(codes + first, Fields<kSubblockLength, kBits, 1>::unpack(in + first * kBits / 8));
}

/// For codes of any width, which may straddle bytes. Eight codes take `bits` bytes.
void unpack_bit_stream(const std::uint8_t* in, int length, int bits, std::uint8_t* codes) {
  for (int first = 0; first < length; first += 8) {
    std::uint64_t eight = 0;
    for (int byte = 0; byte < bits; ++byte) eight |= std::uint64_t{*in++} << 8 * byte;
    for (int i = 0; i < 8; ++i) codes[first + i] = eight >> i * bits & ((1U << bits) - 1);
  }
}

}  // namespace
}  // namespace quant

GgufCodec gguf_codec(ElementType dtype) {
  using enum ElementType;
  using quant::BlockFormat, quant::kCodec, quant::kNoOffset;
  // clang-format off
  switch (dtype) {
    //                                  length groups scale offset  codes        high codes    subscales    high subscales
    case iq4_nl:
    case q4_0:   return kCodec<BlockFormat{32,  1,  0,   kNoOffset, {2,  4, 16}}>;
    case q4_1:   return kCodec<BlockFormat{32,  1,  0,   2,         {4,  4, 16}}>;
    case q5_0:   return kCodec<BlockFormat{32,  1,  0,   kNoOffset, {6,  4, 16}, {2,   1, 1}}>;
    case q5_1:   return kCodec<BlockFormat{32,  1,  0,   2,         {8,  4, 16}, {4,   1, 1}}>;
    case q8_0:   return kCodec<BlockFormat{32,  1,  0,   kNoOffset, {2,  8, 32}}>;
    case q2_0:   return kCodec<BlockFormat{64,  1,  0,   kNoOffset, {2,  2, 1}}>;
    case tq2_0:  return kCodec<BlockFormat{256, 1,  64,  kNoOffset, {0,  2, 32}}>;
    case q2_k:   return kCodec<BlockFormat{256, 16, 80,  82,        {16, 2, 32}, {},           {0,   4, 16}}>;
    case q3_k:   return kCodec<BlockFormat{256, 16, 108, kNoOffset, {32, 2, 32}, {0,   1, 32}, {96,  4, 8}, {104, 2, 4}}>;
    case q4_k:   return kCodec<BlockFormat{256, 8,  0,   2,         {16, 4, 32}, {},           {4,   6, 4}}>;
    case q5_k:   return kCodec<BlockFormat{256, 8,  0,   2,         {48, 4, 32}, {16,  1, 32}, {4,   6, 4}}>;
    case q6_k:   return kCodec<BlockFormat{256, 16, 208, kNoOffset, {0,  4, 64}, {128, 2, 32}, {192, 8, 16}}>;
    case iq4_xs: return kCodec<BlockFormat{256, 8,  0,   kNoOffset, {8,  4, 16}, {},           {4,   4, 1}, {2,   2, 1}}>;
    default: throw InternalError("the blocks of {} cannot be taken apart", name_of(dtype));
  }
  // clang-format on
}

BlockSplitter::BlockSplitter(ElementType dtype)
    : type_(*quantization_of(dtype)), length_(info(dtype).block_length), split_(irregular_splitter(dtype)) {
  if (!split_ && !is_affine(dtype)) split_ = gguf_codec(dtype).split;
}

void BlockSplitter::operator()(const std::uint8_t* block, BlockParts& parts) const {
  if (split_) {
    split_(block, parts);
    return;
  }
  const int scale_bytes = type_.scales_in_block() * size_of(type_.scale_type);
  const int zero_bytes = type_.scales_in_block() * type_.zero_point_bytes();
  std::memcpy(parts.scales.data(), block, scale_bytes);
  std::memcpy(parts.zero_points.data(), block + scale_bytes, zero_bytes);
  const std::uint8_t* codes = block + scale_bytes + zero_bytes;
  if (type_.bits == 8) {
    std::memcpy(parts.codes.data(), codes, length_);
  } else if (type_.bits == 4 || type_.bits == 2) {
    (type_.bits == 4 ? quant::unpack_subblocks<4> : quant::unpack_subblocks<2>)(codes, length_, parts.codes.data());
  } else {
    quant::unpack_bit_stream(codes, length_, type_.bits, parts.codes.data());
  }
}

}  // namespace planish::io
