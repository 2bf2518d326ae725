#include "api/te/expression.h"

#include <atomic>

#include "base/text.h"
#include "ir/loop/vector_math.h"

namespace planish::te {
namespace {

using Operands = const std::vector<loop::PrimExpr>&;
using loop::Builder;

bool are_indices(const Expr& a, const Expr& b) { return a->kind == Kind::index && b->kind == Kind::index; }

Dtype type_beside(const Expr& x, const Expr& other) {
  if (x->kind == Kind::number && is_float(other.dtype())) return other.dtype();
  if (x->kind != Kind::index) return x.dtype();
  const std::optional<std::int64_t> value = x.constant();
  const Dtype partner = other.dtype();
  if (!value || !is_integer(partner) || other->kind == Kind::index) return x.dtype();
  const std::int64_t above = *value >> std::min(8 * size_of(partner) - is_signed_integer(partner), 63);
  return above == 0 || (above == -1 && is_signed_integer(partner)) ? partner : x.dtype();
}

Dtype common_type(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? int64 : promote_types(type_beside(a, b), type_beside(b, a));
}

Expr apply(std::string name, Dtype dtype, std::vector<Expr> operands, Expression::Generate generate) {
  return make({Kind::apply, dtype, std::move(name), std::move(operands), std::move(generate)});
}

using Binary = loop::PrimExpr (*)(const loop::PrimExpr&, const loop::PrimExpr&);

Expr binary(const char* name, const Expr& a, const Expr& b, Dtype operands, Dtype result, Binary operation) {
  return apply(name, result, {cast(a, operands), cast(b, operands)},
               [operation](Builder&, Operands x) { return operation(x[0], x[1]); });
}

Dtype number_type(Dtype dtype) { return dtype == bool_ ? int32 : dtype; }
Dtype float_type(Dtype dtype) { return is_float(dtype) ? dtype : float32; }

Expr arithmetic(const char* name, const Expr& a, const Expr& b, Binary operation) {
  const Dtype dtype = number_type(common_type(a, b));
  return binary(name, a, b, dtype, dtype, operation);
}

Expr of_float(const char* name, const Expr& x, loop::PrimExpr (*generate)(Builder&, const loop::PrimExpr&) = nullptr) {
  const Dtype dtype = float_type(x.dtype());
  return apply(name, dtype, {cast(x, dtype)},
               [=](Builder& builder, Operands v) { return generate ? generate(builder, v[0]) : loop::math(name, v); });
}

loop::PrimExpr divide_down(const loop::PrimExpr& a, const loop::PrimExpr& b) {
  if (is_float(a.type().element)) return loop::floor(a / b);
  const loop::PrimExpr zero = loop::literal(a.type(), 0);
  const loop::PrimExpr rest = a - a / b * b;
  const loop::PrimExpr is_exact = loop::equal(rest, zero) | loop::equal(b, zero);
  return a / b -
         loop::cast(loop::logical_not(is_exact) & (loop::less(rest, zero) ^ loop::less(b, zero)), a.type().element);
}

Expr reduction(const char* name, const Expr& term, const std::vector<Axis>& axes) {
  if (is_half(term.dtype()))
    throw UserError("{} would round to {} at every step; cast its term to float32", name, name_of(term.dtype()));
  std::set<std::string> seen;
  for (const Axis& axis : axes) {
    if (!axis.loop().is_reduction || !seen.insert(symbol_of(axis)).second) {
      throw UserError("{} cannot run over '{}'; give each axis once, and make it with reduce_axis", name, axis.name());
    }
  }
  const Dtype dtype = number_type(term.dtype());
  return make({.kind = Kind::reduction, .dtype = dtype, .name = name, .operands = {cast(term, dtype)}, .axes = axes});
}

std::string unique(std::string_view prefix) {
  static std::atomic<std::int64_t> count;
  return fmt::format("{}{}", prefix, count++);
}

}  // namespace

Expr Expr::of(std::int64_t value) { return from_index(value); }
Expr Expr::of(double value) { return make({.kind = Kind::number, .dtype = float64, .number = value}); }

Dtype Expr::dtype() const {
  if (node_->kind == Kind::index) return std::in_range<std::int32_t>(constant().value_or(0)) ? int32 : int64;
  return node_->kind == Kind::number ? float32 : node_->dtype;
}

std::optional<std::int64_t> Expr::constant() const {
  return node_->kind == Kind::index && node_->index.is_constant() ? std::optional(node_->index.constant())
                                                                  : std::nullopt;
}

std::string Expr::str() const {
  const Expression& node = *node_;
  if (node.kind == Kind::number) return fmt::format("{}", node.number);
  if (node.kind == Kind::index)
    return node.index.substitute([](const std::string& name) { return Dim::symbol(name.substr(0, name.find('.'))); })
        .str();
  const std::string operands = join(node.operands, ", ", &Expr::str);
  return node.tensor ? fmt::format("{}[{}]", node.tensor->name(), operands)
                     : fmt::format("{}({})", node.name, operands);
}

Expr var(const std::string& name) {
  if (!name.empty() && name != c_identifier(name))
    throw UserError("the size '{}' needs a name such as '{}'", name, c_identifier(name));
  return from_index(Dim::symbol(name.empty() ? unique("size") : name));
}

Expr operator+(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? from_index(a->index + b->index) : arithmetic("add", a, b, loop::operator+);
}
Expr operator-(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? from_index(a->index - b->index) : arithmetic("subtract", a, b, loop::operator-);
}
Expr operator*(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? from_index(a->index * b->index) : arithmetic("multiply", a, b, loop::operator*);
}
Expr minimum(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? from_index(min(a->index, b->index)) : arithmetic("minimum", a, b, loop::minimum);
}
Expr maximum(const Expr& a, const Expr& b) {
  return are_indices(a, b) ? from_index(max(a->index, b->index)) : arithmetic("maximum", a, b, loop::maximum);
}
Expr operator%(const Expr& a, const Expr& b) { return a - floordiv(a, b) * b; }

Expr operator/(const Expr& a, const Expr& b) {
  const Dtype dtype = float_type(common_type(a, b));
  return binary("divide", a, b, dtype, dtype, loop::operator/);
}

Expr floordiv(const Expr& a, const Expr& b) {
  if (are_indices(a, b) && b.constant().value_or(1) < 1)
    throw UserError("{} cannot be divided by {}; the divisor must be positive", a.str(), b.str());
  // Only a divisor that cannot be negative gives an index expression, since the proofs of ranges assume that.
  return are_indices(a, b) && provably_at_most(0, b->index) ? from_index(a->index / b->index)
                                                            : arithmetic("floordiv", a, b, divide_down);
}

Expr operator-(const Expr& a) {
  if (a->kind == Kind::index) return 0 - a;
  if (a->kind == Kind::number) return -a->number;
  return apply("negative", number_type(a.dtype()), {cast(a, number_type(a.dtype()))},
               [](Builder&, Operands x) { return -x[0]; });
}

Expr power(const Expr& a, const Expr& b) {
  if (b.constant() == 2) return a * a;
  const Dtype dtype = float_type(common_type(a, b));
  return apply("power", dtype, {cast(a, dtype), cast(b, dtype)},
               [](Builder&, Operands x) { return loop::math("pow", x); });
}

Expr operator<(const Expr& a, const Expr& b) { return binary("less", a, b, common_type(a, b), bool_, loop::less); }
Expr operator==(const Expr& a, const Expr& b) { return binary("equal", a, b, common_type(a, b), bool_, loop::equal); }
Expr operator<=(const Expr& a, const Expr& b) { return are_indices(a, b) ? a < b + 1 : a < b || a == b; }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }
Expr operator&&(const Expr& a, const Expr& b) { return binary("and", a, b, bool_, bool_, loop::both); }
Expr operator||(const Expr& a, const Expr& b) { return binary("or", a, b, bool_, bool_, loop::operator|); }
Expr operator!(const Expr& a) {
  return apply("not", bool_, {cast(a, bool_)}, [](Builder&, Operands x) { return loop::logical_not(x[0]); });
}

Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise) {
  const Dtype dtype = promote_types(type_beside(then, otherwise), type_beside(otherwise, then));
  return make({Kind::choice,
               dtype,
               "if_then_else",
               {cast(condition, bool_), cast(then, dtype), cast(otherwise, dtype)},
               [](Builder&, Operands x) { return loop::select(x[0], x[1], x[2]); }});
}

Expr cast(const Expr& x, Dtype dtype) {
  if (dtype == complex64) throw UserError("a kernel cannot compute on complex64; give it the real and imaginary parts");
  if (x->kind > Kind::number && x->dtype == dtype) return x;
  return apply(std::string(name_of(dtype)), dtype, {x}, [](Builder&, Operands v) { return v[0]; });
}

Expr abs(const Expr& x) {
  if (x->kind == Kind::index) return maximum(x, -x);
  return apply("abs", x.dtype(), {cast(x, x.dtype())}, [](Builder&, Operands v) { return loop::abs(v[0]); });
}

Expr sqrt(const Expr& x) {
  return of_float("sqrt", x, [](Builder&, const loop::PrimExpr& v) { return loop::sqrt(v); });
}
Expr floor(const Expr& x) {
  return of_float("floor", x, [](Builder&, const loop::PrimExpr& v) { return loop::floor(v); });
}
Expr exp(const Expr& x) { return of_float("exp", x, loop::exp); }
Expr log(const Expr& x) { return of_float("log", x, loop::log); }
Expr tanh(const Expr& x) { return of_float("tanh", x, loop::tanh); }
Expr erf(const Expr& x) { return of_float("erf", x); }
Expr sin(const Expr& x) { return of_float("sin", x); }
Expr cos(const Expr& x) { return of_float("cos", x); }
// An integer becomes a float before it is negated, which could wrap.
Expr ceil(const Expr& x) { return -floor(-cast(x, float_type(x.dtype()))); }
Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-cast(x, float_type(x.dtype())))); }

Expr sum(const Expr& term, const std::vector<Axis>& axes) { return reduction("sum", term, axes); }
Expr max(const Expr& term, const std::vector<Axis>& axes) { return reduction("max", term, axes); }
Expr min(const Expr& term, const std::vector<Axis>& axes) { return reduction("min", term, axes); }

const std::string& Axis::name() const { return loop_->name; }
Expr Axis::extent() const { return from_index(loop_->extent); }

Dim counter(const std::string& symbol, const Dim& extent) {
  const std::int64_t limit = extent.bounds().high;
  return Dim::symbol(symbol, {0, limit == Interval::kHighest ? limit : std::max<std::int64_t>(limit - 1, 0)});
}

Axis make_axis(const std::string& name, const Dim& extent, bool is_reduction, const Dim& begin) {
  const std::string symbol = unique(c_identifier(name) + ".axis");
  return {std::make_shared<const detail::Loop>(detail::Loop{name, symbol, extent, is_reduction}),
          from_index(begin + counter(symbol, extent))};
}

Axis reduce_axis(const Expr& begin, const Expr& end, const std::string& name) {
  if (!are_indices(begin, end)) throw UserError("the bounds of '{}' must be integers, sizes or axes", name);
  return make_axis(name, max(to_shape({end - begin}, name)[0], 0), true, begin->index);
}

bool is_size(const Dim& value) {
  std::set<std::string> symbols;
  value.collect_symbols(symbols);
  return std::ranges::none_of(symbols, [](const std::string& symbol) { return symbol.find('.') != std::string::npos; });
}

Shape to_shape(const std::vector<Expr>& sizes, std::string_view owner) {
  Shape shape;
  for (const Expr& size : sizes) {
    if (size->kind != Kind::index || !is_size(size->index) || size.constant().value_or(0) < 0) {
      throw UserError("'{}' cannot have the size {}; expected a count, or arithmetic on te.var", owner, size.str());
    }
    shape.push_back(size->index);
  }
  return shape;
}

void for_each_part(const Expr& expr, const std::function<void(const Expression&, bool)>& visit) {
  std::set<std::pair<const Expression*, bool>> seen;
  const std::function<void(const Expression&, bool)> walk = [&](const Expression& part, bool is_conditional) {
    if (!seen.emplace(&part, is_conditional).second) return;
    visit(part, is_conditional);
    for (std::size_t i = 0; i < part.operands.size(); ++i)
      walk(*part.operands[i], is_conditional || (part.kind == Kind::choice && i > 0));
  };
  walk(*expr, false);
}

}  // namespace planish::te
