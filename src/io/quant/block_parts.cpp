#include "io/quant/block_parts.h"

#include <cstring>

#include "base/error.h"
#include "io/quant/fields.h"

namespace planish::io {
namespace quant::split {
namespace {

using Bytes = const std::uint8_t*;

constexpr std::uint16_t kSign = 0x8000;
constexpr int kByteZero = 128;

template <std::size_t kCount, std::size_t kRoom>
void put(const Codes<kCount>& values, Codes<kRoom>& to) {
  std::memcpy(to.data(), values.data(), kCount);
}

std::uint16_t bits_at(Bytes in) { return load<std::uint16_t>(in); }

template <int kBits, bool kHasOffset>
void short_block(Bytes in, BlockParts& parts) {
  store(parts.scales.data(), bits_at(in));
  store<std::uint16_t>(parts.zero_points.data(), bits_at(in + 2));
  in += kHasOffset ? 4 : 2;
  put(kBits == 4 ? Halves::unpack(in) : five_bit_codes<Halves>(in), parts.codes);
}

void q8_0(Bytes in, BlockParts& parts) {
  store(parts.scales.data(), bits_at(in));
  for (int i = 0; i < kSubblockLength; ++i) parts.codes[i] = in[2 + i] ^ kByteZero;
}

void q2_k(Bytes in, BlockParts& parts) {
  put(Fields<256, 2, 32>::unpack(in + 16), parts.codes);
  for (int g = 0; g < 16; ++g) {
    parts.subscales[g] = in[g] & 15;
    parts.offset_subscales[g] = in[g] >> 4;
  }
  store(parts.scales.data(), bits_at(in + 80));
  store<std::uint16_t>(parts.zero_points.data(), bits_at(in + 82) ^ kSign);
}

void q3_k(Bytes in, BlockParts& parts) {
  put(with_high_bits(Fields<256, 2, 32>::unpack(in + 32), Fields<256, 1, 32>::unpack(in), 2), parts.codes);
  put(with_high_bits(Fields<16, 4, 8>::unpack(in + 96), Fields<16, 2, 4>::unpack(in + 104), 4), parts.subscales);
  store(parts.scales.data(), bits_at(in + 108));
}

void six_bit_subscales(Bytes in, BlockParts& parts) {
  store(parts.scales.data(), bits_at(in));
  store<std::uint16_t>(parts.zero_points.data(), bits_at(in + 2) ^ kSign);
  for (int g = 0; g < 4; ++g) {
    parts.subscales[g] = in[4 + g] & 63;
    parts.offset_subscales[g] = in[8 + g] & 63;
    parts.subscales[4 + g] = (in[12 + g] & 15) | in[4 + g] >> 6 << 4;
    parts.offset_subscales[4 + g] = in[12 + g] >> 4 | in[8 + g] >> 6 << 4;
  }
}

void q4_k(Bytes in, BlockParts& parts) {
  six_bit_subscales(in, parts);
  put(Fields<256, 4, 32>::unpack(in + 16), parts.codes);
}

void q5_k(Bytes in, BlockParts& parts) {
  six_bit_subscales(in, parts);
  put(with_high_bits(Fields<256, 4, 32>::unpack(in + 48), Fields<256, 1, 32>::unpack(in + 16), 4), parts.codes);
}

void q6_k(Bytes in, BlockParts& parts) {
  put(with_high_bits(Fields<256, 4, 64>::unpack(in), Fields<256, 2, 32>::unpack(in + 128), 4), parts.codes);
  for (int g = 0; g < 16; ++g) parts.subscales[g] = in[192 + g] ^ kByteZero;
  store(parts.scales.data(), bits_at(in + 208));
}

void iq4_xs(Bytes in, BlockParts& parts) {
  put(Fields<256, 4, 16>::unpack(in + 8), parts.codes);
  put(with_high_bits(Fields<8, 4, 1>::unpack(in + 4), Fields<8, 2, 1>::unpack(in + 2), 4), parts.subscales);
  store(parts.scales.data(), bits_at(in));
}

using SplitFunction = void (*)(Bytes, BlockParts&);

SplitFunction gguf_splitter(ElementType dtype) {
  switch (dtype) {
    case ElementType::q4_0:
    case ElementType::iq4_nl: return short_block<4, false>;
    case ElementType::q4_1: return short_block<4, true>;
    case ElementType::q5_0: return short_block<5, false>;
    case ElementType::q5_1: return short_block<5, true>;
    case ElementType::q8_0: return q8_0;
    case ElementType::q2_k: return q2_k;
    case ElementType::q3_k: return q3_k;
    case ElementType::q4_k: return q4_k;
    case ElementType::q5_k: return q5_k;
    case ElementType::q6_k: return q6_k;
    case ElementType::iq4_xs: return iq4_xs;
    default: throw InternalError("the blocks of {} cannot be taken apart", name_of(dtype));
  }
}

template <int kBits>
void unpack_subblocks(Bytes in, int length, std::uint8_t* codes) {
  for (int first = 0; first < length; first += kSubblockLength)
    store(codes + first, Fields<kSubblockLength, kBits, 1>::unpack(in + first * kBits / 8));
}

}  // namespace
}  // namespace quant::split

BlockSplitter::BlockSplitter(ElementType dtype)
    : type_(*quantization_of(dtype)),
      length_(info(dtype).block_length),
      split_gguf_(is_affine(dtype) ? nullptr : quant::split::gguf_splitter(dtype)) {}

void BlockSplitter::operator()(const std::uint8_t* block, BlockParts& parts) const {
  if (split_gguf_) {
    split_gguf_(block, parts);
    return;
  }
  const int scale_bytes = type_.scales_in_block() * size_of(type_.scale_type);
  const int zero_bytes = type_.scales_in_block() * type_.zero_point_bytes();
  std::memcpy(parts.scales.data(), block, scale_bytes);
  std::memcpy(parts.zero_points.data(), block + scale_bytes, zero_bytes);
  const std::uint8_t* codes = block + scale_bytes + zero_bytes;
  if (type_.bits == 8) {
    std::memcpy(parts.codes.data(), codes, length_);
  } else {
    (type_.bits == 4 ? quant::split::unpack_subblocks<4> : quant::split::unpack_subblocks<2>)(codes, length_,
                                                                                              parts.codes.data());
  }
}

}  // namespace planish::io
