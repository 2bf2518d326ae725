#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "base/dtype.h"

namespace planish::io {

/// One row of a format's table of element types. Where a type has several codes, the first is the one written.
template <class Code>
struct TypeCode {
  Code code;
  ElementType dtype;
};

template <class Code, std::size_t kSize>
std::optional<ElementType> dtype_for(const std::array<TypeCode<Code>, kSize>& table,
                                     const std::type_identity_t<Code>& code) {
  const auto row = std::ranges::find(table, code, &TypeCode<Code>::code);
  return row == table.end() ? std::nullopt : std::optional(row->dtype);
}

template <class Code, std::size_t kSize>
bool has_code(const std::array<TypeCode<Code>, kSize>& table, ElementType dtype) {
  return std::ranges::find(table, dtype, &TypeCode<Code>::dtype) != table.end();
}

/// The type must be in the table.
template <class Code, std::size_t kSize>
Code code_for(const std::array<TypeCode<Code>, kSize>& table, ElementType dtype) {
  return table.at(std::ranges::find(table, dtype, &TypeCode<Code>::dtype) - table.begin()).code;
}

}  // namespace planish::io
