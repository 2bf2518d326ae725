#include "io/quant/integer_form.h"

#include "io/quant/fields.h"

namespace planish::io {
namespace quant {
namespace {

using Bytes = const std::uint8_t*;

constexpr std::uint16_t kSign = 0x8000;
constexpr int kByteZero = 128;

constexpr auto kRaisedIq4Levels = [] {
  Codes<16> levels{};
  for (std::size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<std::uint8_t>(kIq4Levels[i] + kByteZero);
  return levels;
}();

template <std::size_t kCount, std::size_t kRoom>
void put(const Codes<kCount>& values, Codes<kRoom>& to) {
  std::memcpy(to.data(), values.data(), kCount);
}

std::uint16_t bits_at(Bytes in) { return load<std::uint16_t>(in); }

template <int kBits, bool kHasOffset>
void short_block(Bytes in, BlockParts& parts) {
  parts.scale = bits_at(in);
  parts.offset = bits_at(in + 2);
  in += kHasOffset ? 4 : 2;
  put(kBits == 4 ? Halves::unpack(in) : five_bit_codes<Halves>(in), parts.codes);
}

void q8_0(Bytes in, BlockParts& parts) {
  parts.scale = bits_at(in);
  for (int i = 0; i < kRunLength; ++i) parts.codes[i] = in[2 + i] ^ kByteZero;
}

void q2_k(Bytes in, BlockParts& parts) {
  put(Fields<256, 2, 32>::unpack(in + 16), parts.codes);
  for (int g = 0; g < 16; ++g) {
    parts.steps[g] = in[g] & 15;
    parts.offset_steps[g] = in[g] >> 4;
  }
  parts.scale = bits_at(in + 80);
  parts.offset = bits_at(in + 82) ^ kSign;
}

void q3_k(Bytes in, BlockParts& parts) {
  put(with_high_bits(Fields<256, 2, 32>::unpack(in + 32), Fields<256, 1, 32>::unpack(in), 2), parts.codes);
  put(with_high_bits(Fields<16, 4, 8>::unpack(in + 96), Fields<16, 2, 4>::unpack(in + 104), 4), parts.steps);
  parts.scale = bits_at(in + 108);
}

void six_bit_steps(Bytes in, BlockParts& parts) {
  parts.scale = bits_at(in);
  parts.offset = bits_at(in + 2) ^ kSign;
  for (int g = 0; g < 4; ++g) {
    parts.steps[g] = in[4 + g] & 63;
    parts.offset_steps[g] = in[8 + g] & 63;
    parts.steps[4 + g] = (in[12 + g] & 15) | in[4 + g] >> 6 << 4;
    parts.offset_steps[4 + g] = in[12 + g] >> 4 | in[8 + g] >> 6 << 4;
  }
}

void q4_k(Bytes in, BlockParts& parts) {
  six_bit_steps(in, parts);
  put(Fields<256, 4, 32>::unpack(in + 16), parts.codes);
}

void q5_k(Bytes in, BlockParts& parts) {
  six_bit_steps(in, parts);
  put(with_high_bits(Fields<256, 4, 32>::unpack(in + 48), Fields<256, 1, 32>::unpack(in + 16), 4), parts.codes);
}

void q6_k(Bytes in, BlockParts& parts) {
  put(with_high_bits(Fields<256, 4, 64>::unpack(in), Fields<256, 2, 32>::unpack(in + 128), 4), parts.codes);
  for (int g = 0; g < 16; ++g) parts.steps[g] = in[192 + g] ^ kByteZero;
  parts.scale = bits_at(in + 208);
}

void iq4_xs(Bytes in, BlockParts& parts) {
  put(Fields<256, 4, 16>::unpack(in + 8), parts.codes);
  put(with_high_bits(Fields<8, 4, 1>::unpack(in + 4), Fields<8, 2, 1>::unpack(in + 2), 4), parts.steps);
  parts.scale = bits_at(in);
}

// clang-format off
constexpr auto kForms = std::to_array<IntegerForm>({
  //               code            has     group  step
  //               bits zero       offset         bits zero
  {DType::q4_0,    4,   8,         false,  32,    0,   0,         {},               short_block<4, false>},
  {DType::q4_1,    4,   0,         true,   32,    0,   0,         {},               short_block<4, true>},
  {DType::q5_0,    5,   16,        false,  32,    0,   0,         {},               short_block<5, false>},
  {DType::q5_1,    5,   0,         true,   32,    0,   0,         {},               short_block<5, true>},
  {DType::q8_0,    8,   kByteZero, false,  32,    0,   0,         {},               q8_0},
  {DType::q2_k,    2,   0,         true,   16,    4,   0,         {},               q2_k},
  {DType::q3_k,    3,   4,         false,  16,    6,   32,        {},               q3_k},
  {DType::q4_k,    4,   0,         true,   32,    6,   0,         {},               q4_k},
  {DType::q5_k,    5,   0,         true,   32,    6,   0,         {},               q5_k},
  {DType::q6_k,    6,   32,        false,  16,    8,   kByteZero, {},               q6_k},
  {DType::iq4_nl,  4,   kByteZero, false,  32,    0,   0,         kRaisedIq4Levels, short_block<4, false>},
  {DType::iq4_xs,  4,   kByteZero, false,  32,    6,   32,        kRaisedIq4Levels, iq4_xs},
});
// clang-format on

}  // namespace
}  // namespace quant

const IntegerForm* integer_form(DType dtype) {
  const auto* const found = std::ranges::find(quant::kForms, dtype, &IntegerForm::dtype);
  return found == quant::kForms.end() ? nullptr : found;
}

}  // namespace planish::io
