#include <ostream>

#include "api/array/node.h"
#include "base/convert.h"

namespace planish {
namespace {

constexpr std::string_view kOpening = "array(";

template <class T>
T read_as(ElementType wide, const NDArray& x, std::int64_t position) {
  T value;
  convert_elements(internal(x.dtype), static_cast<const std::byte*>(x.data) + position * size_of(x.dtype), wide,
                   reinterpret_cast<std::byte*>(&value), 1);
  return value;
}

std::string element_text(const NDArray& x, std::int64_t position) {
  if (x.dtype == bool_) return read_as<bool>(ElementType::boolean, x, position) ? "True" : "False";
  if (is_signed_integer(x.dtype)) return std::to_string(read_as<std::int64_t>(ElementType::i64, x, position));
  if (is_integer(x.dtype)) return std::to_string(read_as<std::uint64_t>(ElementType::u64, x, position));
  const auto number = read_as<std::complex<double>>(ElementType::c128, x, position);
  return x.dtype == complex64 ? fmt::format("{:g}{:+g}j", number.real(), number.imag())
                              : fmt::format("{:g}", number.real());
}

std::string axis_text(const NDArray& x, std::size_t axis, std::int64_t position) {
  if (axis == x.shape.size()) return element_text(x, position);
  constexpr std::int64_t kShownAtEachEnd = 3;
  const std::string separator =
      axis + 1 == x.shape.size() ? ", " : ",\n" + std::string(kOpening.size() + axis + 1, ' ');
  std::string text = "[";
  for (std::int64_t i = 0; i < x.shape[axis]; ++i) {
    if (i > 0) text += separator;
    if (i == kShownAtEachEnd && x.shape[axis] > 2 * kShownAtEachEnd) {
      text += "..." + separator;
      i = x.shape[axis] - kShownAtEachEnd;
    }
    text += axis_text(x, axis + 1, position * x.shape[axis] + i);
  }
  return text + "]";
}

}  // namespace

std::string to_string(const array& x) {
  const std::string elements = x.node()->is_traced ? "traced " + lazy::describe(x) : axis_text(x.ndarray(), 0, 0);
  return fmt::format("{}{}, dtype={})", kOpening, elements, name_of(x.dtype()));
}

std::ostream& operator<<(std::ostream& stream, const array& x) { return stream << to_string(x); }

}  // namespace planish
