#include "compiler/kernels/attention/bf16_operands.h"

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/passes/allow_rounding.h"
#include "ir/loop/convert.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// Only a trial gets here without the instruction.
PrimExpr in_bf16(Kernel& kernel, const PrimExpr& vector) {
  return kernel.target().narrows_to_bf16() ? loop::narrow_to_bf16(vector)
                                           : loop::convert(kernel.builder(), vector, ElementType::bf16);
}

}  // namespace

bool rounds_to_bf16(const AttentionAccess& access) {
  const Kernel& kernel = access.kernel();
  return kernel.anchor()->has(passes::kMayRoundAttr) && kernel.options().precision == ElementType::bf16 &&
         kernel.options().rounding_target().has_dot_product(ElementType::bf16) && access.depth() % 2 == 0;
}

PrimExpr bf16_pairs(Kernel& kernel, const PrimExpr& first, const PrimExpr& second) {
  const int lanes = first.lanes();
  const PrimExpr pairs = loop::shuffle({in_bf16(kernel, first), in_bf16(kernel, second)}, 2 * lanes,
                                       [&](int lane) { return lane % 2 * lanes + lane / 2; });
  return loop::bit_cast(pairs, {ElementType::f32, lanes});
}

View keys_in_bf16(Kernel& kernel, const RowsOfHead& keys) {
  const int lanes = kernel.lanes();
  const std::int64_t pitch = round_up(keys.columns, lanes);
  View copy{kernel.scratch(keys.most * pitch, keys.worker, ElementType::bf16), 0, {pitch, 1}};
  kernel.builder().for_each("key", keys.count, [&](const Dim& key) {
    for (std::int64_t k = 0; k < keys.columns; k += lanes) {
      const PrimExpr values = load_widened(kernel, keys.rows, key, k, {lanes, keys.columns - k});
      kernel.builder().store(copy.pointer, loop::ramp(copy.at({key, k}), 1, lanes), in_bf16(kernel, values));
    }
  });
  return copy;
}

View values_in_bf16(Kernel& kernel, const RowsOfHead& values) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const std::int64_t pitch = round_up(values.columns, lanes);
  const PrimExpr copy = kernel.scratch(ceil_div(values.most, 2) * pitch, values.worker);
  builder.for_each("pair", ceil_div(values.count, 2), [&](const Dim& pair) {
    const Dim second = builder.let_index(min(2 * pair + 1, values.count - 1), "key");
    for (std::int64_t column = 0; column < values.columns; column += lanes) {
      const auto of = [&](const Dim& key) {
        return load_widened(kernel, values.rows, key, column, {lanes, values.columns - column});
      };
      builder.store(
          copy, loop::ramp(pair * pitch + column, 1, lanes),
          bf16_pairs(kernel, of(2 * pair), loop::select(loop::less(2 * pair, second), of(second), loop::real(0))));
    }
  });
  return {as_pointer(copy, ElementType::bf16), 0, {2 * pitch, 2}};
}

}  // namespace planish::kernels
