#include "compiler/codegen/gpu/expr_printer.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/half.h"
#include "base/text.h"
#include "compiler/codegen/gpu/outline.h"

namespace planish::codegen {

using loop::Op;
using loop::PrimExpr;

namespace {

double magnitude(const Interval& range) {
  return std::max(std::abs(static_cast<double>(range.low)), std::abs(static_cast<double>(range.high)));
}

std::string_view index_type(bool in_32_bits) { return in_32_bits ? "i32" : "i64"; }

std::string between_widths(const std::string& text, bool is_32_bit, bool in_32_bits) {
  return is_32_bit == in_32_bits ? text : fmt::format("({}){}", index_type(in_32_bits), text);
}

}  // namespace

std::string ExprPrinter::fresh_name(std::string_view hint) {
  constexpr std::size_t kLongest = 12;
  std::string letters;
  std::ranges::copy_if(hint.substr(0, kLongest), std::back_inserter(letters),
                       [](char c) { return c >= 'a' && c <= 'z'; });
  return fmt::format("{}_{}", letters.empty() ? "v" : letters, num_names_++);
}

std::string ExprPrinter::type_name(ElementType dtype) {
  uses_doubles |= dtype == ElementType::f64;
  if (dtype == ElementType::boolean) return "bool";
  // Halves are only moved, or taken apart as bits.
  if (is_half(dtype)) return "u16";
  if (dtype == ElementType::c64) return "u64";
  PLANISH_CHECK(is_integer(dtype) || dtype == ElementType::f32 || dtype == ElementType::f64);
  return std::string(name_of(dtype));
}

std::string ExprPrinter::named(std::string_view type, const std::string& text) {
  if (text.find_first_of("([ ") == std::string::npos) return text;
  std::string name = fresh_name("t");
  declare_(fmt::format("const {} {} = {};", type, name, text));
  return name;
}

bool ExprPrinter::is_32_bit(const Dim& value) {
  double total = std::abs(static_cast<double>(value.constant_term()));
  for (const Dim::Term& term : value.terms()) {
    double size = std::abs(static_cast<double>(term.coefficient));
    for (const Dim::Factor& factor : term.factors) size *= std::max(magnitude(factor->range), 1.0);
    total += size;
  }
  return total < INT32_MAX;
}

std::string ExprPrinter::atom(const Dim::Atom& part, bool in_32_bits) {
  using Kind = Dim::Atom::Kind;
  if (part.kind == Kind::symbol) {
    const PrintedVariable& variable = variables.at(part.name);
    return between_widths(variable.lanes.at(0), variable.is_32_bit, in_32_bits);
  }
  // Floor division subtracts the divisor from a negative dividend, so that difference must fit too.
  const bool own = is_32_bit(part.left) && is_32_bit(part.right) && is_32_bit(part.left - part.right);
  const std::string_view type = index_type(own);
  std::string left = index_as(part.left, own);
  std::string right = index_as(part.right, own);
  if (part.kind == Kind::select)
    return between_widths(fmt::format("({} >= 0 ? {} : {})", index(part.condition.slack()), left, right), own,
                          in_32_bits);
  if (part.kind != Kind::quotient) {
    const bool greatest = part.kind == Kind::maximum;
    if (!own) return between_widths(extremum(greatest, ElementType::i64, {left, right}), own, in_32_bits);
    if (std::min(part.left.bounds().low, part.right.bounds().low) < 0)
      return between_widths(extremum(greatest, ElementType::i32, {left, right}), own, in_32_bits);
    return fmt::format("({}){}", index_type(in_32_bits),
                       extremum(greatest, ElementType::u32, {"(u32)" + left, "(u32)" + right}));
  }
  // A divisor is positive only where the result is used, and a CPU that runs this would trap on zero.
  if (part.right.bounds().low < 1) right = named(type, fmt::format("({0} > 0 ? {0} : 1)", named(type, right)));
  if (part.left.bounds().low >= 0)
    return fmt::format("({3})(({0}){1} / ({0}){2})", own ? "u32" : "u64", left, right, index_type(in_32_bits));
  left = named(type, left);
  return between_widths(fmt::format("(({0} < 0 ? {0} - {1} + 1 : {0}) / {1})", left, right), own, in_32_bits);
}

std::string ExprPrinter::index_as(const Dim& value, bool in_32_bits) {
  const auto number = [&](std::int64_t constant) {
    return literal(in_32_bits ? ElementType::i32 : ElementType::i64, 0, constant);
  };
  Texts terms;
  for (const Dim::Term& term : value.terms()) {
    Texts factors;
    for (const Dim::Factor& factor : term.factors) factors.push_back(atom(*factor, in_32_bits));
    if (term.coefficient != 1) factors.push_back(number(term.coefficient));
    terms.push_back(join(factors, " * "));
  }
  if (value.constant_term() != 0 || terms.empty()) terms.push_back(number(value.constant_term()));
  return value.is_constant() || value.symbol_name() ? terms[0] : "(" + join(terms, " + ") + ")";
}

std::string ExprPrinter::index(const Dim& value) { return index_as(value, is_32_bit(value)); }

std::string ExprPrinter::position(const PrimExpr& number, int lane) {
  if (number->op == Op::index) return index(number->integer);
  if (number->op == Op::ramp && number->operands[0]->op == Op::index)
    return index(number->operands[0]->integer + number->integer * lane);
  return print(number, lane);
}

std::string ExprPrinter::element(const PrimExpr& pointer, const PrimExpr& index, int lane) {
  return fmt::format("{}[{}]", print(pointer), position(index, lane));
}

std::string ExprPrinter::literal(ElementType dtype, double real, std::int64_t integer) {
  const std::string type = type_name(dtype);
  const auto single = static_cast<float>(real);
  if (is_half(dtype))
    return fmt::format("(u16){}", dtype == ElementType::f16 ? f32_to_f16(single) : f32_to_bf16(single));
  if (dtype == ElementType::f32) {
    return std::isfinite(single) ? fmt::format("({:.8e}f)", single)
                                 : fmt::format("f32_of_bits({:#x}u)", std::bit_cast<std::uint32_t>(single));
  }
  if (dtype == ElementType::f64) {
    return std::isfinite(real) ? fmt::format("({:.16e})", real)
                               : fmt::format("f64_of_bits({:#x}ul)", std::bit_cast<std::uint64_t>(real));
  }
  if (dtype == ElementType::boolean) return integer ? "true" : "false";
  if (std::abs(static_cast<double>(integer)) > INT32_MAX)
    return fmt::format("({}){:#x}ul", type, static_cast<std::uint64_t>(integer));
  const std::string digits = integer < 0 ? fmt::format("({})", integer) : std::to_string(integer);
  return dtype == ElementType::i32 ? digits : fmt::format("({}){}", type, digits);
}

std::string ExprPrinter::function(std::string name, ElementType dtype, const Texts& arguments) const {
  if (dialect_.lacks_functions_near_zero && (name == "expm1" || name == "log1p")) name += '_';
  return fmt::format("{}{}({})", name, dtype == ElementType::f32 ? dialect_.float_suffix : "", join(arguments));
}

std::string ExprPrinter::cast_to(ElementType dtype, const std::string& number) {
  if (!is_integer(dtype) || size_of(dtype) > 2) return fmt::format("({}){}", type_name(dtype), number);
  // NVIDIA's assembler takes a 16-bit negation of -32768 for 32768, and bytes are computed in 16 bits too. Its compiler
  // narrows no arithmetic that it cannot trace.
  return fmt::format("({}){}((u32){})", type_name(dtype), *device_functions.insert("untraceable").first, number);
}

/// Computes in unsigned integers, since the overflow of a signed one would be undefined.
std::string ExprPrinter::wrapping(ElementType dtype, const std::string& a, std::string_view sign,
                                  const std::string& b) {
  if (is_float(dtype)) return fmt::format("({} {} {})", a, sign, b);
  return cast_to(dtype, fmt::format("(({0}){1} {2} ({0}){3})", size_of(dtype) == 8 ? "u64" : "u32", a, sign, b));
}

std::string ExprPrinter::extremum(bool greatest, ElementType dtype, const Texts& x) {
  // NVIDIA's assembler fuses nested signed extrema of up to 32 bits into VIMNMX3, and loses an operand's negation on
  // the way (CUDA 12.8 to 13.3, in OpenCL too). Unsigned ones stay right, so the numbers are moved into their range.
  if (is_signed_integer(dtype) && size_of(dtype) <= 4) {
    const auto moved = [](const std::string& number) { return fmt::format("((u32)(i32){} + 0x80000000u)", number); };
    return fmt::format("({}){}", type_name(dtype),
                       moved(extremum(greatest, ElementType::u32, {moved(x[0]), moved(x[1])})));
  }
  const std::string a = named(type_name(dtype), x[0]);
  const std::string b = named(type_name(dtype), x[1]);
  // A NaN in `a` fails the comparison, and stays.
  const std::string is_nan = is_float(dtype) ? fmt::format(" || {0} != {0}", b) : "";
  return fmt::format("({0} {2} {1}{3} ? {1} : {0})", a, b, greatest ? '<' : '>', is_nan);
}

std::string ExprPrinter::integer_divide(const PrimExpr& expr, const Texts& x) {
  const ElementType dtype = expr.type().element;
  const std::string type = type_name(dtype);
  const std::string a = named(type, x[0]);
  const std::string b = named(type, x[1]);
  std::string quotient = fmt::format("{} / {}", a, b);
  if (expr->op == Op::floor_div) quotient += fmt::format(" - ({} % {} < 0 ? 1 : 0)", a, b);
  if (is_signed_integer(dtype)) quotient = fmt::format("{} == -1 ? {} : {}", b, wrapping(dtype, "0", "-", a), quotient);
  return fmt::format("({})({} == 0 ? 0 : {})", type, b, quotient);
}

std::string ExprPrinter::convert(const PrimExpr& expr, int lane) {
  const PrimExpr& operand = expr->operands[0];
  const ElementType from = operand.type().element;
  const ElementType to = expr.type().element;
  // A literal is converted here, so that a kernel of f32 needs no f64.
  if (operand->op == Op::literal && is_float(from) && is_float(to))
    return literal(to, from == ElementType::f32 ? static_cast<float>(operand->real) : operand->real);
  const int bits = 8 * size_of(to);
  const double end = std::ldexp(1.0, bits - (is_signed_integer(to) ? 1 : 0));
  const double low = is_signed_integer(to) ? -end : 0;
  if (operand->op == Op::literal && is_float(from) && is_integer(to) && operand->real > low && operand->real < end / 2)
    return literal(to, 0.0, static_cast<std::int64_t>(operand->real));
  const std::string value = print(operand, lane);
  if (to == ElementType::boolean) return fmt::format("({} != 0)", value);
  if (!is_float(from) || is_float(to)) return cast_to(to, value);
  const std::uint64_t highest = ~std::uint64_t{0} >> (64 - bits + (is_signed_integer(to) ? 1 : 0));
  return fmt::format("({1})({0} != {0} ? ({1})0 : {0} <= {2} ? {3} : {0} >= {4} ? {5} : ({1}){0})",
                     named(type_name(from), value), type_name(to), literal(from, low),
                     literal(to, 0.0, static_cast<std::int64_t>(low)), literal(from, end),
                     literal(to, 0.0, static_cast<std::int64_t>(highest)));
}

std::string ExprPrinter::as_bits(ElementType dtype, const std::string& value) {
  if (dtype == ElementType::f32 || dtype == ElementType::f64)
    return fmt::format("bits_of_{}({})", type_name(dtype), value);
  return is_signed_integer(dtype) ? fmt::format("(u{}){}", 8 * size_of(dtype), value) : value;
}

std::string ExprPrinter::from_bits(ElementType dtype, const std::string& bits) {
  return dtype == ElementType::f32 || dtype == ElementType::f64 ? fmt::format("{}_of_bits({})", type_name(dtype), bits)
                                                                : fmt::format("({}){}", type_name(dtype), bits);
}

std::string ExprPrinter::assemble(ElementType dtype, int count, const std::function<std::string(int)>& bits_of_part) {
  const int bits = 8 * size_of(dtype);
  Texts parts;
  for (int part = 0; part < count; ++part)
    parts.push_back(fmt::format("(u{}){} << {}", std::max(bits, 32), bits_of_part(part), part * bits / count));
  return from_bits(dtype, "(" + join(parts, " | ") + ")");
}

std::string ExprPrinter::regroup(const PrimExpr& expr, int lane) {
  const PrimExpr& operand = expr->operands[0];
  const ElementType to = expr.type().element;
  const auto bits = [&](int source) { return as_bits(operand.type().element, print(operand, source)); };
  if (operand.lanes() > expr.lanes()) {
    const int count = operand.lanes() / expr.lanes();
    return assemble(to, count, [&](int part) { return bits(lane * count + part); });
  }
  const int count = expr.lanes() / operand.lanes();
  return from_bits(
      to, count == 1 ? bits(lane) : fmt::format("({} >> {})", bits(lane / count), lane % count * 8 * size_of(to)));
}

std::string ExprPrinter::reinterpret(const PrimExpr& expr, int lane) {
  const PrimExpr& operand = expr->operands[0];
  PLANISH_CHECK(operand.type().is_pointer == expr.type().is_pointer);
  if (!expr.type().is_pointer) return regroup(expr, lane);
  return fmt::format("(({}{}*){})", variables.at(base_of(operand)).qualifiers, stored_type_name(expr.type().element),
                     print(operand));
}

std::string ExprPrinter::horizontal(const PrimExpr& expr) {
  const ElementType dtype = expr.type().element;
  std::string total = print(expr->operands[0], 0);
  for (int lane = 1; lane < expr->operands[0].lanes(); ++lane) {
    const std::string next = print(expr->operands[0], lane);
    total = expr->op == Op::horizontal_max ? extremum(true, dtype, {total, next}) : wrapping(dtype, total, "+", next);
  }
  return total;
}

std::string ExprPrinter::arithmetic(const PrimExpr& expr, const Texts& x) {
  const ElementType dtype = expr->operands[0].type().element;
  const bool real = is_float(dtype);
  const auto infix = [&](std::string_view sign) {
    return fmt::format("({})({} {} {})", type_name(expr.type().element), x[0], sign, x[1]);
  };
  switch (expr->op) {
    case Op::add: return wrapping(dtype, x[0], "+", x[1]);
    case Op::sub: return wrapping(dtype, x[0], "-", x[1]);
    case Op::mul: return wrapping(dtype, x[0], "*", x[1]);
    case Op::div:
    case Op::floor_div: return real ? infix("/") : integer_divide(expr, x);
    case Op::min:
    case Op::max: return extremum(expr->op == Op::max, dtype, x);
    case Op::multiply_add: return function("fma", dtype, x);
    case Op::neg: return real ? fmt::format("(-{})", x[0]) : wrapping(dtype, "0", "-", x[0]);
    case Op::abs:
      if (real) return function("fabs", dtype, x);
      return is_signed_integer(dtype) ? extremum(true, dtype, {x[0], wrapping(dtype, "0", "-", x[0])}) : x[0];
    case Op::sqrt: return function("sqrt", dtype, x);
    case Op::floor: return function("floor", dtype, x);
    case Op::round: return function("rint", dtype, x);
    case Op::math: return function(expr->name, dtype, x);
    case Op::intrinsic: return fmt::format("{}({})", *device_functions.insert(expr->name).first, join(x));
    case Op::shift_left: return wrapping(dtype, x[0], "<<", x[1]);
    case Op::shift_right: return infix(">>");
    case Op::bit_and: return infix("&");
    case Op::bit_or: return infix("|");
    case Op::bit_xor: return infix("^");
    case Op::less: return fmt::format("({} < {})", x[0], x[1]);
    case Op::equal: return fmt::format("({} == {})", x[0], x[1]);
    case Op::logical_not:
      return fmt::format("({})({}{})", type_name(dtype), dtype == ElementType::boolean ? '!' : '~', x[0]);
    case Op::select: return fmt::format("({} ? {} : {})", x[0], x[1], x[2]);
    default: throw InternalError("a GPU cannot compute {}", expr.str());
  }
}

std::string ExprPrinter::print(const PrimExpr& expr, int lane) {
  const ElementType dtype = expr.type().element;
  const std::vector<PrimExpr>& operands = expr->operands;
  if (expr.lanes() == 1) lane = 0;
  switch (expr->op) {
    case Op::index: return between_widths(index(expr->integer), is_32_bit(expr->integer), false);
    case Op::literal: return literal(dtype, expr->real, expr->integer.constant());
    case Op::variable: {
      const PrintedVariable& variable = variables.at(expr->name);
      return between_widths(variable.lanes.at(lane), variable.is_32_bit, false);
    }
    case Op::splat: return print(operands[0]);
    case Op::ramp: return wrapping(dtype, print(operands[0]), "+", literal(dtype, 0, expr->integer.constant() * lane));
    case Op::cast: return convert(expr, lane);
    case Op::bit_cast: return reinterpret(expr, lane);
    case Op::horizontal_add:
    case Op::horizontal_max: return horizontal(expr);
    case Op::address: return fmt::format("({} + {})", print(operands[0]), position(operands[1], 0));
    case Op::load: return load(expr, lane);
    case Op::shuffle: {
      const int source = expr->order.at(lane);
      return print(operands.at(source / operands[0].lanes()), source % operands[0].lanes());
    }
    default: break;
  }
  Texts texts;
  for (const PrimExpr& operand : operands) texts.push_back(print(operand, lane));
  return arithmetic(expr, texts);
}

}  // namespace planish::codegen
