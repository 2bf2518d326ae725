#include "compiler/kernels/gemm/footprint.h"

#include <bit>

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {
namespace {

std::int64_t elements_in_line(const Footprint& footprint) {
  return kCacheLineBytes / size_of(footprint.pointer.type().element);
}

std::int64_t next_power_of_two(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

std::vector<Footprint> epilogue_footprints(Kernel& kernel, const Shape& first, const Shape& second,
                                           std::int64_t length) {
  const auto starts = epilogue_places(kernel, first);
  const auto nexts = epilogue_places(kernel, second);
  std::vector<Footprint> footprints(starts.size());
  std::ranges::transform(starts, nexts, footprints.begin(), [&](const auto& start, const auto& next) {
    return Footprint{kernel.builder().let(std::apply(loop::address, start), "footprint"),
                     kernel.builder().let_index(next.second - start.second, "pitch"), length};
  });
  return footprints;
}

Footprint piece_of(const Footprint& whole, const Dim& piece, std::int64_t pieces) {
  const std::int64_t length = round_up(ceil_div(whole.length, pieces), elements_in_line(whole));
  return {loop::address(whole.pointer, piece * length), whole.pitch, length};
}

void prefetch_share(loop::Builder& builder, const Footprint& footprint, int rows, const Dim& step, std::int64_t steps) {
  // Lines are counted down the rows first. With powers of two, finding one takes only shifts and masks.
  const std::int64_t height = next_power_of_two(rows);
  const std::int64_t lines = height * ceil_div(footprint.length, elements_in_line(footprint));
  const std::int64_t lines_per_step = next_power_of_two(ceil_div(lines, steps));
  const std::int64_t steps_per_line = next_power_of_two(steps / lines / 2 + 1);
  const auto offset_of = [&](const Dim& line) {
    return line % height * footprint.pitch + line / height * elements_in_line(footprint);
  };
  builder.branch(loop::equal(step % steps_per_line, Dim(0)), [&] {
    const Dim first = builder.let_index(step / steps_per_line * lines_per_step, "line");
    const loop::PrimExpr start = builder.let(loop::address(footprint.pointer, offset_of(first)), "ahead");
    for (std::int64_t line = 0; line < lines_per_step; ++line) builder.prefetch(loop::address(start, offset_of(line)));
  });
}

}  // namespace planish::kernels
