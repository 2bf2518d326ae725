#include "compiler/kernels/gemm/block_layout.h"

#include "base/error.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/primitives.h"
#include "io/bytes.h"
#include "io/quant/parallel.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::Expr;

namespace {

constexpr int kPanelVectors = 2;
constexpr std::uint32_t kEachByte = 0x01010101;

/// Some bits of every code of a run. Its word number w holds those of the codes' words from w * share() on.
struct Plane {
  int bits;
  int shift;       ///< Of those bits in a code.
  int first_word;  ///< In the run.

  int share() const { return 8 / bits; }
  std::uint32_t mask() const { return ((1U << bits) - 1) * kEachByte; }
};

template <class Visit>
void for_each_plane(int code_bits, const Visit& visit) {
  int done = 0;
  for (const int bits : {8, 4, 2, 1}) {
    if ((code_bits & bits) == 0) continue;
    visit(Plane{bits, done, done});
    done += bits;
  }
}

int lowering_for(const Target& target, const io::IntegerForm& form) {
  return multiplies_signed_bytes(target) && form.highest_level() > INT8_MAX ? -INT8_MIN : 0;
}

}  // namespace

BlockLayout::BlockLayout(Value weights, std::int64_t width, int lowering)
    : weights_(weights), form_(io::integer_form(weights.dtype())), width_(width), lowering_(lowering) {}

BlockLayout::BlockLayout(const Target& target, Value weights)
    : BlockLayout(weights, std::int64_t{kPanelVectors} * target.float_lanes(),
                  lowering_for(target, *io::integer_form(weights.dtype()))) {}

void BlockLayout::pack_block(const io::BlockParts& parts, std::int64_t column, std::byte* block) const {
  io::store(block + 2 * column, parts.scale);
  if (form_->has_offset) io::store(block + 2 * (width_ + column), parts.offset);
  const std::uint32_t flipped = form_->levels.empty() ? lowering_ * kEachByte : 0;
  const std::int64_t steps_size = step_bytes();
  std::byte* out = block + header_bytes();
  for (std::int64_t run = 0; run < runs_in_block(); ++run, out += run_bytes()) {
    unsigned steps = 0;
    for (std::int64_t group = (run + 1) * groups_in_run(); steps_size > 0 && group-- > run * groups_in_run();) {
      if (form_->has_offset) steps = steps << form_->step_bits | parts.offset_steps[group];
      steps = steps << form_->step_bits | parts.steps[group];
    }
    if (steps_size == 1) io::store(out + column, static_cast<std::uint8_t>(steps));
    if (steps_size == 2) io::store(out + 2 * column, static_cast<std::uint16_t>(steps));
    const auto codes = io::load<std::array<std::uint32_t, kWordsInRun>>(&parts.codes[run * kRunLength]);
    for_each_plane(form_->bits, [&](const Plane& plane) {
      for (int word = 0; word < plane.bits; ++word) {
        std::uint32_t bits = 0;
        for (int part = 0; part < plane.share(); ++part)
          bits |= (codes[word * plane.share() + part] >> plane.shift & plane.mask()) << part * plane.bits;
        io::store(out + width_ * steps_size + ((plane.first_word + word) * width_ + column) * kWordLength,
                  bits ^ flipped);
      }
    });
  }
}

Tensor BlockLayout::pack(const Tensor& weights) const {
  constexpr std::int64_t kBytesWorthAThread = 1 << 18;
  Tensor result(DType::u8, {panels(), panel_bytes()});
  const std::int64_t rows = weights.shape()[0];
  const std::int64_t count = blocks();
  const std::int64_t stored_bytes = info(form_->dtype).block_bytes;
  const auto* stored = reinterpret_cast<const std::uint8_t*>(weights.buffer().data());
  const auto pack_panel = [&](std::int64_t panel) {
    std::byte* out = result.mutable_data() + panel * panel_bytes();
    for (std::int64_t block = 0; block < count; ++block, out += block_bytes()) {
      io::BlockParts parts{};
      // Columns beyond the last repeat it.
      for (std::int64_t column = 0, row = panel * width_; column < width_; ++column, ++row) {
        if (row < rows) form_->take_apart(stored + (row * count + block) * stored_bytes, parts);
        pack_block(parts, column, out);
      }
    }
  };
  io::quant::share_out(panels(), ceil_div(kBytesWorthAThread, panel_bytes()), [&](std::size_t first, std::size_t some) {
    for (std::size_t panel = first; panel < first + some; ++panel) pack_panel(static_cast<std::int64_t>(panel));
  });
  return result;
}

BlockLayout BlockLayout::of(const graph::Node& packing) {
  return {packing.inputs[0], packing.get<std::int64_t>("width"),
          static_cast<int>(packing.get<std::int64_t>("lowering"))};
}

const graph::OpDef kPackBlocks{
    .name = "pack_blocks",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      const BlockLayout layout = BlockLayout::of(node);
      return {{DType::u8, {layout.panels(), layout.panel_bytes()}}};
    },
    .reference =
        [](const graph::ReferenceCall& call) { return std::vector{BlockLayout::of(call.node).pack(call.inputs[0])}; },
};

Value BlockLayout::packed() const {
  return weights_.graph()
      .add({&kPackBlocks, {weights_}, {{"width", width_}, {"lowering", std::int64_t{lowering_}}}})
      .output();
}

Unpacker::Unpacker(Kernel& kernel, const BlockLayout& layout, Expr block, Dim column, int lanes)
    : kernel_(kernel), layout_(layout), block_(std::move(block)), column_(std::move(column)), lanes_(lanes) {
  const auto half_at = [&](std::int64_t byte) {
    return kernel.builder().let(widened(kernel.builder(), kernel.target(), read(DType::f16, byte)), "scale");
  };
  whole_ = {half_at(0), layout.form().has_offset ? half_at(2 * layout.width()) : Expr()};
}

Expr Unpacker::read(DType dtype, const Dim& byte) const {
  const Expr start = loop::address(block_, byte + column_ * size_of(dtype));
  return loop::load(loop::bit_cast(start, loop::Type::pointer_to(dtype)), loop::ramp(Dim(0), 1, lanes_));
}

Expr Unpacker::levels_of(const Expr& codes) const {
  const std::span<const std::uint8_t> levels = layout_.form().levels;
  if (levels.empty()) return codes;
  const int count = kWordLength * lanes_;
  std::vector<std::uint8_t> repeated(std::max<std::size_t>(count, levels.size()));
  for (std::size_t i = 0; i < repeated.size(); ++i) repeated[i] = levels[i % levels.size()] - layout_.lowering_;
  const Value table = ops::constant(kernel_.result().graph(), Tensor::of(DType::u8, {std::ssize(repeated)}, repeated));
  const Expr memory = kernel_.locate(table, {0}).first;
  const Expr positions = loop::bit_cast(codes, {DType::u8, count});
  return loop::bit_cast(lanes_ == 1 ? loop::load(memory, loop::cast(positions, DType::i64))
                                    : loop::look_up(loop::load(memory, loop::ramp(Dim(0), 1, count)), positions),
                        codes.type());
}

Expr Unpacker::word(const Dim& run, int number) const {
  const auto constant = [](std::int64_t value) { return loop::integer_literal({DType::u32}, value); };
  Expr codes;
  for_each_plane(layout_.form().bits, [&](const Plane& plane) {
    const std::int64_t stored = plane.first_word + number / plane.share();
    Expr bits = read(DType::u32, run_start(run) + layout_.width() * (layout_.step_bytes() + stored * kWordLength));
    const int rise = plane.shift - number % plane.share() * plane.bits;
    bits = rise < 0 ? loop::shift_right(bits, constant(-rise)) : loop::shift_left(bits, constant(rise));
    bits = bits & constant(plane.mask() << plane.shift);
    codes = codes ? codes | bits : bits;
  });
  return kernel_.builder().let(loop::bit_cast(levels_of(codes), {DType::i32, lanes_}), "levels");
}

Unpacker::Factors Unpacker::factors(const Dim& run, int group) const {
  const io::IntegerForm& form = layout_.form();
  if (form.step_bits == 0) return whole_;
  const Expr steps = loop::cast(read(layout_.step_bytes() == 1 ? DType::u8 : DType::u16, run_start(run)), DType::i32);
  const auto stepped = [&](const Expr& whole, int field, int zero) {
    const auto constant = [](std::int64_t value) { return loop::integer_literal({DType::i32}, value); };
    Expr step = loop::shift_right(steps, constant(std::int64_t{field} * form.step_bits));
    if (field + 1 < layout_.step_fields()) step = step & constant((1 << form.step_bits) - 1);
    return kernel_.builder().let(whole * loop::cast(step - constant(zero), DType::f32), "factor");
  };
  if (!form.has_offset) return {stepped(whole_.scale, group, form.step_zero)};
  const Expr scale = stepped(whole_.scale, 2 * group, form.step_zero);
  return {scale, stepped(whole_.offset, 2 * group + 1, 0)};
}

}  // namespace planish::kernels
