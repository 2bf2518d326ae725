#include "ir/loop/expr.h"

#include <algorithm>

#include "base/error.h"

namespace planish::loop {
namespace {

Expr make(Op op, Type type, std::vector<Expr> operands) { return Expr(Expr::Node{op, type, std::move(operands)}); }

int widen_together(std::vector<Expr>& operands) {
  int lanes = 1;
  for (const Expr& operand : operands) lanes = std::max(lanes, operand.lanes());
  for (Expr& operand : operands) operand = splat(operand, lanes);
  return lanes;
}

/// An operation whose operands all have one type.
Expr uniform(Op op, std::vector<Expr> operands, std::optional<DType> result = {}) {
  const int lanes = widen_together(operands);
  const Type type = operands[0].type();
  for (const Expr& operand : operands) {
    if (operand.type() != type) throw InternalError("{} meets {}: {}", type.str(), operand.type().str(), operand.str());
  }
  PLANISH_CHECK(!is_half(type.element));
  return make(op, {result.value_or(type.element), lanes}, std::move(operands));
}

bool are_indices(const Expr& a, const Expr& b) { return a->op == Op::index && b->op == Op::index; }

Expr expand_atom(const Dim::Atom& atom, const std::function<Expr(const std::string&)>& value_of) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::symbol) return value_of(atom.name);
  const Expr left = expand(atom.left, value_of);
  const Expr right = expand(atom.right, value_of);
  if (atom.kind == Kind::select)
    return select(less(expand(atom.condition.slack(), value_of), integer_literal({DType::i64}, 0)), right, left);
  if (atom.kind != Kind::quotient) return uniform(atom.kind == Kind::minimum ? Op::min : Op::max, {left, right});
  if (atom.left.bounds().low < 0) return uniform(Op::floor_div, {left, right});
  // Unsigned division is the cheaper.
  return cast(cast(left, DType::u64) / cast(right, DType::u64), DType::i64);
}

}  // namespace

std::optional<bool> Expr::known_truth() const {
  if (node_->op == Op::splat) return node_->operands[0].known_truth();
  if (node_->op != Op::literal || node_->type.element != DType::boolean) return std::nullopt;
  return node_->integer != 0;
}

Expr literal(Type type, double value) {
  if (!is_float(type.element)) return integer_literal(type, static_cast<std::int64_t>(value));
  return Expr(Expr::Node{.op = Op::literal, .type = type, .real = value});
}

Expr integer_literal(Type type, std::int64_t value) {
  PLANISH_CHECK(!is_float(type.element));
  return Expr(Expr::Node{.op = Op::literal, .type = type, .integer = value});
}

Expr boolean(bool value) { return integer_literal({DType::boolean}, value ? 1 : 0); }

Expr variable(std::string name, Type type) {
  return Expr(Expr::Node{.op = Op::variable, .type = type, .name = std::move(name)});
}

Expr data_address(std::string name) {
  return Expr(Expr::Node{.op = Op::data, .type = Type::pointer_to(DType::i64), .name = std::move(name)});
}

Expr ramp(const Expr& base, std::int64_t stride, int lanes) {
  PLANISH_CHECK(base.lanes() == 1 && is_integer(base.type().element));
  return lanes == 1 ? base : Expr(Expr::Node{Op::ramp, base.type().with_lanes(lanes), {base}, stride});
}

Expr splat(const Expr& scalar, int lanes) {
  if (scalar.lanes() == lanes) return scalar;
  PLANISH_CHECK(scalar.lanes() == 1 && !scalar.type().is_pointer);
  const Type type = scalar.type().with_lanes(lanes);
  if (scalar->op == Op::literal) return Expr(Expr::Node{Op::literal, type, {}, scalar->integer, scalar->real});
  return make(Op::splat, type, {scalar});
}

Expr operator+(const Expr& a, const Expr& b) { return uniform(Op::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return uniform(Op::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return uniform(Op::mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return uniform(Op::div, {a, b}); }
Expr operator-(const Expr& a) { return uniform(Op::neg, {a}); }
Expr minimum(const Expr& a, const Expr& b) { return uniform(Op::min, {a, b}); }
Expr maximum(const Expr& a, const Expr& b) { return uniform(Op::max, {a, b}); }
Expr abs(const Expr& a) { return uniform(Op::abs, {a}); }
Expr sqrt(const Expr& a) { return uniform(Op::sqrt, {a}); }
Expr floor(const Expr& a) { return uniform(Op::floor, {a}); }
Expr round(const Expr& a) { return uniform(Op::round, {a}); }
Expr shift_left(const Expr& a, const Expr& bits) { return uniform(Op::shift_left, {a, bits}); }
Expr shift_right(const Expr& a, const Expr& bits) { return uniform(Op::shift_right, {a, bits}); }
Expr operator&(const Expr& a, const Expr& b) { return uniform(Op::bit_and, {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return uniform(Op::bit_or, {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return uniform(Op::bit_xor, {a, b}); }

Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  return is_float(a.type().element) ? uniform(Op::multiply_add, {a, b, c}) : a * b + c;
}

Expr intrinsic(std::string name, Type result, std::vector<Expr> arguments) {
  return Expr(
      Expr::Node{.op = Op::intrinsic, .type = result, .operands = std::move(arguments), .name = std::move(name)});
}

Expr shuffle(std::vector<Expr> sources, int lanes, const std::function<int(int)>& source_of) {
  const Type type = sources.at(0).type();
  PLANISH_CHECK(std::ranges::all_of(sources, [&](const Expr& source) { return source.type() == type; }));
  std::vector<int> order(lanes);
  bool is_first_source = lanes == type.lanes;
  for (int lane = 0; lane < lanes; ++lane) {
    order[lane] = source_of(lane);
    PLANISH_CHECK(order[lane] >= 0 && order[lane] < type.lanes * std::ssize(sources));
    is_first_source &= order[lane] == lane;
  }
  if (is_first_source) return sources[0];
  if (sources.size() == 1 && type.lanes == 1) return splat(sources[0], lanes);
  PLANISH_CHECK(type.lanes > 1 && lanes > 1);
  return Expr(Expr::Node{
      .op = Op::shuffle, .type = type.with_lanes(lanes), .operands = std::move(sources), .order = std::move(order)});
}

Expr narrow_to_bf16(const Expr& a) { return make(Op::narrow_to_bf16, {DType::bf16, a.lanes()}, {a}); }
Expr add_pairs(const Expr& a) { return make(Op::add_pairs, {DType::i32, a.lanes() / 2}, {a}); }
Expr swap_pairs(const Expr& a) {
  return shuffle({a}, a.lanes(), [](int lane) { return lane ^ 1; });
}
Expr look_up(const Expr& table, const Expr& positions) { return uniform(Op::look_up, {table, positions}); }
Expr widen_half(const Expr& a) { return make(Op::widen_half, {DType::f32, a.lanes()}, {a}); }
Expr times_power_of_two(const Expr& a, const Expr& exponent) { return uniform(Op::times_power_of_two, {a, exponent}); }
Expr pinned(const Expr& a) { return uniform(Op::pinned, {a}); }

Expr less(const Expr& a, const Expr& b) {
  if (are_indices(a, b)) {
    if (provably_at_most(a->integer + 1, b->integer)) return boolean(true);
    if (provably_at_most(b->integer, a->integer)) return boolean(false);
  }
  return uniform(Op::less, {a, b}, DType::boolean);
}

Expr equal(const Expr& a, const Expr& b) {
  if (are_indices(a, b)) {
    const Interval difference = (a->integer - b->integer).bounds();
    if (difference.low > 0 || difference.high < 0) return boolean(false);
    if (difference.low == difference.high) return boolean(true);
  }
  return uniform(Op::equal, {a, b}, DType::boolean);
}

Expr both(const Expr& a, const Expr& b) {
  if (const auto truth = a.known_truth()) return *truth ? b : a;
  if (const auto truth = b.known_truth()) return *truth ? a : b;
  return a & b;
}

Expr logical_not(const Expr& a) {
  if (const auto truth = a.known_truth()) return boolean(!*truth);
  return uniform(Op::logical_not, {a});
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  if (const auto truth = condition.known_truth()) return *truth ? then : otherwise;
  const int lanes = std::max({condition.lanes(), then.lanes(), otherwise.lanes()});
  const Expr first = splat(then, lanes);
  const Expr second = splat(otherwise, lanes);
  PLANISH_CHECK(condition.type().element == DType::boolean && first.type() == second.type());
  return make(Op::select, first.type(), {condition, first, second});
}

Expr holds(const Condition& condition) { return less(Dim(-1), condition.slack()); }

Expr in_range(const Dim& index, const Dim& extent) {
  const Expr above = less(Dim(-1), index);
  const Expr below = less(index, extent);
  if (above.known_truth() || below.known_truth()) return both(above, below);
  return less(cast(index, DType::u64), cast(extent, DType::u64));
}

Expr cast(const Expr& a, DType to) {
  if (a.type().element == to) return a;
  PLANISH_CHECK(!is_half(a.type().element) && !is_half(to));
  return make(Op::cast, {to, a.lanes()}, {a});
}

Expr bit_cast(const Expr& a, Type to) { return a.type() == to ? a : make(Op::bit_cast, to, {a}); }

Expr horizontal_add(const Expr& vector) {
  return vector.lanes() == 1 ? vector : make(Op::horizontal_add, vector.type().with_lanes(1), {vector});
}

Expr horizontal_max(const Expr& vector) {
  return vector.lanes() == 1 ? vector : make(Op::horizontal_max, vector.type().with_lanes(1), {vector});
}

Expr load(const Expr& pointer, const Expr& index, const Expr& mask) {
  PLANISH_CHECK(pointer.type().is_pointer && index.type().element == DType::i64);
  const Type type{pointer.type().element, index.lanes()};
  if (!mask || mask.known_truth() == true) return make(Op::load, type, {pointer, index});
  if (mask.known_truth() == false) return literal(type, 0);
  return make(Op::load, type, {pointer, index, splat(mask, type.lanes)});
}

Expr address(const Expr& pointer, const Expr& index) {
  PLANISH_CHECK(pointer.type().is_pointer && index.type() == Type{DType::i64});
  if (index->op == Op::index && index->integer == 0) return pointer;
  return make(Op::address, pointer.type(), {pointer, index});
}

Expr math(std::string name, std::vector<Expr> arguments) {
  widen_together(arguments);
  const Type type = arguments[0].type();
  return Expr(Expr::Node{.op = Op::math, .type = type, .operands = std::move(arguments), .name = std::move(name)});
}

Expr call(std::string name, std::vector<Expr> arguments) {
  return Expr(Expr::Node{.op = Op::call, .operands = std::move(arguments), .name = std::move(name)});
}

Expr call_through(const Expr& function, std::vector<Expr> arguments) {
  arguments.insert(arguments.begin(), function);
  return call("", std::move(arguments));
}

Expr expand(const Dim& index, const std::function<Expr(const std::string&)>& value_of) {
  const auto number = [](std::int64_t value) { return integer_literal({DType::i64}, value); };
  Expr sum;
  for (const Dim::Term& term : index.terms()) {
    Expr part;
    for (const Dim::Factor& factor : term.factors) {
      const Expr value = expand_atom(*factor, value_of);
      part = part ? part * value : value;
    }
    if (term.coefficient != 1) part = part * number(term.coefficient);
    sum = sum ? sum + part : part;
  }
  if (!sum) return number(index.constant_term());
  return index.constant_term() == 0 ? sum : sum + number(index.constant_term());
}

}  // namespace planish::loop
