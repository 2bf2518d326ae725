#include "ir/loop/expr.h"

#include <algorithm>

#include "base/error.h"

namespace planish::loop {
namespace {

PrimExpr make(Op op, Type type, std::vector<PrimExpr> operands) {
  return PrimExpr(PrimExpr::Node{op, type, std::move(operands)});
}

int widen_together(std::vector<PrimExpr>& operands) {
  int lanes = 1;
  for (const PrimExpr& operand : operands) lanes = std::max(lanes, operand.lanes());
  for (PrimExpr& operand : operands) operand = splat(operand, lanes);
  return lanes;
}

/// An operation whose operands all have one type.
PrimExpr uniform(Op op, std::vector<PrimExpr> operands, std::optional<ElementType> result = {}) {
  const int lanes = widen_together(operands);
  const Type type = operands[0].type();
  for (const PrimExpr& operand : operands) {
    if (operand.type() != type) throw InternalError("{} meets {}: {}", type.str(), operand.type().str(), operand.str());
  }
  PLANISH_CHECK(!is_half(type.element));
  return make(op, {result.value_or(type.element), lanes}, std::move(operands));
}

bool are_indices(const PrimExpr& a, const PrimExpr& b) { return a->op == Op::index && b->op == Op::index; }

PrimExpr expand_atom(const Dim::Atom& atom, const std::function<PrimExpr(const std::string&)>& value_of) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::symbol) return value_of(atom.name);
  const PrimExpr left = expand(atom.left, value_of);
  const PrimExpr right = expand(atom.right, value_of);
  if (atom.kind == Kind::select)
    return select(less(expand(atom.condition.slack(), value_of), integer_literal({ElementType::i64}, 0)), right, left);
  if (atom.kind != Kind::quotient) return uniform(atom.kind == Kind::minimum ? Op::min : Op::max, {left, right});
  if (atom.left.bounds().low < 0) return uniform(Op::floor_div, {left, right});
  // Unsigned division is the cheaper.
  return cast(cast(left, ElementType::u64) / cast(right, ElementType::u64), ElementType::i64);
}

}  // namespace

std::optional<bool> PrimExpr::known_truth() const {
  if (node_->op == Op::splat) return node_->operands[0].known_truth();
  if (node_->op != Op::literal || node_->type.element != ElementType::boolean) return std::nullopt;
  return node_->integer != 0;
}

PrimExpr literal(Type type, double value) {
  if (!is_float(type.element)) return integer_literal(type, static_cast<std::int64_t>(value));
  return PrimExpr(PrimExpr::Node{.op = Op::literal, .type = type, .real = value});
}

PrimExpr integer_literal(Type type, std::int64_t value) {
  PLANISH_CHECK(!is_float(type.element));
  return PrimExpr(PrimExpr::Node{.op = Op::literal, .type = type, .integer = value});
}

PrimExpr boolean(bool value) { return integer_literal({ElementType::boolean}, value ? 1 : 0); }

PrimExpr variable(std::string name, Type type) {
  return PrimExpr(PrimExpr::Node{.op = Op::variable, .type = type, .name = std::move(name)});
}

PrimExpr data_address(std::string name) {
  return PrimExpr(PrimExpr::Node{.op = Op::data, .type = Type::pointer_to(ElementType::i64), .name = std::move(name)});
}

PrimExpr ramp(const PrimExpr& base, std::int64_t stride, int lanes) {
  PLANISH_CHECK(base.lanes() == 1 && is_integer(base.type().element));
  return lanes == 1 ? base : PrimExpr(PrimExpr::Node{Op::ramp, base.type().with_lanes(lanes), {base}, stride});
}

PrimExpr splat(const PrimExpr& scalar, int lanes) {
  if (scalar.lanes() == lanes) return scalar;
  PLANISH_CHECK(scalar.lanes() == 1 && !scalar.type().is_pointer);
  const Type type = scalar.type().with_lanes(lanes);
  if (scalar->op == Op::literal) return PrimExpr(PrimExpr::Node{Op::literal, type, {}, scalar->integer, scalar->real});
  return make(Op::splat, type, {scalar});
}

PrimExpr operator+(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::add, {a, b}); }
PrimExpr operator-(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::sub, {a, b}); }
PrimExpr operator*(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::mul, {a, b}); }
PrimExpr operator/(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::div, {a, b}); }
PrimExpr operator-(const PrimExpr& a) { return uniform(Op::neg, {a}); }
PrimExpr minimum(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::min, {a, b}); }
PrimExpr maximum(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::max, {a, b}); }
PrimExpr abs(const PrimExpr& a) { return uniform(Op::abs, {a}); }
PrimExpr sqrt(const PrimExpr& a) { return uniform(Op::sqrt, {a}); }
PrimExpr floor(const PrimExpr& a) { return uniform(Op::floor, {a}); }
PrimExpr round(const PrimExpr& a) { return uniform(Op::round, {a}); }
PrimExpr shift_left(const PrimExpr& a, const PrimExpr& bits) { return uniform(Op::shift_left, {a, bits}); }
PrimExpr shift_right(const PrimExpr& a, const PrimExpr& bits) { return uniform(Op::shift_right, {a, bits}); }
PrimExpr operator&(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::bit_and, {a, b}); }
PrimExpr operator|(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::bit_or, {a, b}); }
PrimExpr operator^(const PrimExpr& a, const PrimExpr& b) { return uniform(Op::bit_xor, {a, b}); }

PrimExpr multiply_add(const PrimExpr& a, const PrimExpr& b, const PrimExpr& c) {
  return is_float(a.type().element) ? uniform(Op::multiply_add, {a, b, c}) : a * b + c;
}

PrimExpr intrinsic(std::string name, Type result, std::vector<PrimExpr> arguments) {
  return PrimExpr(
      PrimExpr::Node{.op = Op::intrinsic, .type = result, .operands = std::move(arguments), .name = std::move(name)});
}

PrimExpr shuffle(std::vector<PrimExpr> sources, int lanes, const std::function<int(int)>& source_of) {
  const Type type = sources.at(0).type();
  PLANISH_CHECK(std::ranges::all_of(sources, [&](const PrimExpr& source) { return source.type() == type; }));
  std::vector<int> order(lanes);
  bool is_first_source = lanes == type.lanes;
  for (int lane = 0; lane < lanes; ++lane) {
    order[lane] = source_of(lane);
    PLANISH_CHECK(order[lane] >= 0 && order[lane] < type.lanes * std::ssize(sources));
    is_first_source &= order[lane] == lane;
  }
  if (is_first_source) return sources[0];
  if (sources.size() == 1 && type.lanes == 1) return splat(sources[0], lanes);
  return PrimExpr(PrimExpr::Node{
      .op = Op::shuffle, .type = type.with_lanes(lanes), .operands = std::move(sources), .order = std::move(order)});
}

PrimExpr narrow_to_bf16(const PrimExpr& a) { return make(Op::narrow_to_bf16, {ElementType::bf16, a.lanes()}, {a}); }
PrimExpr add_pairs(const PrimExpr& a) { return make(Op::add_pairs, {ElementType::i32, a.lanes() / 2}, {a}); }
PrimExpr swap_pairs(const PrimExpr& a) {
  return shuffle({a}, a.lanes(), [](int lane) { return lane ^ 1; });
}
PrimExpr look_up(const PrimExpr& table, const PrimExpr& positions) { return uniform(Op::look_up, {table, positions}); }
PrimExpr widen_half(const PrimExpr& a) { return make(Op::widen_half, {ElementType::f32, a.lanes()}, {a}); }
PrimExpr times_power_of_two(const PrimExpr& a, const PrimExpr& exponent) {
  return uniform(Op::times_power_of_two, {a, exponent});
}
PrimExpr pinned(const PrimExpr& a) { return uniform(Op::pinned, {a}); }

PrimExpr less(const PrimExpr& a, const PrimExpr& b) {
  if (are_indices(a, b)) {
    if (provably_at_most(a->integer + 1, b->integer)) return boolean(true);
    if (provably_at_most(b->integer, a->integer)) return boolean(false);
  }
  return uniform(Op::less, {a, b}, ElementType::boolean);
}

PrimExpr equal(const PrimExpr& a, const PrimExpr& b) {
  if (are_indices(a, b)) {
    const Interval difference = (a->integer - b->integer).bounds();
    if (difference.low > 0 || difference.high < 0) return boolean(false);
    if (difference.low == difference.high) return boolean(true);
  }
  return uniform(Op::equal, {a, b}, ElementType::boolean);
}

PrimExpr both(const PrimExpr& a, const PrimExpr& b) {
  if (const auto truth = a.known_truth()) return *truth ? b : a;
  if (const auto truth = b.known_truth()) return *truth ? a : b;
  return a & b;
}

PrimExpr logical_not(const PrimExpr& a) {
  if (const auto truth = a.known_truth()) return boolean(!*truth);
  return uniform(Op::logical_not, {a});
}

PrimExpr select(const PrimExpr& condition, const PrimExpr& then, const PrimExpr& otherwise) {
  if (const auto truth = condition.known_truth()) return *truth ? then : otherwise;
  const int lanes = std::max({condition.lanes(), then.lanes(), otherwise.lanes()});
  const PrimExpr first = splat(then, lanes);
  const PrimExpr second = splat(otherwise, lanes);
  PLANISH_CHECK(condition.type().element == ElementType::boolean && first.type() == second.type());
  return make(Op::select, first.type(), {condition, first, second});
}

PrimExpr holds(const Condition& condition) { return less(Dim(-1), condition.slack()); }

PrimExpr in_range(const Dim& index, const Dim& extent) {
  const PrimExpr above = less(Dim(-1), index);
  const PrimExpr below = less(index, extent);
  if (above.known_truth() || below.known_truth()) return both(above, below);
  return less(cast(index, ElementType::u64), cast(extent, ElementType::u64));
}

PrimExpr cast(const PrimExpr& a, ElementType to) {
  if (a.type().element == to) return a;
  PLANISH_CHECK(!is_half(a.type().element) && !is_half(to));
  return make(Op::cast, {to, a.lanes()}, {a});
}

PrimExpr bit_cast(const PrimExpr& a, Type to) { return a.type() == to ? a : make(Op::bit_cast, to, {a}); }

PrimExpr horizontal_add(const PrimExpr& vector) {
  return vector.lanes() == 1 ? vector : make(Op::horizontal_add, vector.type().with_lanes(1), {vector});
}

PrimExpr horizontal_max(const PrimExpr& vector) {
  return vector.lanes() == 1 ? vector : make(Op::horizontal_max, vector.type().with_lanes(1), {vector});
}

PrimExpr load(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask) {
  PLANISH_CHECK(pointer.type().is_pointer && index.type().element == ElementType::i64);
  const Type type{pointer.type().element, index.lanes()};
  if (!mask || mask.known_truth() == true) return make(Op::load, type, {pointer, index});
  if (mask.known_truth() == false) return literal(type, 0);
  return make(Op::load, type, {pointer, index, splat(mask, type.lanes)});
}

PrimExpr address(const PrimExpr& pointer, const PrimExpr& index) {
  PLANISH_CHECK(pointer.type().is_pointer && index.type() == Type{ElementType::i64});
  if (index->op == Op::index && index->integer == 0) return pointer;
  return make(Op::address, pointer.type(), {pointer, index});
}

PrimExpr math(std::string name, std::vector<PrimExpr> arguments) {
  widen_together(arguments);
  const Type type = arguments[0].type();
  return PrimExpr(
      PrimExpr::Node{.op = Op::math, .type = type, .operands = std::move(arguments), .name = std::move(name)});
}

PrimExpr call(std::string name, std::vector<PrimExpr> arguments) {
  return PrimExpr(PrimExpr::Node{.op = Op::call, .operands = std::move(arguments), .name = std::move(name)});
}

PrimExpr call_through(const PrimExpr& function, std::vector<PrimExpr> arguments) {
  arguments.insert(arguments.begin(), function);
  return call("", std::move(arguments));
}

PrimExpr expand(const Dim& index, const std::function<PrimExpr(const std::string&)>& value_of) {
  const auto number = [](std::int64_t value) { return integer_literal({ElementType::i64}, value); };
  PrimExpr sum;
  for (const Dim::Term& term : index.terms()) {
    PrimExpr part;
    for (const Dim::Factor& factor : term.factors) {
      const PrimExpr value = expand_atom(*factor, value_of);
      part = part ? part * value : value;
    }
    if (term.coefficient != 1) part = part * number(term.coefficient);
    sum = sum ? sum + part : part;
  }
  if (!sum) return number(index.constant_term());
  return index.constant_term() == 0 ? sum : sum + number(index.constant_term());
}

}  // namespace planish::loop
