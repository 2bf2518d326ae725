#include "compiler/kernels/gemm/unpacker.h"

#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/table.h"
#include "ir/loop/convert.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// An f8e4m3 whose bits are moved into those of an f16 is smaller by this factor, even if it is subnormal.
constexpr double kE4m3OverHalf = 256;

PrimExpr signed_word(std::int64_t number) { return loop::integer_literal({ElementType::i32}, number); }

/// The f16 for an f8e4m3, whose bits `words` has from bit 7 up with the sign twice.
PrimExpr half_of_e4m3(const PrimExpr& words) {
  return loop::bit_cast(words & loop::integer_literal({ElementType::u16}, 0xbf80), {ElementType::f16, words.lanes()});
}

/// Half the value of each f8e8m0 in `exponents`, which is subnormal for the lowest two.
PrimExpr half_of_e8m0(loop::Builder& builder, const PrimExpr& exponents) {
  const PrimExpr wide = builder.let(loop::cast(exponents, ElementType::i32));
  const PrimExpr normal = loop::shift_left(wide - signed_word(1), signed_word(23));
  const PrimExpr subnormal = loop::shift_left(wide + signed_word(1), signed_word(21));
  return loop::bit_cast(loop::maximum(normal, subnormal), {ElementType::f32, wide.lanes()});
}

}  // namespace

Unpacker::Unpacker(Kernel& kernel, const BlockLayout& layout, PrimExpr block, Dim column, int lanes)
    : kernel_(kernel), layout_(layout), fields_{kernel, std::move(block), layout.width(), std::move(column), lanes} {
  loop::Builder& builder = kernel.builder();
  const Quantization& type = layout.type();
  for (std::int64_t i = 0; i < type.scales_in_block(); ++i) {
    const auto zero_point = [&](ElementType dtype) {
      const PrimExpr stored = fields_.read(dtype, layout.zero_points_place() + i * size_of(dtype));
      return builder.let(is_float(dtype) ? as_f32(stored)
                                         : loop::cast(loop::cast(stored, ElementType::i32), ElementType::f32));
    };
    Factors factors{read_scale(i), loop::real(layout.fixed_zero()), {}};
    if (type.zero_point == ZeroPoint::offset) {
      factors.offset = zero_point(type.scale_type);
    } else if (type.zero_point != ZeroPoint::fixed) {
      factors.zero = zero_point(type.zero_point == ZeroPoint::integer ? ElementType::u8 : type.scale_type);
      if (layout.lowering_ > 0) factors.zero = builder.let(factors.zero - loop::real(layout.lowering_));
    }
    header_.push_back(factors);
  }
}

PrimExpr Unpacker::as_f32(const PrimExpr& floats) const {
  loop::Builder& builder = kernel_.builder();
  return builder.is_in_launch() ? loop::convert(builder, floats, ElementType::f32) : widened(kernel_, floats);
}

/// The block's scale times the type's unit, and times what reading floats of 8 bits as halves takes from them.
PrimExpr Unpacker::read_scale(std::int64_t number) const {
  const Quantization& type = layout_.type();
  if (type.subscale == Subscale::e4m3) return loop::real(type.unit * kE4m3OverHalf);
  const bool is_power = type.scale_type == ElementType::f8e8m0;
  const PrimExpr stored = fields_.read(is_power ? ElementType::u8 : type.scale_type, number * type.scale_bytes());
  const PrimExpr scale = is_power ? half_of_e8m0(kernel_.builder(), stored) : as_f32(stored);
  const double factor = (type.coding == Coding::e4m3 ? kE4m3OverHalf : 1) * type.unit * (is_power ? 2 : 1);
  return kernel_.builder().let(factor == 1 ? scale : scale * loop::real(factor));
}

FieldReader Unpacker::own_codes(const Dim& subblock) const {
  return fields_.from(layout_.subblock_place(subblock) + layout_.subscale_bytes());
}

PrimExpr Unpacker::look_up(const PrimExpr& codes) const {
  if (!layout_.looks_up_levels()) return codes;
  const std::span<const std::uint8_t> codebook = layout_.type().codebook;
  const int count = kernel_.target().has_gpu() ? 0 : kCodesInDotGroup * fields_.lanes;
  std::vector<std::uint8_t> repeated(std::max<std::size_t>(count, codebook.size()));
  for (std::size_t i = 0; i < repeated.size(); ++i) repeated[i] = codebook[i % codebook.size()] - layout_.lowering_;
  if (kernel_.target().has_gpu()) return gpu::look_up_bytes(kernel_.builder(), repeated, codes);
  const PrimExpr memory = locate_table(kernel_, ElementType::u8, std::as_bytes(std::span(repeated)));
  const PrimExpr positions = loop::bit_cast(codes, {ElementType::u8, count});
  return loop::bit_cast(fields_.lanes == 1 ? loop::load(memory, loop::cast(positions, ElementType::i64))
                                           : loop::look_up(loop::load(memory, loop::ramp(Dim(0), 1, count)), positions),
                        codes.type());
}

Unpacker::DotGroupLevels Unpacker::levels(const Dim& subblock) const {
  return [this, codes = layout_.codes_->reader({own_codes(subblock), fields_.from(layout_.shared_place()), subblock})](
             const Dim& dot_group) {
    return kernel_.builder().let(loop::bit_cast(look_up(codes(dot_group)), {ElementType::i32, fields_.lanes}),
                                 "levels");
  };
}

Unpacker::SingleLevels Unpacker::single_levels(const Dim& subblock) const {
  return [this, own = own_codes(subblock), dot_groups = levels(subblock), four = PrimExpr()](int k) mutable {
    if (PrimExpr code = layout_.codes_->lone_code(own, k)) return code;
    const std::int64_t byte = k % kCodesInDotGroup;
    if (byte == 0) four = dot_groups(k / kCodesInDotGroup);
    if (layout_.level_type() == ElementType::u8)
      return loop::shift_right(four, signed_word(8 * byte)) & signed_word(UINT8_MAX);
    return loop::shift_right(loop::shift_left(four, signed_word(24 - 8 * byte)), signed_word(24));
  };
}

Unpacker::Factors Unpacker::factors(const Dim& subblock, int group) const {
  const Quantization& type = layout_.type();
  if (type.subscale_bits == 0) return header_.at(group);
  const std::int64_t bytes = layout_.subscale_bytes();
  const PrimExpr stored =
      bytes == 0 ? layout_.codes_->spare(own_codes(subblock))
                 : fields_.read(bytes == 1 ? ElementType::u8 : ElementType::u16, layout_.subblock_place(subblock));
  const auto subscale = [&](int field, int zero) {
    if (type.subscale == Subscale::e4m3) {
      const auto bits = [](int count) { return loop::integer_literal({ElementType::u16}, count); };
      const PrimExpr words =
          field == 0 ? loop::shift_left(stored & bits(INT8_MAX), bits(7)) : loop::shift_right(stored, bits(1));
      return as_f32(half_of_e4m3(words));
    }
    PrimExpr number =
        loop::shift_right(loop::cast(stored, ElementType::i32), signed_word(std::int64_t{field} * type.subscale_bits));
    if (field + 1 < layout_.subscale_fields()) number = number & signed_word((1 << type.subscale_bits) - 1);
    if (type.subscale == Subscale::odd) number = loop::shift_left(number, signed_word(1)) | signed_word(1);
    return loop::cast(number - signed_word(zero), ElementType::f32);
  };
  loop::Builder& builder = kernel_.builder();
  Factors factors = header_[0];
  factors.scale =
      builder.let(factors.scale * subscale(factors.offset ? 2 * group : group, type.subscale_zero), "factor");
  if (factors.offset) factors.offset = builder.let(factors.offset * subscale(2 * group + 1, 0), "factor");
  return factors;
}

Unpacker::Scales Unpacker::scales(const Dim& subblock, int group) const {
  const Factors by = factors(subblock, group);
  if (by.offset || layout_.type().zero_point == ZeroPoint::fixed) return {by.scale, by.offset};
  return {by.scale, kernel_.builder().let(-by.zero * by.scale, "offset")};
}

PrimExpr Unpacker::dequantized(const PrimExpr& levels, const Factors& factors) const {
  if (layout_.type().coding == Coding::e4m3) {
    const PrimExpr words = loop::bit_cast(loop::cast(levels, ElementType::i16), {ElementType::u16, levels.lanes()});
    return as_f32(half_of_e4m3(loop::shift_left(words, loop::integer_literal({ElementType::u16}, 7)))) * factors.scale;
  }
  const PrimExpr values = loop::cast(levels, ElementType::f32);
  return factors.offset ? values * factors.scale + factors.offset : (values - factors.zero) * factors.scale;
}

}  // namespace planish::kernels
