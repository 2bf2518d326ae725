#include "io/quant/affine.h"

#include <algorithm>
#include <cstring>

#include "base/half.h"
#include "io/bytes.h"
#include "io/quant/block_parts.h"

namespace planish::io {
namespace {

float real_at(ElementType dtype, const std::uint8_t* bytes) {
  if (dtype == ElementType::f32) return load<float>(bytes);
  return (dtype == ElementType::f16 ? f16_to_f32 : bf16_to_f32)(load<std::uint16_t>(bytes));
}

const std::uint8_t* row_bytes(const HostTensor& matrix, std::int64_t row) {
  return reinterpret_cast<const std::uint8_t*>(matrix.buffer().data()) +
         row * matrix.shape()[1] * size_of(matrix.dtype());
}

}  // namespace

HostTensor join_blocks(ElementType dtype, const AffineParts& parts) {
  const Quantization& type = *quantization_of(dtype);
  const std::int64_t length = info(dtype).block_length;
  const std::int64_t blocks = (parts.depth + length - 1) / length;
  const std::int64_t scale_bytes = size_of(type.scale_type);
  const std::int64_t zero_bytes = type.zero_point_bytes();
  const int scales = type.scales_in_block();
  const int in_byte = 8 / type.bits;
  // Flipping the sign bit of a signed code raises it by half its range, and its zero point likewise.
  const unsigned sign = parts.codes.dtype() == ElementType::i8 ? 1U << (type.bits - 1) : 0;
  const auto code_at = [&](const std::uint8_t* bytes, std::int64_t i) {
    return (bytes[i / parts.per_byte] >> i % parts.per_byte * type.bits & ((1U << type.bits) - 1)) ^ sign;
  };

  HostTensor result(dtype, {parts.codes.shape()[0], blocks * length});
  auto* out = reinterpret_cast<std::uint8_t*>(result.mutable_data());
  std::fill_n(out, result.buffer().size(), 0);
  for (std::int64_t row = 0; row < result.shape()[0]; ++row) {
    const std::uint8_t* codes = row_bytes(parts.codes, row);
    const std::uint8_t* row_scales = row_bytes(parts.scales, row);
    const std::uint8_t* zeros = parts.zero_points ? row_bytes(*parts.zero_points, row) : nullptr;
    for (std::int64_t first = 0; first < parts.depth; first += length) {
      const std::int64_t count = std::min(length, parts.depth - first);
      for (std::int64_t i = 0; i < scales && i * type.group < count; ++i) {
        const std::int64_t group = (first + i * type.group) / parts.group;
        std::memcpy(out + i * scale_bytes, row_scales + group * scale_bytes, scale_bytes);
        if (!zeros) continue;
        std::uint8_t* zero = out + scales * scale_bytes + i * zero_bytes;
        if (type.zero_point == ZeroPoint::integer) {
          *zero = code_at(zeros, group);
        } else {
          std::memcpy(zero, zeros + group * zero_bytes, zero_bytes);
        }
      }
      out += scales * (scale_bytes + zero_bytes);
      if (parts.per_byte == in_byte && sign == 0) {
        std::memcpy(out, codes + first * type.bits / 8, (count * type.bits + 7) / 8);
      } else {
        for (std::int64_t i = 0; i < count; ++i)
          out[i / in_byte] |= code_at(codes, first + i) << i % in_byte * type.bits;
      }
      out += length * type.bits / 8;
    }
  }
  return result;
}

void dequantize_affine(ElementType dtype, Bytes blocks, float* out) {
  const Quantization& type = *quantization_of(dtype);
  const BlockSplitter split(dtype);
  const std::size_t scale_bytes = size_of(type.scale_type);
  BlockParts parts{};
  for (std::size_t start = 0; start < blocks.size(); start += info(dtype).block_bytes) {
    split(reinterpret_cast<const std::uint8_t*>(blocks.data()) + start, parts);
    const std::uint8_t* code = parts.codes.data();
    for (int group = 0; group < type.scales_in_block(); ++group) {
      const float scale = real_at(type.scale_type, &parts.scales[group * scale_bytes]);
      if (type.zero_point == ZeroPoint::offset) {
        const float offset = real_at(type.scale_type, &parts.zero_points[group * scale_bytes]);
        for (int i = 0; i < type.group; ++i) *out++ = static_cast<float>(*code++) * scale + offset;
        continue;
      }
      float zero = type.zero_point == ZeroPoint::integer ? parts.zero_points[group] : type.zero;
      if (type.zero_point == ZeroPoint::real) zero = real_at(type.scale_type, &parts.zero_points[group * scale_bytes]);
      for (int i = 0; i < type.group; ++i) *out++ = (static_cast<float>(*code++) - zero) * scale;
    }
  }
}

}  // namespace planish::io
