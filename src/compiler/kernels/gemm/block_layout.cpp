#include "compiler/kernels/gemm/block_layout.h"

#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/kernels/gemm/multiplier.h"
#include "compiler/kernels/primitives.h"
#include "io/quant/quant.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using graph::Value;

namespace {

constexpr graph::AttributeKey<std::int64_t> kPanelWidthAttr{"width"};
constexpr graph::AttributeKey<std::int64_t> kLoweringAttr{"lowering"};
constexpr graph::AttributeKey<bool> kLoneCodesAttr{"lone_codes"};

constexpr std::int64_t kGpuPanelWidth = 32;

/// Returns whether the codebook only doubles codes of one bit, which the shift that unpacks them can do.
bool doubles_codes(const Quantization& type) { return std::ranges::equal(type.codebook, std::array{0, 2}); }

int lowering_for(const Target& target, const Quantization& type) {
  if (!suits_byte_products(type) || !(target.has_gpu() || multiplies_signed_bytes(target))) return 0;
  // A table of signed levels costs no more than another, and leaves no zero point to make up for.
  if (!type.codebook.empty() && !doubles_codes(type)) return type.zero;
  return type.highest_level() > INT8_MAX ? -INT8_MIN : 0;
}

std::unique_ptr<CodeFormat> format_of_codes(ElementType dtype, int lowering, bool has_lone_codes) {
  const Quantization& type = *quantization_of(dtype);
  if (has_lone_codes) return codes_in_bytes();
  if (type.coding == Coding::trits) return codes_in_trits();
  if (type.coding == Coding::grid) return codes_in_grid(dtype);
  return codes_in_planes(type.bits, type.codebook.empty() ? lowering : 0, doubles_codes(type) ? 1 : 0);
}

}  // namespace

bool suits_byte_products(const Quantization& type) {
  if (type.coding == Coding::e4m3) return false;
  return type.zero_point == ZeroPoint::offset ? type.highest_level() <= INT8_MAX : type.zero_point != ZeroPoint::real;
}

Value supported_weights(const Kernel& kernel) {
  const Value weights = ops::stored_weights_of(*kernel.anchor()).matrix;
  const ElementType stored = weights.dtype();
  if (is_half(stored) || quantization_of(stored)) return weights;
  if (stored == ElementType::f8e4m3 && weights.dim(-1) % kSubblockLength == 0)
    return ops::recode(weights, ElementType::mxfp8);
  if (!is_quantized(stored) || !rounds_operands(*kernel.anchor(), kernel.options()) ||
      weights.dim(-1) % kSubblockLength != 0)
    return ops::recode(weights, ElementType::f32);
  const ElementType successor = io::successor_of(stored).value_or(stored);
  return ops::recode(weights, quantization_of(successor) ? successor : ElementType::q8_0);
}

BlockLayout::BlockLayout(Value weights, std::int64_t width, int lowering, bool has_lone_codes)
    : weights_(weights),
      type_(quantization_of(weights.dtype())),
      width_(width),
      lowering_(lowering),
      has_lone_codes_(has_lone_codes),
      codes_(format_of_codes(weights.dtype(), lowering, has_lone_codes)) {}

BlockLayout::BlockLayout(const Target& target, Value weights)
    : BlockLayout(
          weights,
          target.has_gpu() ? kGpuPanelWidth : std::int64_t{vectors_in_block_tile(target)} * target.float_lanes(),
          lowering_for(target, *quantization_of(weights.dtype())),
          !target.has_gpu() && quantization_of(weights.dtype())->coding == Coding::e4m3) {}

bool BlockLayout::looks_up_levels() const { return !type_->codebook.empty() && !doubles_codes(*type_); }

std::int64_t BlockLayout::shared_place() const {
  return zero_points_place() + std::int64_t{type_->scales_in_block()} * type_->zero_point_bytes();
}

std::int64_t BlockLayout::subscale_bytes() const {
  const int bits = subscale_fields() * type_->subscale_bits;
  return bits <= codes_->spare_bits() ? 0 : ceil_div(bits, 8);
}

Shape BlockLayout::packed_shape() const {
  return {product(weights_.shape(), 0, weights_.rank() - 2) * panels(), blocks() * block_bytes()};
}

void BlockLayout::pack_block(const io::BlockParts& parts, const FieldWriter& block) const {
  const std::int64_t scale_size = type_->scale_bytes();
  const std::int64_t zero_size = type_->zero_point_bytes();
  for (std::int64_t i = 0; i < type_->scales_in_block(); ++i) {
    std::memcpy(block.element(i * scale_size, scale_size), &parts.scales[i * scale_size], scale_size);
    std::memcpy(block.element(zero_points_place() + i * zero_size, zero_size), &parts.zero_points[i * zero_size],
                zero_size);
  }
  codes_->pack_shared(parts, block.from(shared_place()));
  const std::int64_t subscales_size = subscale_bytes();
  const std::int64_t subblock_size = subscales_size + codes_->own_bytes();
  const std::int64_t subblocks = subblocks_in_block();
  const std::int64_t groups = groups_in_subblock();
  FieldWriter out = block.from(subblock_place(std::int64_t{0}));
  for (std::int64_t subblock = 0; subblock < subblocks; ++subblock, out = out.from(subblock_size)) {
    unsigned subscales = 0;
    for (std::int64_t group = (subblock + 1) * groups; type_->subscale_bits > 0 && group-- > subblock * groups;) {
      if (type_->zero_point == ZeroPoint::offset)
        subscales = subscales << type_->subscale_bits | parts.offset_subscales[group];
      subscales = subscales << type_->subscale_bits | parts.subscales[group];
    }
    if (subscales_size == 1) out.write(0, static_cast<std::uint8_t>(subscales));
    if (subscales_size == 2) out.write(0, static_cast<std::uint16_t>(subscales));
    codes_->pack(parts, subblock, subscales_size == 0 ? subscales : 0, out.from(subscales_size));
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
        pack_block(parts, {out, width_, column});
      }
    }
  };
  share_out(result.shape()[0], ceil_div(kBytesWorthAThread, panel_bytes), [&](std::size_t first, std::size_t some) {
    for (std::size_t panel = first; panel < first + some; ++panel) pack_panel(static_cast<std::int64_t>(panel));
  });
  return result;
}

BlockLayout BlockLayout::of(const graph::Node& packing) {
  return {packing.inputs[0], packing.get(kPanelWidthAttr), static_cast<int>(packing.get(kLoweringAttr)),
          packing.has(kLoneCodesAttr)};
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
  graph::Attributes attributes{{kPanelWidthAttr, width_}, {kLoweringAttr, lowering_}};
  if (has_lone_codes_) attributes.set(kLoneCodesAttr, true);
  return weights_.graph().add({&kPackBlocks, {weights_}, attributes}).output();
}

}  // namespace planish::kernels
