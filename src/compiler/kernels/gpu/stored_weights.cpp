// Plain schedules for ops::StoredWeights. A matmul without experts is tiled like any other, in product.cpp.
#include "ir/graph/stored_weights.h"

#include "base/quantization.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The index of `matrix` without its last two axes, for the result's row `row`.
Shape chosen_matrix(Kernel& kernel, Evaluator& evaluator, const Shape& row) {
  const ops::StoredWeights weights = ops::stored_weights_of(*kernel.anchor());
  return weights.experts ? Shape{evaluator.read_position(weights.experts, row, weights.matrix.dim(0))} : Shape();
}

PrimExpr weight_at(Evaluator& evaluator, Value matrix, const Shape& expert, const Dim& row, const Dim& k) {
  return loop::convert(evaluator.builder(), evaluator.read(matrix, joined(expert, {row, k})), ElementType::f32);
}

}  // namespace

Value stored_matrix(const Kernel& kernel) {
  const Value matrix = ops::stored_weights_of(*kernel.anchor()).matrix;
  if (is_half(matrix.dtype())) return matrix;
  // An affine type may have scales of f32 or bf16, whose range f16 lacks.
  const bool suits_f16 = rounds_operands(*kernel.anchor(), kernel.options()) && !is_affine(matrix.dtype());
  return ops::recode(matrix, suits_f16 ? ElementType::f16 : ElementType::f32);
}

std::string generate_stored_gather(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value matrix = stored_matrix(kernel);
  for_each_element(builder, kernel.anchor()->output().shape(), [&](const Shape& index) {
    Evaluator evaluator(kernel);
    const Shape row = leading_axes(index);
    const Dim position = evaluator.read_position(kernel.anchor()->inputs[1], row, matrix.dim(-2));
    const PrimExpr weight = weight_at(evaluator, matrix, chosen_matrix(kernel, evaluator, row), position, index.back());
    evaluator.finish_anchor(index, builder.let(weight), {});
  });
  return fmt::format("rows of {}", name_of(matrix.dtype()));
}

std::string generate_expert_matmul(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value matrix = stored_matrix(kernel);
  for_each_element(builder, kernel.anchor()->output().shape(), [&](const Shape& index) {
    Evaluator evaluator(kernel);
    const Shape row = leading_axes(index);
    const Shape expert = chosen_matrix(kernel, evaluator, row);
    const auto term = [&](graph::Elements& elements, const Shape& k) {
      Evaluator inner(kernel);
      return elements.read(kernel.anchor()->inputs[0], joined(row, k)) *
             weight_at(inner, matrix, expert, index.back(), k[0]);
    };
    const PrimExpr sum = evaluator.reduce(graph::Reduction::sum, ElementType::f32, {matrix.dim(-1)}, term);
    evaluator.finish_anchor(index, builder.let(sum), {});
  });
  return "a thread an element, by expert";
}

}  // namespace planish::kernels::gpu
