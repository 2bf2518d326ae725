#include "frontend/onnx/call.h"

#include "base/error.h"
#include "graph/interpreter.h"

namespace planish::frontend::onnx {

using formats::onnx::Attribute;

Value Call::input(std::size_t position) const {
  if (!has_input(position)) throw UserError("input {} is missing", position);
  return inputs_[position];
}

Values Call::inputs() const {
  Values all{input(0)};
  for (std::size_t position = 1; position < inputs_.size(); ++position) all.push_back(input(position));
  return all;
}

const Attribute* Call::attribute(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found == node_.attributes.end() ? nullptr : &*found;
}

template <class T>
T Call::single(std::string_view name, std::vector<T> Attribute::* list, std::optional<T> otherwise) const {
  const Attribute* found = attribute(name);
  if (!found && otherwise) return *otherwise;
  if (!found) throw UserError("the attribute '{}' is missing", name);
  if ((found->*list).size() != 1) throw UserError("the attribute '{}' has the wrong type", name);
  return (found->*list)[0];
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return single(name, &Attribute::integers, otherwise);
}

double Call::real(std::string_view name, double otherwise) const {
  return single<float>(name, &Attribute::reals, static_cast<float>(otherwise));
}

std::string Call::text(std::string_view name, const std::string& otherwise) const {
  return single<std::string>(name, &Attribute::strings, otherwise);
}

Extents Call::integers(std::string_view name, const Extents& otherwise) const {
  return attribute(name) ? attribute(name)->integers : otherwise;
}

std::optional<Tensor> Call::tensor(std::string_view name) const {
  if (!attribute(name)) return std::nullopt;
  return single<formats::onnx::Constant>(name, &Attribute::tensors, std::nullopt).load();
}

std::optional<Shape> Call::sizes(std::string_view name, std::size_t position) const {
  if (const Attribute* found = attribute(name)) return Shape(found->integers.begin(), found->integers.end());
  if (!has_input(position)) return std::nullopt;
  std::optional<Shape> known = known_sizes(input(position));
  if (!known) throw UserError("'{}' must be integers that are constant or computed from shapes, not from data", name);
  return known;
}

Shape Call::required_sizes(std::string_view name, std::size_t position) const {
  const std::optional<Shape> given = sizes(name, position);
  if (!given) throw UserError("'{}' is missing", name);
  return *given;
}

std::optional<Extents> Call::numbers(std::string_view name, std::size_t position) const {
  const std::optional<Shape> given = sizes(name, position);
  if (!given) return std::nullopt;
  if (!std::ranges::all_of(*given, &Dim::is_constant)) {
    throw UserError("'{}' depends on a free size; pin it with --shape", name);
  }
  return evaluate(*given, {});
}

std::optional<Extents> Call::axes(std::size_t position, std::size_t rank) const {
  std::optional<Extents> given = numbers("axes", position);
  if (!given) return std::nullopt;
  for (std::int64_t& axis : *given) axis = checked_axis(axis, rank);
  return given;
}

int checked_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) throw UserError("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

DType checked_dtype(std::int64_t element_type) {
  const std::optional<DType> dtype = formats::onnx::dtype_of(static_cast<int>(element_type));
  // Integers narrower than a byte are held in one, and would not wrap as they should.
  constexpr std::int64_t kFirstNarrowType = 21;
  if (dtype && element_type < kFirstNarrowType) return *dtype;
  throw UserError("the element type {} is not supported",
                  formats::onnx::element_type_name(static_cast<int>(element_type)));
}

Value as_scalar(Value value) { return ops::reshape(value, {}); }

}  // namespace planish::frontend::onnx
