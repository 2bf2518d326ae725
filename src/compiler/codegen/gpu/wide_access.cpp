// The part of ExprPrinter that moves several lanes with one instruction.
#include <bit>

#include "compiler/codegen/gpu/expr_printer.h"
#include "compiler/codegen/gpu/outline.h"

namespace planish::codegen {

using loop::Op;
using loop::PrimExpr;

namespace {

constexpr int kWordBytes = 4;

/// The alignment that is left after a step of `count` elements.
int alignment_of_step(const PrimExpr& count, ElementType dtype) {
  if (count->op != Op::index) return size_of(dtype);
  auto bits = static_cast<std::uint64_t>(count->integer.constant_term());
  for (const Dim::Term& term : count->integer.terms()) bits |= static_cast<std::uint64_t>(term.coefficient);
  return 1 << std::countr_zero(bits * size_of(dtype) | loop::kWidestAccess);
}

std::string member(const std::string& words, int number) { return fmt::format("{}.{}", words, "xyzw"[number]); }

/// Neither OpenCL's specification nor Metal's defines braces for a vector, and CUDA's vectors have no constructor.
std::string vector_of_words(const Dialect& dialect, int count, std::string_view list) {
  if (dialect.kind == DeviceKind::cuda) return fmt::format("{{{}}}", list);
  return dialect.kind == DeviceKind::opencl ? fmt::format("(uint{})({})", count, list)
                                            : fmt::format("uint{}({})", count, list);
}

}  // namespace

int ExprPrinter::alignment_of(const PrimExpr& pointer) const {
  if (pointer->op == Op::variable) return variables.at(pointer->name).alignment;
  const int base = alignment_of(pointer->operands.at(0));
  if (pointer->op != Op::address) return base;
  return std::min(base, alignment_of_step(pointer->operands[1], pointer.type().element));
}

int ExprPrinter::lanes_at_once(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask) const {
  const ElementType dtype = pointer.type().element;
  if (index->op != Op::ramp || index->integer != 1 || (mask && mask->op != Op::splat)) return 1;
  const int bytes = std::min({alignment_of(pointer), alignment_of_step(index->operands[0], dtype),
                              alignment_of_step(Dim(index.lanes()), dtype)});
  return bytes > kWordBytes && dtype != ElementType::boolean ? std::max(bytes / size_of(dtype), 1) : 1;
}

std::string ExprPrinter::words_at(const PrimExpr& pointer, const PrimExpr& index, int first, int count) {
  return fmt::format("*({}uint{}*)&{}", variables.at(base_of(pointer)).qualifiers, count,
                     element(pointer, index, first));
}

std::string ExprPrinter::load(const PrimExpr& expr, int lane) {
  const ElementType dtype = expr.type().element;
  const PrimExpr& pointer = expr->operands[0];
  const PrimExpr& index = expr->operands[1];
  const PrimExpr mask = expr->operands.size() > 2 ? expr->operands[2] : PrimExpr();
  const int count = lanes_at_once(pointer, index, mask);
  if (count == 1) {
    std::string value = element(pointer, index, lane);
    if (dtype == ElementType::boolean) value = fmt::format("({} != 0)", value);
    return mask ? fmt::format("({} ? {} : {})", print(mask, lane), value, literal(dtype, 0)) : value;
  }
  const int first = lane / count * count;
  const int num_words = count * size_of(dtype) / kWordBytes;
  std::string& words = loaded_[{expr.operator->(), first}];
  if (words.empty()) {
    const std::string source = words_at(pointer, index, first, num_words);
    const std::string condition = mask ? print(mask) : "";
    words = fresh_name("words");
    declare_(fmt::format(
        "uint{} {} = {};", num_words, words,
        mask ? vector_of_words(dialect_, num_words, num_words == 2 ? "0u, 0u" : "0u, 0u, 0u, 0u") : source));
    if (mask) declare_(fmt::format("if ({}) {} = {};", condition, words, source));
  }
  const int byte = (lane - first) * size_of(dtype);
  const std::string word = member(words, byte / kWordBytes);
  if (size_of(dtype) > kWordBytes)
    return assemble(dtype, 2, [&](int half) { return member(words, byte / kWordBytes + half); });
  return from_bits(dtype, byte % kWordBytes == 0 ? word : fmt::format("({} >> {})", word, 8 * (byte % kWordBytes)));
}

std::string ExprPrinter::store_words(const PrimExpr& pointer, const PrimExpr& index, int first,
                                     const std::vector<std::string>& lanes) {
  const ElementType dtype = pointer.type().element;
  const int size = size_of(dtype);
  const int num_words = static_cast<int>(lanes.size()) * size / kWordBytes;
  std::string list;
  for (int word = 0; word < num_words; ++word) {
    const auto bits = [&](int part) { return as_bits(dtype, lanes[word * kWordBytes / size + part]); };
    if (word > 0) list += ", ";
    list += size > kWordBytes ? fmt::format("(u32)({} >> {})", bits(0), 32 * (word % 2))
                              : assemble(ElementType::u32, kWordBytes / size, bits);
  }
  const std::string words = fresh_name("words");
  declare_(fmt::format("const uint{} {} = {};", num_words, words, vector_of_words(dialect_, num_words, list)));
  return fmt::format("{} = {};", words_at(pointer, index, first, num_words), words);
}

}  // namespace planish::codegen
