#include "ir/graph/window.h"

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/graph.h"
#include "ir/graph/reference.h"

namespace planish::graph {
namespace {

template <class Range>
bool all_are(const Range& values, std::int64_t expected) {
  return std::ranges::all_of(values, [&](const auto& value) { return value == expected; });
}

}  // namespace

Window Window::square(int rank, std::int64_t size, std::int64_t stride, std::int64_t padding) {
  return {Extents(rank, size), Extents(rank, stride), Extents(rank, 1), Shape(rank, padding), Shape(rank, padding)};
}

bool Window::is_padded() const { return !all_are(pads_before, 0) || !all_are(pads_after, 0); }

Shape Window::source(Shape index, const Shape& tap) const {
  for (int axis = 0; axis < rank(); ++axis) index[axis + 1] = source(axis, index[axis + 1], tap[axis]);
  return index;
}

void Window::check(std::size_t input_rank) const {
  for (const std::size_t size : {strides.size(), dilations.size(), pads_before.size(), pads_after.size()}) {
    if (size != kernel.size())
      throw UserError("the window {} needs a stride, dilation and padding for each axis", str());
  }
  if (kernel.empty() || input_rank != kernel.size() + 2) {
    throw UserError("a {}-d window needs an input of rank {}, not {}", rank(), rank() + 2, input_rank);
  }
  for (int axis = 0; axis < rank(); ++axis) {
    if (std::min({kernel[axis], strides[axis], dilations[axis]}) < 1) {
      throw UserError("the window {} needs positive sizes, strides and dilations", str());
    }
  }
}

Shape Window::output_shape(Graph& graph, const Shape& input) const {
  check(input.size());
  Shape output = input;
  for (int axis = 0; axis < rank(); ++axis) {
    graph.require_at_most(0, min(pads_before[axis], pads_after[axis]), "padding cannot be negative");
    const Dim padded = input[axis + 1] + pads_before[axis] + pads_after[axis];
    graph.require_at_most(span(axis), padded,
                          fmt::format("the window spans {}, more than the padded input's {}", span(axis), padded));
    output[axis + 1] = (padded - span(axis)) / strides[axis] + 1;
  }
  return output;
}

std::string Window::str() const {
  std::string text = join(kernel, "x");
  if (!all_are(strides, 1)) text += " stride " + join(strides, "x");
  if (!all_are(dilations, 1)) text += " dilation " + join(dilations, "x");
  if (is_padded()) text += " pad " + join(pads_before, ",") + "/" + join(pads_after, ",");
  return text;
}

void for_each_tap(const Window& window, const Extents& input, const Extents& output, const SizeValues& sizes,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit) {
  const Extents before = evaluate(window.pads_before, sizes);
  std::int64_t pixel = 0;
  for_each_index({output.begin(), output.end() - 1}, [&](const Extents& at) {
    std::int64_t tap_number = 0;
    for_each_index(window.kernel, [&](const Extents& tap) {
      std::int64_t source = at[0];
      for (int axis = 0; axis < window.rank() && source >= 0; ++axis) {
        const std::int64_t position =
            at[axis + 1] * window.strides[axis] + tap[axis] * window.dilations[axis] - before[axis];
        source = position >= 0 && position < input[axis + 1] ? source * input[axis + 1] + position : -1;
      }
      visit(pixel, tap_number++, source);
    });
    ++pixel;
  });
}

}  // namespace planish::graph
