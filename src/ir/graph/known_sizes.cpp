#include "ir/graph/known_sizes.h"

#include <bit>
#include <numeric>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "base/usage.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/graph/work_limit.h"

namespace planish::graph {
namespace {

using Element = std::optional<Dim>;
using List = std::vector<Element>;

constexpr std::int64_t kMostElements = 4096;
/// Deeper chains are computed during the run, and the stack stays shallow.
constexpr int kDeepest = 40;

bool is_small(Value value) {
  return std::ranges::all_of(value.shape(), &Dim::is_constant) && product(value.shape()).constant() <= kMostElements;
}

bool is_whole(ElementType dtype) { return dtype == ElementType::boolean || is_integer(dtype); }

/// Returns whether arithmetic that never wraps gives what `value` holds.
bool fits(const Dim& size, Value value) {
  if (value.dtype() == ElementType::boolean) return size.bounds().low >= 0 && size.bounds().high <= 1;
  return value.dtype() == ElementType::i64 ||
         (value.dtype() == ElementType::i32 && assume_exact(value.graph(), size, ElementType::i32));
}

/// The greatest divisor of all coefficients.
std::int64_t content_of(const Dim& size) {
  std::int64_t content = size.constant_term();
  for (const Dim::Term& term : size.terms()) content = std::gcd(content, term.coefficient);
  return std::abs(content);
}

/// An element of a float tensor.
struct Fraction {
  Dim numerator;
  std::int64_t denominator = 1;
};

/// A result on the way to a Fraction, whose denominator is a power of two.
struct FloatStep {
  Dim numerator;
  ElementType dtype;
};

class Tracker {
 public:
  /// Each element of `value`, which must be small, as a size where it is known.
  const List& of(Value value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    ++depth_;
    List elements = depth_ <= kDeepest ? work_out(value) : List();
    --depth_;
    for (Element& element : elements) {
      if (element && is_intricate(*element)) element.reset();
    }
    elements.resize(product(value.shape()).constant());
    return known_.emplace(value, std::move(elements)).first->second;
  }

 private:
  List work_out(Value value) {
    const Node& node = value.node();
    if (!is_whole(value.dtype())) return {};
    if (value.is(ops::kSizes)) return {node.get(ops::kSizesAttr).begin(), node.get(ops::kSizesAttr).end()};
    if (value.stage() == ValueStage::constant) {
      const HostTensor numbers = convert(precompute(value), ElementType::i64);
      return {numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end()};
    }
    if (!std::ranges::all_of(node.inputs, is_small)) return {};
    const OpKind kind = node.op->kind;
    if (kind == OpKind::view || kind == OpKind::concat) return moved(node);
    List result = kind == OpKind::reduction ? reduced(node) : computed(node);
    for (Element& element : result) {
      if (element && !fits(*element, value)) element.reset();
    }
    return result;
  }

  /// Each operand becomes a tensor of positions in `pool`, which the reference can then move or broadcast.
  std::vector<HostTensor> pooled(const Node& node, List& pool) {
    std::vector<HostTensor> positions;
    for (const Value input : node.inputs) {
      const List& elements = of(input);
      Extents numbers(elements.size());
      std::iota(numbers.begin(), numbers.end(), std::ssize(pool));
      positions.push_back(HostTensor::of(ElementType::i64, evaluate(input.shape(), {}), numbers));
      pool.insert(pool.end(), elements.begin(), elements.end());
    }
    return positions;
  }

  List moved(const Node& node) {
    if (!std::ranges::all_of(node.attribute_sizes(), &Dim::is_constant)) return {};
    List pool;
    SizeValues none;
    const HostTensor chosen = node.op->reference({node, pooled(node, pool), none})[0];
    List result;
    for (const std::int64_t position : chosen.values<std::int64_t>()) result.push_back(pool[position]);
    return result;
  }

  List reduced(const Node& node) {
    const List& terms = of(node.inputs[0]);
    if (product(node.types[0].shape) != 1 || terms.empty()) return {};
    Element total;
    for (const Element& term : terms) {
      if (!term || (total && is_intricate(*total))) return {};
      if (!total) {
        total = term;
      } else if (node.get(kReductionAttr) == Reduction::max) {
        total = max(*total, *term);
      } else {
        total = node.get(kReductionAttr) == Reduction::sum ? *total + *term : *total * *term;
      }
    }
    return {total};
  }

  List computed(const Node& node) {
    if (node.op == &ops::kCast && is_float(node.inputs[0].dtype())) return truncated(node);
    if (!node.op->on_sizes) return {};
    List pool;
    std::vector<HostTensor> positions = pooled(node, pool);
    for (HostTensor& operand : positions) operand = broadcast_elements(operand, evaluate(node.types[0].shape, {}));
    List result(positions[0].size());
    for (std::size_t i = 0; i < result.size(); ++i) {
      Shape operands;
      for (const HostTensor& operand : positions) {
        if (const Element& element = pool[operand.values<std::int64_t>()[i]]) operands.push_back(*element);
      }
      try {
        if (operands.size() == positions.size()) result[i] = node.op->on_sizes(operands);
      } catch (const UserError&) {
        result[i].reset();  // The element overflows, so it is left to the run, where it wraps.
      }
    }
    return result;
  }

  List truncated(const Node& cast) {
    if (cast.types[0].dtype == ElementType::boolean) return {};
    List result(product(cast.types[0].shape).constant());
    for (std::size_t i = 0; i < result.size(); ++i) {
      std::vector<FloatStep> steps;
      const std::optional<Fraction> x = fraction(cast.inputs[0], i, 0, steps);
      const auto is_exact = [&](const FloatStep& step) {
        return assume_exact(*cast.graph, step.numerator, step.dtype);
      };
      if (x && std::ranges::all_of(steps, is_exact))
        result[i] = max(x->numerator, 0) / x->denominator - max(0 - x->numerator, 0) / x->denominator;
    }
    return result;
  }

  /// Follows sizes through floats, as long as every step is exact: scaling by powers of two and small integers, sums
  /// and floors. That holds only if the numerator of each of `steps` fits the digits of its type.
  std::optional<Fraction> fraction(Value x, std::size_t i, int depth, std::vector<FloatStep>& steps) {
    constexpr std::int64_t kFinest = 256;
    constexpr int kLongestChain = 12;
    if (depth > kLongestChain || !is_small(x) || is_half(x.dtype())) return std::nullopt;
    if (product(x.shape()) == 1) i = 0;
    if (is_whole(x.dtype())) {
      const Element element = of(x)[i];
      return element ? std::optional(Fraction{*element}) : std::nullopt;
    }
    if (x.stage() == ValueStage::constant) {
      const double scaled = convert(precompute(x), ElementType::f64).values<double>()[i] * kFinest;
      if (scaled != std::floor(scaled) || std::abs(scaled) > kFinest * kFinest) return std::nullopt;
      const std::int64_t common = std::gcd(static_cast<std::int64_t>(scaled), kFinest);
      return Fraction{static_cast<std::int64_t>(scaled) / common, kFinest / common};
    }
    const Node& node = x.node();
    if (node.op->kind != OpKind::elementwise && !x.is(ops::kReshape)) return std::nullopt;
    std::vector<Fraction> operands;
    for (const Value input : node.inputs) {
      const bool is_aligned = product(input.shape()) == 1 || product(input.shape()) == product(x.shape());
      const std::optional<Fraction> operand = is_aligned ? fraction(input, i, depth + 1, steps) : std::nullopt;
      if (!operand || operand->denominator > kFinest || is_intricate(operand->numerator)) return std::nullopt;
      operands.push_back(*operand);
    }
    std::optional<Fraction> result = combined(node, operands.front(), operands.back());
    if (result) steps.push_back({result->numerator, x.dtype()});
    return result;
  }

  static std::optional<Fraction> combined(const Node& node, const Fraction& a, const Fraction& b) {
    const std::string_view name = ops::operation_name(node);
    const std::int64_t both = a.denominator * b.denominator;
    if (name == "cast" || name == "reshape") return a;
    if (name == "neg") return Fraction{0 - a.numerator, a.denominator};
    if (name == "floor") return Fraction{a.numerator / a.denominator};
    if (name == "add") return Fraction{a.numerator * b.denominator + b.numerator * a.denominator, both};
    if (name == "sub") return Fraction{a.numerator * b.denominator - b.numerator * a.denominator, both};
    if (name == "mul") return Fraction{a.numerator * b.numerator, both};
    const bool is_exact = b.numerator.is_constant() && std::in_range<std::uint32_t>(b.numerator.constant()) &&
                          std::has_single_bit<std::uint64_t>(b.numerator.constant());
    if (name == "div" && is_exact) return Fraction{a.numerator * b.denominator, a.denominator * b.numerator.constant()};
    return std::nullopt;
  }

  std::map<Value, List> known_;
  int depth_ = 0;
};

}  // namespace

bool assume_exact(Graph& graph, const Dim& size, ElementType dtype) {
  // With a larger factor, ordinary sizes would break the requirement.
  constexpr std::int64_t kLeastRoom = 1 << 14;
  constexpr std::int64_t kLargestTerm = std::int64_t{1} << 60;
  const auto is_huge = [](std::int64_t number) { return number < -kLargestTerm || number > kLargestTerm; };
  if (is_huge(size.constant_term()) || std::ranges::any_of(size.terms(), is_huge, &Dim::Term::coefficient))
    return false;
  Dim digits = size;
  Interval range{INT32_MIN, INT32_MAX};
  if (is_float(dtype)) {
    // Factors of two go into the exponent.
    const std::int64_t content = content_of(size);
    if (content > 0) digits = size / (content & -content);
    const std::int64_t most = std::int64_t{1} << (dtype == ElementType::f64 ? 53 : 24);
    range = {-most, most};
  }
  if (provably_at_most(range.low, digits) && provably_at_most(digits, range.high)) return true;
  const auto is_large = [&](std::int64_t factor) { return std::abs(factor) > range.high / kLeastRoom; };
  if (digits.is_constant() || std::abs(digits.constant_term()) > range.high / 2 ||
      std::ranges::any_of(digits.terms(), is_large, &Dim::Term::coefficient) || provably_at_most(range.high, digits) ||
      provably_at_most(digits, range.low))
    return false;
  const std::string message =
      fmt::format("the sizes are too large to be exact in {}; pin them with {}", name_of(dtype), option_name("shape"));
  graph.require_at_most(range.low, digits, message);
  graph.require_at_most(digits, range.high, message);
  return true;
}

std::optional<List> partly_known_sizes(Value value) {
  if (!is_small(value) || !is_whole(value.dtype())) return std::nullopt;
  return Tracker().of(value);
}

std::optional<Shape> known_sizes(Value value) {
  const std::optional<List> elements = partly_known_sizes(value);
  if (!elements) return std::nullopt;
  Shape shape;
  for (const Element& element : *elements) {
    if (!element) return std::nullopt;
    shape.push_back(*element);
  }
  return shape;
}

}  // namespace planish::graph
