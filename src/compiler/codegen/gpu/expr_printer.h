#pragma once

#include <unordered_map>

#include "compiler/codegen/gpu/dialect.h"
#include "ir/loop/stmt.h"

namespace planish::codegen {

/// Turns expressions into a dialect's text. A GPU's thread has no vectors, so each lane is printed alone. But it moves
/// 8 or 16 aligned bytes at once, as words of 32 bits.
class ExprPrinter {
 public:
  struct PrintedVariable {
    std::vector<std::string> lanes;
    bool is_32_bit = false;  ///< An index that is held in 32 bits.
    std::string qualifiers;  ///< Of what a pointer points to.
    int alignment = 1;       ///< Of a pointer, in bytes.
  };

  /// `declare` adds a statement before the one being printed.
  ExprPrinter(const Dialect& dialect, std::function<void(const std::string&)> declare)
      : dialect_(dialect), declare_(std::move(declare)) {}

  /// Returns a new name, made of the letters of `hint` and a number.
  std::string fresh_name(std::string_view hint);
  std::string type_name(ElementType dtype);
  std::string stored_type_name(ElementType dtype) {
    return type_name(dtype == ElementType::boolean ? ElementType::u8 : dtype);
  }

  std::string print(const loop::PrimExpr& expr, int lane = 0);
  /// `pointer[index]`
  std::string element(const loop::PrimExpr& pointer, const loop::PrimExpr& index, int lane);
  /// Prints an index in 32 bits if its bounds allow, since a GPU takes several instructions for each operation in 64.
  std::string index(const Dim& value);
  static bool is_32_bit(const Dim& value);

  /// A power of two, in bytes, that `pointer` is a multiple of.
  int alignment_of(const loop::PrimExpr& pointer) const;
  /// How many lanes of an access move at once. It is 1 unless they are contiguous, aligned and under one condition.
  int lanes_at_once(const loop::PrimExpr& pointer, const loop::PrimExpr& index, const loop::PrimExpr& mask) const;
  /// Declares the words that hold `lanes`, and returns a statement that stores them from lane `first` of `index` on.
  std::string store_words(const loop::PrimExpr& pointer, const loop::PrimExpr& index, int first,
                          const std::vector<std::string>& lanes);
  /// Forgets the words that were loaded for the last statement.
  void begin_statement() { loaded_.clear(); }

  std::unordered_map<std::string, PrintedVariable> variables;
  std::set<std::string> device_functions;  ///< Those that were called.
  bool uses_doubles = false;

 private:
  using Texts = std::vector<std::string>;

  std::string index_as(const Dim& value, bool in_32_bits);
  std::string atom(const Dim::Atom& part, bool in_32_bits);
  std::string position(const loop::PrimExpr& number, int lane);
  /// Declares a variable for a value that is needed more than once, and returns its name.
  std::string named(std::string_view type, const std::string& text);
  std::string literal(ElementType dtype, double real, std::int64_t integer = 0);
  std::string function(std::string name, ElementType dtype, const Texts& arguments) const;
  std::string cast_to(ElementType dtype, const std::string& number);
  std::string wrapping(ElementType dtype, const std::string& a, std::string_view sign, const std::string& b);
  std::string extremum(bool greatest, ElementType dtype, const Texts& x);
  std::string integer_divide(const loop::PrimExpr& expr, const Texts& x);
  std::string convert(const loop::PrimExpr& expr, int lane);
  std::string reinterpret(const loop::PrimExpr& expr, int lane);
  std::string regroup(const loop::PrimExpr& expr, int lane);
  std::string as_bits(ElementType dtype, const std::string& value);
  std::string from_bits(ElementType dtype, const std::string& bits);
  /// One number of `dtype`, from the bits of `count` smaller ones, the lowest first.
  std::string assemble(ElementType dtype, int count, const std::function<std::string(int)>& bits_of_part);
  std::string words_at(const loop::PrimExpr& pointer, const loop::PrimExpr& index, int first, int count);
  std::string load(const loop::PrimExpr& expr, int lane);
  std::string horizontal(const loop::PrimExpr& expr);
  std::string arithmetic(const loop::PrimExpr& expr, const Texts& x);

  const Dialect& dialect_;
  std::function<void(const std::string&)> declare_;
  int num_names_ = 0;
  std::map<std::pair<const loop::PrimExpr::Node*, int>, std::string> loaded_;  ///< By the load and its first lane.
};

}  // namespace planish::codegen
