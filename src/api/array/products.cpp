// Matrix products and convolutions.
#include "api/array/node.h"

namespace planish {

using namespace lazy;

namespace {

/// Makes the node for a `build` that is linear in each operand, real or complex. The graph's type rule checks the
/// shapes.
array product(const std::string& signature, const array& a, const array& b, const Build& build) {
  const auto [x, y] = promoted(a, b);
  const auto of = [&](const array& left, const array& right) { return product(signature, left, right, build); };
  if (x.dtype() == bool_) return astype(of(astype(x, float32), y), bool_);
  if (x.dtype() == complex64) {
    return make_complex(of(real(x), real(y)) - of(imag(x), imag(y)), of(real(x), imag(y)) + of(imag(x), real(y)));
  }
  graph::Graph scratch;
  const Value result = build({scratch.add_input("", x.node()->type()), scratch.add_input("", y.node()->type())});
  return compiled(signature, x.dtype(), evaluate(result.shape(), {}), {x, y},
                  {symbolic(x.shape()), symbolic(y.shape())}, build);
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
  return product(fmt::format("conv {} in {}", window.str(), options.groups), input, moveaxis(weight, 0, -1),
                 [window, groups = options.groups](Values v) { return ops::conv(v[0], v[1], window, groups); });
}

}  // namespace

array matmul(const array& a, const array& b) {
  if (a.ndim() == 0 || b.ndim() == 0)
    throw UserError("matmul needs vectors or matrices, not {} and {}; use * for a number", describe(a), describe(b));
  if (b.ndim() == 1) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  if (a.ndim() == 1) return squeeze(matmul(expand_dims(a, 0), b), -2);
  return product("matmul", a, b, [](Values v) { return ops::matmul(v[0], v[1]); });
}

array outer(const array& a, const array& b) { return expand_dims(flatten(a), 1) * flatten(b); }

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
