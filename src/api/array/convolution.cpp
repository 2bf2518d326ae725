#include "api/array/products.h"

namespace planish {

using namespace lazy;

namespace {

/// Makes a node whose kernel serves every batch and every size of image. The graph's type rule checks the shapes.
array filtered(const std::string& signature, const array& images, const array& filters, const Build& build) {
  const auto [x, y] = promoted(images, filters);
  graph::Graph scratch;
  const Value result = build({scratch.add_input("", x.node()->type()), scratch.add_input("", y.node()->type())});
  Shape sizes = symbolic(x.shape());
  for (int axis = 0; axis + 1 < x.ndim(); ++axis) sizes[axis] = Dim::symbol(fmt::format("size{}", axis));
  return compiled(signature, x.dtype(), evaluate(result.shape(), {}), {x, y}, {sizes, symbolic(y.shape())}, build);
}

array convolve(int rank, const array& input, const array& weight, const ConvOptions& options) {
  if (input.ndim() != rank + 2 || weight.ndim() != rank + 2) {
    throw UserError("conv{}d needs an input and weights of rank {}, with channels last, not {} and {}", rank, rank + 2,
                    describe(input), describe(weight));
  }
  const auto for_each_axis = [&](const Extents& given) { return given.size() == 1 ? Extents(rank, given[0]) : given; };
  const Shape padding = symbolic(for_each_axis(options.padding));
  const graph::Window window{{weight.shape().begin() + 1, weight.shape().end() - 1},
                             for_each_axis(options.stride),
                             for_each_axis(options.dilation),
                             padding,
                             padding};
  window.check(input.ndim());
  const std::string signature = fmt::format("conv {} in {}", window.str(), options.groups);
  const auto build = [window, groups = options.groups](Values v) { return ops::conv(v[0], v[1], window, groups); };
  return bilinear(input, moveaxis(weight, 0, -1),
                  [&](const array& x, const array& y) { return filtered(signature, x, y, build); });
}

}  // namespace

array conv1d(const array& input, const array& weight, const ConvOptions& options) {
  return convolve(1, input, weight, options);
}
array conv2d(const array& input, const array& weight, const ConvOptions& options) {
  return convolve(2, input, weight, options);
}
array conv3d(const array& input, const array& weight, const ConvOptions& options) {
  return convolve(3, input, weight, options);
}

}  // namespace planish
