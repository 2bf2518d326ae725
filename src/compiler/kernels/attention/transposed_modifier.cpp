#include "compiler/kernels/attention/transposed_modifier.h"

#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;

namespace {

/// The values that the score modifier reads for each query and each key, such as a bias by relative position.
std::vector<Value> captured_matrices(const AttentionAccess& access) {
  const graph::Node& node = *access.kernel().anchor();
  std::vector<Value> matrices;
  std::ranges::copy_if(std::span(node.inputs).subspan(ops::first_capture(node)), std::back_inserter(matrices),
                       [](Value x) { return x.rank() >= 2 && x.dim(-1) != 1 && x.dim(-2) != 1; });
  return matrices;
}

View with_contiguous_queries(Kernel& kernel, Value matrix) {
  const Value swapped = ops::move_axis(matrix, matrix.rank() - 1, matrix.rank() - 2);
  View view = kernel.operand(swapped, Kernel::Need::any_strides);
  if (view.strides.back() != 0) view = kernel.operand(swapped, Kernel::Need::contiguous_rows);
  std::swap(view.strides[matrix.rank() - 1], view.strides[matrix.rank() - 2]);
  return view;
}

}  // namespace

bool suits_queries_in_lanes(const AttentionAccess& access) {
  const Kernel& kernel = access.kernel();
  // A matrix that is computed during the run is transposed in each run, which pays only if several heads share it.
  const auto is_cheap = [&](Value matrix) {
    return matrix.stage() != graph::ValueStage::run ||
           2 * kernel.typical(product(matrix.shape())) <= kernel.typical(product(access.scores_shape()));
  };
  const auto is_lookup = [](const graph::Node& node) { return node.op->kind == graph::OpKind::lookup; };
  return std::ranges::all_of(captured_matrices(access), is_cheap) &&
         std::ranges::none_of(kernel.anchor()->regions[0]->nodes(), is_lookup);
}

AttentionAccess::CapturedViews transposed_captures(const AttentionAccess& access) {
  AttentionAccess::CapturedViews views;
  for (const Value matrix : captured_matrices(access)) views[matrix] = with_contiguous_queries(access.kernel(), matrix);
  return views;
}

}  // namespace planish::kernels
