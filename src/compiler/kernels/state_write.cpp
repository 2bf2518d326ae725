// Writes rows into a KV cache or a recurrent state, in place. The graph has checked that the places exist and differ,
// so threads can write them in any order.
#include <numeric>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/state.h"
#include "ir/loop/convert.h"

namespace planish::kernels {
namespace {

/// The page or slot of a row, and its offset there if it has one.
Shape read_place(Kernel& kernel, const graph::Node& write, const Dim& row) {
  const std::vector<graph::Value>& operands = write.inputs;
  Evaluator evaluator(kernel);
  Shape place;
  for (std::size_t i = 2; i < operands.size(); ++i)
    place.push_back(evaluator.index(evaluator.read(operands[i], {row})));
  return place;
}

Shape index_in_state(const graph::Node& write, const Shape& place, Shape index) {
  index[0] = place[0];
  if (place.size() > 1) index.insert(index.begin() + write.get(graph::kAxisAttr), place[1]);
  return index;
}

/// Copies the elements at `index` of the rows into the state.
void write_elements(Kernel& kernel, const Shape& place, const Shape& index, const Lanes& lanes) {
  Evaluator evaluator(kernel, lanes);
  const loop::PrimExpr values = evaluator.read(kernel.anchor()->inputs[1], index);
  evaluator.store(kernel.output().pointer, kernel.output().at(index_in_state(*kernel.anchor(), place, index)),
                  loop::convert(kernel.builder(), values, kernel.result().dtype()));
}

/// `start` is a row's number, which may be followed by an index along its first axis.
void write_row(Kernel& kernel, const Shape& start) {
  loop::Builder& builder = kernel.builder();
  const Shape& shape = kernel.anchor()->inputs[1].shape();
  const Shape place = read_place(kernel, *kernel.anchor(), start[0]);
  if (shape.size() == 1) {
    write_elements(kernel, place, start, {});
    return;
  }
  builder.for_each_index("part", {shape.begin() + std::ssize(start), shape.end() - 1}, [&](const Shape& part) {
    for_each_vector(builder, shape.back(), kernel.lanes(), [&](const Dim& first, const Lanes& lanes) {
      write_elements(kernel, place, joined(joined(start, part), {first + lanes.lane()}), lanes);
    });
  });
}

/// The elements of a row that a GPU's thread writes at once.
int elements_written_together(const Kernel& kernel, const graph::Node& write) {
  const graph::Value rows = write.inputs[1];
  const bool is_transposed = write.get(graph::kAxisAttr) == write.output().rank() - 1;
  if (rows.rank() == 1 || is_transposed || kernel.computes(rows)) return 1;
  return static_cast<int>(
      std::gcd<std::int64_t>(rows.dim(-1).constant(), loop::kWidestAccess / size_of(write.output().dtype())));
}

/// One launch does all the writes of the kernel, such as a layer's keys and values. Each has blocks of its own.
void write_on_gpu(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  std::vector<const graph::Node*> writes = kernel.group().nodes;
  std::erase_if(writes, [](const graph::Node* node) { return node->op != &ops::kWriteRows; });
  std::vector<Shape> grids;
  Shape first_blocks{0};
  for (const graph::Node* write : writes) {
    Shape& grid = grids.emplace_back(write->inputs[1].shape());
    grid.back() = grid.back() / elements_written_together(kernel, *write);
    first_blocks.push_back(builder.let_index(first_blocks.back() + ceil_div(product(grid), gpu::kBlockThreads)));
  }
  const auto write_run = [&](const graph::Node& write, Shape index) {
    const int width = elements_written_together(kernel, write);
    const Lanes lanes{width, width};
    const Shape place = read_place(kernel, write, index[0]);
    index.back() = index.back() * width + lanes.lane();
    Evaluator evaluator(kernel, lanes);
    const loop::PrimExpr values = evaluator.read(write.inputs[1], index);
    const auto [pointer, position] = kernel.locate(write.output(), index_in_state(write, place, index));
    evaluator.store(pointer, position, loop::convert(builder, values, write.output().dtype()));
  };
  builder.launch(first_blocks.back(), gpu::kBlockThreads, [&](const Dim& block, const Dim& thread) {
    for (std::size_t i = 0; i < writes.size(); ++i) {
      const Dim number = (block - first_blocks[i]) * gpu::kBlockThreads + thread;
      builder.branch(loop::in_range(number, product(grids[i])), [&] {
        const Dim own = gpu::known_below(builder, number, product(grids[i]));
        write_run(*writes[i], gpu::split_block(builder, own, grids[i]));
      });
    }
  });
}

}  // namespace

std::string generate_state_write(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Shape& shape = kernel.anchor()->inputs[1].shape();
  if (kernel.target().has_gpu()) {
    write_on_gpu(kernel);
    return "in place";
  }
  // Neighbouring positions of a page share cache lines, so one thread takes a page's worth of rows.
  const bool has_offsets = kernel.anchor()->inputs.size() > 3;
  // A slot can be megabytes, so threads share even one.
  const Shape starts(shape.begin(), shape.begin() + (!has_offsets && shape.size() > 2 ? 2 : 1));
  const std::int64_t per_task =
      std::max(has_offsets ? graph::kPagePositions : 1, kTaskCycles / kernel.typical(product(shape, starts.size())));
  for_each_in_tasks(builder, product(starts), per_task,
                    [&](const Dim& number, const Dim& /*worker*/) { write_row(kernel, unflatten(number, starts)); });
  return "in place";
}

}  // namespace planish::kernels
