#include "compiler/kernels/gemm/block_layout.h"

#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/primitives.h"
#include "io/bytes.h"
#include "io/quant/quant.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

namespace {

constexpr graph::AttributeKey<std::int64_t> kPanelWidthAttr{"width"};
constexpr graph::AttributeKey<std::int64_t> kLoweringAttr{"lowering"};

constexpr std::int64_t kGpuPanelWidth = 32;
constexpr std::uint32_t kEachByte = 0x01010101;

/// Some bits of every code of a sub-block, in as many 32-bit words. Word w holds those of the dot groups from
/// w * dot_groups() on. A plane follows those of the lower bits, so `shift` is also the number of its first word.
struct BitPlane {
  int bits;
  int shift;  ///< The place of those bits in a code.

  int dot_groups() const { return 8 / bits; }
  std::uint32_t mask() const { return ((1U << bits) - 1) * kEachByte; }
};

template <class Visit>
void for_each_plane(int code_bits, const Visit& visit) {
  int done = 0;
  for (const int bits : {8, 4, 2, 1}) {
    if ((code_bits & bits) == 0) continue;
    visit(BitPlane{bits, done});
    done += bits;
  }
}

int lowering_for(const Target& target, const Quantization& type) {
  if (!suits_byte_products(type)) return 0;
  return (target.has_gpu() || multiplies_signed_bytes(target)) && type.highest_level() > INT8_MAX ? -INT8_MIN : 0;
}

}  // namespace

bool suits_byte_products(const Quantization& type) {
  return type.zero_point == ZeroPoint::offset ? type.highest_level() <= INT8_MAX : type.zero_point != ZeroPoint::real;
}

Value supported_weights(const Kernel& kernel) {
  const Value weights = ops::stored_weights_of(*kernel.anchor()).matrix;
  const ElementType stored = weights.dtype();
  if (is_half(stored) || quantization_of(stored)) return weights;
  if (!is_quantized(stored) || !rounds_operands(*kernel.anchor(), kernel.options()) ||
      weights.dim(-1) % kSubblockLength != 0)
    return ops::recode(weights, ElementType::f32);
  const ElementType successor = io::successor_of(stored).value_or(stored);
  return ops::recode(weights, quantization_of(successor) ? successor : ElementType::q8_0);
}

BlockLayout::BlockLayout(Value weights, std::int64_t width, int lowering)
    : weights_(weights), type_(quantization_of(weights.dtype())), width_(width), lowering_(lowering) {}

BlockLayout::BlockLayout(const Target& target, Value weights)
    : BlockLayout(
          weights,
          target.has_gpu() ? kGpuPanelWidth : std::int64_t{vectors_in_block_tile(target)} * target.float_lanes(),
          lowering_for(target, *quantization_of(weights.dtype()))) {}

std::int64_t BlockLayout::header_bytes() const {
  return scales_bytes() + width_ * type_->scales_in_block() * type_->zero_point_bytes();
}

Shape BlockLayout::packed_shape() const {
  return {product(weights_.shape(), 0, weights_.rank() - 2) * panels(), blocks() * block_bytes()};
}

void BlockLayout::pack_block(const io::BlockParts& parts, std::int64_t column, std::byte* block) const {
  const std::int64_t scale_size = size_of(type_->scale_type);
  const std::int64_t zero_size = type_->zero_point_bytes();
  for (std::int64_t i = 0; i < type_->scales_in_block(); ++i) {
    const std::int64_t place = i * width_ + column;
    std::memcpy(block + place * scale_size, &parts.scales[i * scale_size], scale_size);
    std::memcpy(block + scales_bytes() + place * zero_size, &parts.zero_points[i * zero_size], zero_size);
  }
  const std::uint32_t flipped = type_->codebook.empty() ? lowering_ * kEachByte : 0;
  const std::int64_t subscales_size = subscale_bytes();
  const std::int64_t groups = groups_in_subblock();
  std::byte* out = block + header_bytes();
  for (std::int64_t subblock = 0; subblock < subblocks_in_block(); ++subblock, out += subblock_bytes()) {
    unsigned subscales = 0;
    for (std::int64_t group = (subblock + 1) * groups; subscales_size > 0 && group-- > subblock * groups;) {
      if (type_->zero_point == ZeroPoint::offset)
        subscales = subscales << type_->subscale_bits | parts.offset_subscales[group];
      subscales = subscales << type_->subscale_bits | parts.subscales[group];
    }
    if (subscales_size == 1) io::store(out + column, static_cast<std::uint8_t>(subscales));
    if (subscales_size == 2) io::store(out + 2 * column, static_cast<std::uint16_t>(subscales));
    const auto codes =
        io::load<std::array<std::uint32_t, kDotGroupsInSubblock>>(&parts.codes[subblock * kSubblockLength]);
    for_each_plane(type_->bits, [&](const BitPlane& plane) {
      for (int word = 0; word < plane.bits; ++word) {
        std::uint32_t bits = 0;
        for (int part = 0; part < plane.dot_groups(); ++part)
          bits |= (codes[word * plane.dot_groups() + part] >> plane.shift & plane.mask()) << part * plane.bits;
        io::store(out + width_ * subscales_size + ((plane.shift + word) * width_ + column) * sizeof bits,
                  bits ^ flipped);
      }
    });
  }
}

HostTensor BlockLayout::pack(const HostTensor& weights) const {
  constexpr std::int64_t kBytesWorthAThread = 1 << 18;
  HostTensor result(ElementType::u8, evaluate(packed_shape(), {}));
  const std::int64_t panel_bytes = result.shape()[1];
  const std::int64_t rows = weights_.dim(-2).constant();
  const std::int64_t count = blocks();
  const std::int64_t stored_bytes = info(weights.dtype()).block_bytes;
  const io::BlockSplitter split(weights.dtype());
  const auto pack_panel = [&](std::int64_t panel) {
    const auto* matrix =
        reinterpret_cast<const std::uint8_t*>(weights.buffer().data()) + panel / panels() * rows * count * stored_bytes;
    const std::int64_t first_row = panel % panels() * width_;
    std::byte* out = result.mutable_data() + panel * panel_bytes;
    for (std::int64_t block = 0; block < count; ++block, out += block_bytes()) {
      io::BlockParts parts{};
      // Columns beyond the last repeat it.
      for (std::int64_t column = 0, row = first_row; column < width_; ++column, ++row) {
        if (row < rows) split(matrix + (row * count + block) * stored_bytes, parts);
        pack_block(parts, column, out);
      }
    }
  };
  share_out(result.shape()[0], ceil_div(kBytesWorthAThread, panel_bytes), [&](std::size_t first, std::size_t some) {
    for (std::size_t panel = first; panel < first + some; ++panel) pack_panel(static_cast<std::int64_t>(panel));
  });
  return result;
}

BlockLayout BlockLayout::of(const graph::Node& packing) {
  return {packing.inputs[0], packing.get(kPanelWidthAttr), static_cast<int>(packing.get(kLoweringAttr))};
}

const graph::OpDef kPackBlocks{
    .name = "pack_blocks",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      return {{ElementType::u8, BlockLayout::of(node).packed_shape()}};
    },
    .reference =
        [](const graph::ReferenceCall& call) { return std::vector{BlockLayout::of(call.node).pack(call.inputs[0])}; },
};

Value BlockLayout::packed() const {
  return weights_.graph()
      .add({&kPackBlocks, {weights_}, {{kPanelWidthAttr, width_}, {kLoweringAttr, lowering_}}})
      .output();
}

Unpacker::Unpacker(Kernel& kernel, const BlockLayout& layout, PrimExpr block, Dim column, int lanes)
    : kernel_(kernel), layout_(layout), block_(std::move(block)), column_(std::move(column)), lanes_(lanes) {
  loop::Builder& builder = kernel.builder();
  const Quantization& type = layout.type();
  for (std::int64_t i = 0; i < type.scales_in_block(); ++i) {
    const auto field = [&](ElementType dtype, std::int64_t start) {
      const PrimExpr stored = read(dtype, start + i * layout.width() * size_of(dtype));
      if (is_float(dtype) && builder.is_in_launch())
        return builder.let(loop::convert(builder, stored, ElementType::f32));
      return builder.let(is_float(dtype) ? widened(kernel, stored)
                                         : loop::cast(loop::cast(stored, ElementType::i32), ElementType::f32));
    };
    Factors factors{field(type.scale_type, 0), loop::real(layout.fixed_zero()), {}};
    if (type.zero_point == ZeroPoint::offset) {
      factors.offset = field(type.scale_type, layout.scales_bytes());
    } else if (type.zero_point != ZeroPoint::fixed) {
      factors.zero =
          field(type.zero_point == ZeroPoint::integer ? ElementType::u8 : type.scale_type, layout.scales_bytes());
      if (layout.lowering_ > 0) factors.zero = builder.let(factors.zero - loop::real(layout.lowering_));
    }
    header_.push_back(factors);
  }
}

PrimExpr Unpacker::read(ElementType dtype, const Dim& byte) const {
  const PrimExpr start = loop::address(block_, byte + column_ * size_of(dtype));
  return loop::load(loop::bit_cast(start, loop::Type::pointer_to(dtype)), loop::ramp(Dim(0), 1, lanes_));
}

PrimExpr Unpacker::look_up(const PrimExpr& codes) const {
  const std::span<const std::uint8_t> codebook = layout_.type().codebook;
  if (codebook.empty()) return codes;
  const int count = kernel_.target().has_gpu() ? 0 : kCodesInDotGroup * lanes_;
  std::vector<std::uint8_t> repeated(std::max<std::size_t>(count, codebook.size()));
  for (std::size_t i = 0; i < repeated.size(); ++i) repeated[i] = codebook[i % codebook.size()] - layout_.lowering_;
  if (kernel_.target().has_gpu()) return gpu::look_up_bytes(kernel_.builder(), repeated, codes);
  const Value table =
      ops::constant(kernel_.result().graph(), HostTensor::of(ElementType::u8, {std::ssize(repeated)}, repeated));
  const PrimExpr memory = kernel_.locate(table, {0}).first;
  const PrimExpr positions = loop::bit_cast(codes, {ElementType::u8, count});
  return loop::bit_cast(lanes_ == 1 ? loop::load(memory, loop::cast(positions, ElementType::i64))
                                    : loop::look_up(loop::load(memory, loop::ramp(Dim(0), 1, count)), positions),
                        codes.type());
}

PrimExpr Unpacker::levels(const Dim& subblock, const Dim& dot_group) const {
  const auto constant = [](std::int64_t value) { return loop::integer_literal({ElementType::u32}, value); };
  PrimExpr codes;
  for_each_plane(layout_.type().bits, [&](const BitPlane& plane) {
    const Dim word = plane.shift + dot_group / plane.dot_groups();
    PrimExpr bits =
        read(ElementType::u32, subblock_start(subblock) +
                                   layout_.width() * (layout_.subscale_bytes() + word * size_of(ElementType::u32)));
    const Dim place = dot_group % plane.dot_groups() * plane.bits;
    if (!place.is_constant()) bits = loop::shift_right(bits, loop::cast(place, ElementType::u32));
    const std::int64_t rise = plane.shift - (place.is_constant() ? place.constant() : 0);
    bits = rise < 0 ? loop::shift_right(bits, constant(-rise)) : loop::shift_left(bits, constant(rise));
    bits = bits & constant(plane.mask() << plane.shift);
    codes = codes ? codes | bits : bits;
  });
  return kernel_.builder().let(loop::bit_cast(look_up(codes), {ElementType::i32, lanes_}), "levels");
}

Unpacker::Factors Unpacker::factors(const Dim& subblock, int group) const {
  const Quantization& type = layout_.type();
  if (type.subscale_bits == 0) return header_.at(group);
  const PrimExpr subscales =
      loop::cast(read(layout_.subscale_bytes() == 1 ? ElementType::u8 : ElementType::u16, subblock_start(subblock)),
                 ElementType::i32);
  const auto subscaled = [&](const PrimExpr& whole, int field, int zero) {
    const auto constant = [](std::int64_t value) { return loop::integer_literal({ElementType::i32}, value); };
    PrimExpr subscale = loop::shift_right(subscales, constant(std::int64_t{field} * type.subscale_bits));
    if (field + 1 < layout_.subscale_fields()) subscale = subscale & constant((1 << type.subscale_bits) - 1);
    return kernel_.builder().let(whole * loop::cast(subscale - constant(zero), ElementType::f32), "factor");
  };
  Factors factors = header_[0];
  factors.scale = subscaled(factors.scale, factors.offset ? 2 * group : group, type.subscale_zero);
  if (factors.offset) factors.offset = subscaled(factors.offset, 2 * group + 1, 0);
  return factors;
}

Unpacker::Scales Unpacker::scales(const Dim& subblock, int group) const {
  const Factors by = factors(subblock, group);
  if (by.offset || layout_.type().zero_point == ZeroPoint::fixed) return {by.scale, by.offset};
  return {by.scale, kernel_.builder().let(-by.zero * by.scale, "offset")};
}

PrimExpr dequantized(const PrimExpr& levels, const Unpacker::Factors& factors) {
  const PrimExpr values = loop::cast(levels, ElementType::f32);
  return factors.offset ? values * factors.scale + factors.offset : (values - factors.zero) * factors.scale;
}

}  // namespace planish::kernels
