// Writes rows into a KV cache or a recurrent state, in place. The graph has checked that the places exist and differ,
// so threads can write them in any order.
#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/state.h"
#include "ir/loop/convert.h"

namespace planish::kernels {
namespace {

/// The page or slot of a row, and its offset there if it has one.
Shape read_place(Kernel& kernel, const Dim& row) {
  const std::vector<graph::Value>& operands = kernel.anchor()->inputs;
  Evaluator evaluator(kernel);
  Shape place;
  for (std::size_t i = 2; i < operands.size(); ++i)
    place.push_back(evaluator.index(evaluator.read(operands[i], {row})));
  return place;
}

/// Copies the elements at `index` of the rows into the state.
void write_elements(Kernel& kernel, const Shape& place, Shape index, const Lanes& lanes) {
  Evaluator evaluator(kernel, lanes);
  const loop::PrimExpr values = evaluator.read(kernel.anchor()->inputs[1], index);
  index[0] = place[0];
  if (place.size() > 1) index.insert(index.begin() + kernel.anchor()->get(graph::kAxisAttr), place[1]);
  evaluator.store(kernel.output().pointer, kernel.output().at(index),
                  loop::convert(kernel.builder(), values, kernel.result().dtype()));
}

void write_row(Kernel& kernel, const Dim& row) {
  loop::Builder& builder = kernel.builder();
  const Shape& shape = kernel.anchor()->inputs[1].shape();
  const Shape place = read_place(kernel, row);
  if (shape.size() == 1) {
    write_elements(kernel, place, {row}, {});
    return;
  }
  builder.for_each_index("part", {shape.begin() + 1, shape.end() - 1}, [&](const Shape& part) {
    for_each_vector(builder, shape.back(), kernel.lanes(), [&](const Dim& first, const Lanes& lanes) {
      write_elements(kernel, place, joined(joined({row}, part), {first + lanes.lane()}), lanes);
    });
  });
}

}  // namespace

std::string generate_state_write(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Shape& shape = kernel.anchor()->inputs[1].shape();
  if (kernel.target().has_gpu()) {
    gpu::for_each_element(builder, shape,
                          [&](const Shape& index) { write_elements(kernel, read_place(kernel, index[0]), index, {}); });
    return "in place";
  }
  // Neighbouring positions of a page share cache lines, so one thread takes a page's worth of rows.
  const bool has_offsets = kernel.anchor()->inputs.size() > 3;
  const std::int64_t rows_in_task =
      std::max(has_offsets ? graph::kPagePositions : 1, kTaskCycles / kernel.typical(product(shape, 1)));
  for_each_in_tasks(builder, shape[0], rows_in_task,
                    [&](const Dim& row, const Dim& /*worker*/) { write_row(kernel, row); });
  return "in place";
}

}  // namespace planish::kernels
