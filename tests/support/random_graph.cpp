#include "support/random_graph.h"

#include <cmath>

#include "base/order.h"
#include "ir/layers/activations.h"
#include "ir/layers/norms.h"
#include "support/seeds.h"
#include "verify/compare.h"

namespace planish::test {

using graph::Reduction;
using graph::Value;
using graph::Window;

Value Case::input(const Shape& shape, ElementType dtype) {
  inputs.push_back({fmt::format("in{}", inputs.size()), verify::random_tensor(random, dtype, evaluate(shape, sizes))});
  return graph->add_input(inputs.back().name, {dtype, shape});
}

Value Case::input(const HostTensor& tensor) {
  const Value value = input({tensor.shape().begin(), tensor.shape().end()}, tensor.dtype());
  inputs.back().tensor = tensor;
  return value;
}

Value Case::weight(const Extents& shape, double scale) {
  HostTensor tensor = verify::random_tensor(random, ElementType::f32, shape);
  for (float& value : tensor.mutable_values<float>()) value *= static_cast<float>(scale);
  return ops::parameter(*graph, fmt::format("w{}", graph->nodes().size()), ElementType::f32, shape,
                        [=] { return tensor; });
}

Value Case::conv(Value x, std::int64_t filters, const Window& window, std::int64_t groups) {
  Extents shape = window.kernel;
  shape.push_back(x.dim(-1).constant() / groups);
  const double scale = std::sqrt(3.0 / static_cast<double>(element_count(shape)));
  shape.push_back(filters);
  return ops::conv(x, weight(shape, scale), window, groups);
}

void Case::output(Value value) const { graph->add_output(fmt::format("out{}", graph->outputs().size()), value); }

namespace {

/// Every value is [batch, channels, height, width], with fixed channels.
class NetworkMaker {
 public:
  explicit NetworkMaker(Case& made) : case_(made), random_(made.random) {}

  void make() {
    values_.push_back(case_.input({maybe_free("n", pick(random_, {1, 1, 2, 7})), channels(), maybe_free("h", awkward()),
                                   maybe_free("w", awkward())}));
    for (std::int64_t count = 2 + random_.below(6); count > 0; --count) {
      values_.push_back(layer(chance(4) ? any_value() : values_.back()));
    }
    case_.output(values_.back());
    if (chance(3)) case_.output(any_value());
  }

 private:
  bool chance(int one_in) { return random_.below(one_in) == 0; }
  std::int64_t awkward() { return pick(random_, {1, 7, 17, 33}); }
  std::int64_t channels() { return pick(random_, {1, 3, 7, 16, 17, 33, 48}); }
  Value any_value() { return values_[random_.below(std::ssize(values_))]; }
  std::int64_t actual(const Dim& size) const { return size.evaluate(case_.sizes); }

  Dim maybe_free(const std::string& name, std::int64_t value) {
    case_.sizes[name] = value;
    return chance(4) ? Dim::symbol(name) : Dim(value);
  }

  std::int64_t any_divisor(std::int64_t number) {
    std::int64_t divisor = 1 + random_.below(number);
    while (number % divisor != 0) ++divisor;
    return divisor;
  }

  /// With `touching`, no window lies wholly in the padding.
  Window window_for(Value x, bool touching) {
    if (!touching && chance(3)) return chance(2) ? Window::square(2, 3, 1, 1) : Window::square(2, 1);
    Window window = Window::square(2, 1);
    for (int axis = 0; axis < 2; ++axis) {
      window.kernel[axis] = pick(random_, {1, 2, 3, 3, 5});
      window.strides[axis] = pick(random_, {1, 1, 2, 3});
      window.dilations[axis] = touching ? 1 : pick(random_, {1, 1, 2});
      const std::int64_t limit = touching ? window.kernel[axis] : 3;
      const std::int64_t before = random_.below(limit);
      const std::int64_t missing = window.span(axis).constant() - before - actual(x.dim(axis + 2));
      window.pads_before[axis] = before;
      window.pads_after[axis] = std::max(random_.below(limit), missing);
    }
    return window;
  }

  Value convolution(Value x) {
    const std::int64_t count = x.dim(1).constant();
    const std::int64_t groups = chance(2) ? 1 : (chance(2) ? count : any_divisor(count));
    const std::int64_t filters = groups == 1 ? channels() : groups * pick(random_, {1, 1, 2, groups < 8 ? 17 : 1});
    const Value y = case_.conv(ops::channels_last(x), filters, window_for(x, false), groups);
    return ops::channels_first(chance(2) ? ops::add(y, case_.weight({filters})) : y);
  }

  Value pooling(Value x) {
    const Window window = window_for(x, true);
    x = ops::channels_last(x);
    if (chance(2)) return ops::channels_first(ops::pool(Reduction::max, x, window));
    return ops::channels_first(ops::average_pool(x, window, chance(2) ? window : Window::square(2, 1)));
  }

  Value normalisation(Value x) {
    const Extents shape{x.dim(1).constant(), 1, 1};
    const std::array terms{case_.weight(shape), case_.weight(shape), case_.weight(shape), case_.weight(shape)};
    return layers::batch_norm(x, terms[0], terms[1], terms[2], ops::abs(terms[3]), 0.5);
  }

  Value activation(Value x) {
    switch (random_.below(4)) {
      case 0: return ops::mul(x, ops::sigmoid(x));
      case 1: return ops::mul(x, layers::hard_sigmoid(x, 0.2, 0.5));
      case 2: return layers::leaky_relu(x, case_.weight({x.dim(1).constant(), 1, 1}));
      default: return ops::relu(x);
    }
  }

  /// The latest other value that matches `x` on every axis but `free_axis`, or else `x`.
  Value partner(Value x, int free_axis) {
    for (std::size_t i = values_.size(); i-- > 0;) {
      Shape shape = values_[i].shape();
      if (free_axis >= 0) shape[free_axis] = x.dim(free_axis);
      if (values_[i] != x && shape == x.shape()) return values_[i];
    }
    return x;
  }

  Value shuffle(Value x) {
    const std::int64_t groups = any_divisor(x.dim(1).constant());
    const Value split = ops::reshape(x, {x.dim(0), groups, x.dim(1) / groups, x.dim(2), x.dim(3)});
    return ops::reshape(ops::transpose(split, {0, 2, 1, 3, 4}), x.shape());
  }

  Value sliced(Value x, int axis) {
    if (chance(3)) return ops::slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
    const std::int64_t start = random_.below(std::min<std::int64_t>(actual(x.dim(axis)), 4));
    const std::int64_t step = pick(random_, {1, 2});
    case_.graph->require_at_most(start + 1, x.dim(axis), "too small to slice");
    return ops::slice(x, axis, start, ceil_div(x.dim(axis) - start, step), step);
  }

  Value product_with_weights(Value x) {
    const std::int64_t depth = x.dim(1).constant();
    const Value weights = case_.weight({depth, channels()}, std::sqrt(3.0 / static_cast<double>(depth)));
    return ops::channels_first(ops::matmul(ops::channels_last(x), weights));
  }

  Value layer(Value x) {
    const int axis = static_cast<int>(random_.below(4));
    switch (random_.below(20)) {
      case 0: return pooling(x);
      case 1: return normalisation(convolution(x));
      case 2: return normalisation(x);
      case 3:
      case 4: return activation(x);
      case 5: return ops::add(x, partner(x, -1));
      case 6: return ops::concat({partner(x, axis), x}, axis);
      case 7: return ops::concat({convolution_keeping_size(x), x, convolution_keeping_size(x)}, 1);
      case 8: return ops::mul(x, ops::sigmoid(ops::mean(x, {2, 3})));
      case 9: return shuffle(x);
      case 10: return sliced(x, axis);
      case 11: return ops::pad(x, {0, random_.below(2), 2, 1}, {0, 0, random_.below(2), 3}, ops::scalar_like(x, 0.25));
      case 12: return ops::transpose(x, {0, 1, 3, 2});
      case 13: return chance(2) ? ops::softmax(x, {axis}) : ops::reduce(Reduction::max, x, {axis});
      case 14: return product_with_weights(x);
      case 15: return ops::mul(ops::matmul(x, ops::transpose(x, {0, 1, 3, 2})), ops::scalar_like(x, 0.1));
      default: return convolution(x);
    }
  }

  Value convolution_keeping_size(Value x) {
    return ops::relu(ops::channels_first(case_.conv(ops::channels_last(x), channels(), Window::square(2, 3, 1, 1))));
  }

  Case& case_;
  Random& random_;
  std::vector<Value> values_;
};

}  // namespace

Case random_network(std::uint64_t seed) {
  Case made(seed);
  NetworkMaker(made).make();
  return made;
}

}  // namespace planish::test
