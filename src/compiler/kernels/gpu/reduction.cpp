// A team of threads for each result, and several blocks too if the results are few.
#include <bit>

#include "compiler/kernels/gpu/elements.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The axes that the anchor reduces have their extents, and the others 1.
Shape reduced_axes(const graph::Node& node) {
  Shape extents = node.inputs[0].shape();
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == node.types[0].shape[axis]) extents[axis] = 1;
  }
  return extents;
}

bool reduces_neighbours(const graph::Node& node) {
  const Shape& shape = node.inputs[0].shape();
  const auto last = std::ranges::find_if(shape.rbegin(), shape.rend(), [](const Dim& extent) { return extent != 1; });
  return last != shape.rend() && node.types[0].shape.rbegin()[last - shape.rbegin()] == 1;
}

}  // namespace

bool suits_teams(const Kernel& kernel) {
  constexpr std::int64_t kShort = 32;
  const graph::Node& node = *kernel.anchor();
  if (kernel.options().level < 2 || provably_at_most(product(reduced_axes(node)), kShort)) return false;
  return reduces_neighbours(node) ||
         kernel.typical(product(node.types[0].shape)) < std::int64_t{kBlockThreads} * kernel.target().gpu.units;
}

std::string generate_reduction(Kernel& kernel) {
  constexpr std::int64_t kWarp = 32;
  constexpr std::int64_t kFewestTermsEach = 32;
  loop::Builder& builder = kernel.builder();
  const graph::Node& node = *kernel.anchor();
  const Value x = node.inputs[0];
  const Shape& shape = node.types[0].shape;
  const Shape extents = reduced_axes(node);
  const Dim length = product(extents);
  const Dim results = product(shape);

  // Neighbouring threads read neighbouring elements.
  const bool along = reduces_neighbours(node);
  const int size =
      along ? team_size_for(kernel.plentiful(length))
            : kBlockThreads / static_cast<int>(std::bit_ceil<std::uint64_t>(std::min(kernel.typical(results), kWarp)));
  const int teams = kBlockThreads / size;
  const Dim blocks = ceil_div(results, teams);
  const Dim wanted = max(min(2 * kernel.target().gpu.units / max(blocks, 1), length / (size * kFewestTermsEach)), 1);
  const PartialResults parts(kernel, wanted, x.dtype());
  const PartialResults whole(kernel, 1, x.dtype());

  const Shape grid{builder.let_index(wanted, "parts"), builder.let_index(blocks, "blocks")};
  // Free sizes may turn out too small to split, and then one launch does it all.
  const PrimExpr is_split = loop::less(Dim(1), grid[0]);
  const Dim share = builder.let_index(ceil_div(length, grid[0]), "share");
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    const Shape place = split_block(builder, block, grid);
    Team team(kernel, thread, size, along ? Team::Neighbours::members : Team::Neighbours::teams);
    const Dim wanted_result = place[1] * teams + team.number();
    const Shape index = split_number(builder, builder.let_index(min(wanted_result, results - 1)), shape);
    const Dim first = place[0] * share;
    const PrimExpr total = team.reduce(node.get(graph::kReductionAttr), x.dtype(),
                                       builder.let_index(max(min(share, length - first), 0)), [&](const Dim& number) {
                                         Shape source = unflatten(builder.let_index(first + number), extents);
                                         for (int axis = 0; axis < x.rank(); ++axis) {
                                           if (extents[axis] == 1) source[axis] = index[axis];
                                         }
                                         return Evaluator(kernel).read(x, source);
                                       });
    builder.branch(loop::both(loop::less(wanted_result, results), loop::equal(team.member(), Dim(0))), [&] {
      builder.branch(is_split, [&] { parts.deliver(place[0], index, total); }, [&] { whole.deliver(0, index, total); });
    });
  });
  builder.branch(is_split, [&] { parts.combine(node.get(graph::kReductionAttr)); });
  return fmt::format("teams of {}", size);
}

}  // namespace planish::kernels::gpu
