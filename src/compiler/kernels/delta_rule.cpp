// The gated delta rule, a row at a time. The chunked form would suit matrix units, but its sums depend on where a run
// ends, whereas this one gives a token the same bits in a prompt as alone.
#include "ir/graph/delta_rule.h"

#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;
using ops::kDeltaPanelColumns;

/// Takes some columns of one head's matrix through the rows of one sequence: a panel on a CPU, and one column in a
/// GPU's thread. The matrix is updated in the node's second result.
class DeltaRuleWriter : KernelWriter {
 public:
  explicit DeltaRuleWriter(Kernel& kernel)
      : KernelWriter(kernel),
        operands_(ops::DeltaRuleOperands::of(*kernel.anchor())),
        before_(kernel.operand(operands_.memory, Kernel::Need::dense)),
        after_(kernel.operand(kernel.anchor()->output(1), Kernel::Need::dense)),
        queries_(kernel.operand(operands_.queries, Kernel::Need::any_strides)),
        keys_(kernel.operand(operands_.keys, Kernel::Need::any_strides)),
        width_(kernel.target().has_gpu() ? 1 : kDeltaPanelColumns) {}

  /// `index` is the sequence, the head, the panel and the first column in it.
  void write(const Shape& index) {
    Evaluator scalars(kernel_);
    const Dim& rows = operands_.values.dim(0);
    const Dim first = scalars.read_clamped(operands_.starts, {index[0]}, 0, rows);
    const Dim end = scalars.read_clamped(operands_.starts, {index[0] + 1}, first, rows);
    const Dim slot = scalars.read_position(operands_.slots, {index[0]}, operands_.memory.dim(0));
    head_ = index[1];
    column_ = builder_.let_index(index[2] * kDeltaPanelColumns + index[3]);
    matrix_ = builder_.let(after_.address({index[0], head_, index[2], 0, index[3]}), "matrix");
    const PrimExpr old = builder_.let(before_.address({slot, head_, index[2], 0, index[3]}), "old");
    const auto copy = [&] {
      builder_.for_each("i", key_length(),
                        [&](const Dim& i) { builder_.store(matrix_, at(i), loop::load(old, at(i))); });
    };
    builder_.branch(loop::less(first, end), [&] { write_rows(old, first, end); }, copy);
  }

 private:
  const Dim& key_length() const { return operands_.keys.dim(2); }
  PrimExpr zeros() const { return loop::literal({ElementType::f32, width_}, 0); }
  PrimExpr at(const Dim& i) const {
    return width_ == 1 ? PrimExpr(i * kDeltaPanelColumns) : loop::ramp(i * kDeltaPanelColumns, 1, width_);
  }
  PrimExpr element(const View& heads, const Dim& row, const Dim& i) const {
    return loop::load(heads.pointer, heads.at({row, head_ % operands_.keys.dim(1), i}));
  }

  void write_rows(const PrimExpr& old, const Dim& first, const Dim& end) {
    const PrimExpr is_new = builder_.let(loop::less(Evaluator(kernel_).read(operands_.positions, {first}), Dim(1)));
    const PrimExpr recalled = builder_.mutable_variable(zeros(), "recalled");
    builder_.for_each("i", key_length(), [&](const Dim& i) {
      const PrimExpr line = builder_.let(loop::select(is_new, zeros(), loop::load(old, at(i))));
      builder_.store(matrix_, at(i), line);
      builder_.assign(recalled, loop::multiply_add(element(keys_, first, i), line, recalled));
    });
    builder_.for_range("row", first, end,
                       [&](const Dim& row) { write_row(row, builder_.let_index(min(row + 1, end - 1)), recalled); });
  }

  /// `recalled` is the product of this row's key with the matrix. The pass that updates the matrix also computes that
  /// for the `next` row, so a row reads the matrix once.
  void write_row(const Dim& row, const Dim& next, const PrimExpr& recalled) {
    const Dim& length = operands_.values.dim(2);
    const bool is_whole = length % kDeltaPanelColumns == 0;
    const Lanes lanes{width_, is_whole || width_ == 1 ? Dim(width_) : length - column_};
    const Shape index{row, head_, column_ + lanes.lane()};
    const auto if_in_head = [&](const loop::Builder::Body& body) {
      builder_.branch(is_whole || width_ > 1 ? loop::boolean(true) : loop::less(column_, length), body);
    };
    const PrimExpr value = builder_.mutable_variable(zeros(), "value");
    if_in_head([&] { builder_.assign(value, Evaluator(kernel_, lanes).read(operands_.values, index) + zeros()); });
    Evaluator scalars(kernel_);
    const PrimExpr decay = builder_.let(scalars.read(operands_.decays, {row, head_}), "decay");
    const PrimExpr change = builder_.let(
        scalars.read(operands_.strengths, {row, head_}) * loop::multiply_add(-decay, recalled, value), "change");
    const PrimExpr result = builder_.mutable_variable(zeros(), "result");
    builder_.assign(recalled, zeros());
    builder_.for_each("i", key_length(), [&](const Dim& i) {
      const PrimExpr line =
          builder_.let(loop::multiply_add(decay, loop::load(matrix_, at(i)), element(keys_, row, i) * change));
      builder_.store(matrix_, at(i), line);
      builder_.assign(result, loop::multiply_add(element(queries_, row, i), line, result));
      builder_.assign(recalled, loop::multiply_add(element(keys_, next, i), line, recalled));
    });
    if_in_head([&] { Evaluator(kernel_, lanes).store(kernel_.output().pointer, kernel_.output().at(index), result); });
  }

  ops::DeltaRuleOperands operands_;
  View before_;
  View after_;
  View queries_;
  View keys_;
  int width_;
  Dim head_;
  Dim column_;
  PrimExpr matrix_;
};

}  // namespace

std::string generate_delta_rule(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  DeltaRuleWriter writer(kernel);
  const Shape& memory = kernel.anchor()->types[1].shape;
  const Shape panels(memory.begin(), memory.begin() + 3);
  if (kernel.target().has_gpu()) {
    gpu::for_each_element(builder, joined(panels, {kDeltaPanelColumns}), [&](const Shape& at) { writer.write(at); });
    return "a thread for each column";
  }
  builder.for_threads("panel", product(panels), [&](const Dim& panel, const Dim& /*worker*/) {
    writer.write(joined(unflatten(panel, panels), {0}));
  });
  return "a panel at a time";
}

}  // namespace planish::kernels
