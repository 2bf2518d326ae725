#pragma once

#include <unordered_map>

#include "compiler/codegen/gpu/dialect.h"
#include "ir/loop/stmt.h"

namespace planish::codegen {

/// Turns expressions into a dialect's text. A GPU's thread has no vectors, so each lane is printed alone.
class ExprPrinter {
 public:
  struct PrintedVariable {
    std::vector<std::string> lanes;
    bool is_32_bit = false;  ///< An index that is held in 32 bits.
    std::string qualifiers;  ///< Of what a pointer points to.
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

  std::unordered_map<std::string, PrintedVariable> variables;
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
  std::string wrapping(ElementType dtype, const std::string& a, std::string_view sign, const std::string& b);
  std::string extremum(bool greatest, ElementType dtype, const Texts& x);
  std::string integer_divide(const loop::PrimExpr& expr, const Texts& x);
  std::string convert(const loop::PrimExpr& expr, int lane);
  std::string reinterpret(const loop::PrimExpr& expr, int lane);
  std::string horizontal(const loop::PrimExpr& expr);
  std::string arithmetic(const loop::PrimExpr& expr, const Texts& x);

  const Dialect& dialect_;
  std::function<void(const std::string&)> declare_;
  int num_names_ = 0;
};

}  // namespace planish::codegen
