#include "frontend/onnx/call.h"

#include "base/order.h"
#include "base/text.h"
#include "frontend/onnx/scope.h"
#include "graph/known_sizes.h"

namespace planish::frontend::onnx {

using formats::onnx::Attribute;

namespace {

/// So that the importers can multiply two of them.
void check_32_bits(std::string_view name, std::int64_t value) {
  if (value < -INT32_MAX || value > INT32_MAX)
    throw UserError("the attribute '{}' has {}, which does not fit 32 bits", name, value);
}

}  // namespace

graph::Graph& Call::graph() const { return scope_.graph(); }

const Item& Call::item(std::size_t position) const {
  if (!has_input(position)) throw UserError("input {} is missing", position);
  return inputs_[position];
}

Value Call::input(std::size_t position) const {
  if (!item(position).tensor) throw UserError("input {} must be a tensor", position);
  return inputs_[position].tensor;
}

Value Call::input(std::size_t position, int rank) const {
  if (input(position).rank() == rank) return input(position);
  throw UserError("input {} must have rank {}, but is {}", position, rank, input(position).type().str());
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
  if (!attribute(name)) return otherwise;
  for (const std::int64_t value : attribute(name)->integers) check_32_bits(name, value);
  return attribute(name)->integers;
}

std::int64_t Call::count(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value < 1) throw UserError("the attribute '{}' is {}, but must be positive", name, value);
  check_32_bits(name, value);
  return value;
}

int Call::axis(int rank, std::optional<std::int64_t> otherwise) const {
  return checked_axis(integer("axis", otherwise), rank);
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& choices) const {
  std::string given = text(name, choices[0]);
  if (std::ranges::count(choices, given) == 0)
    throw UserError("unknown {} '{}'; expected one of {}", name, given, join(choices));
  return given;
}

const formats::onnx::Graph& Call::subgraph(std::string_view name) const {
  if (!attribute(name) || attribute(name)->graphs.size() != 1) throw UserError("the graph '{}' is missing", name);
  return attribute(name)->graphs[0];
}

std::optional<Shape> Call::sizes(std::string_view name, std::size_t position, bool is_signed) const {
  const std::string message = fmt::format("'{}' must not be negative", name);
  if (const Attribute* found = attribute(name)) {
    if (!is_signed && std::ranges::any_of(found->integers, [](std::int64_t size) { return size < 0; }))
      throw UserError("{}", message);
    return Shape(found->integers.begin(), found->integers.end());
  }
  if (!has_input(position)) return std::nullopt;
  const Value list = ops::cast(ops::flatten(input(position)), DType::i64);
  fixed(list.dim(0), fmt::format("the length of '{}'", name));
  const auto known = partly_known_sizes(list);
  if (!known) throw UserError("'{}' has {} entries, which is too many", name, list.dim(0));
  Shape shape;
  for (const std::optional<Dim>& size : *known) {
    const Value entry = size ? Value() : ops::pick(list, 0, std::ssize(shape));
    if (!is_signed) size ? graph().require_at_most(0, *size, message) : ops::check(ops::less(-1, list), message);
    shape.push_back(size ? *size : ops::measure(entry, {is_signed ? -ops::kLargestSize : 0, ops::kLargestSize}));
  }
  return shape;
}

Shape Call::required_sizes(std::string_view name, std::size_t position, bool is_signed) const {
  const std::optional<Shape> given = sizes(name, position, is_signed);
  if (!given) throw UserError("'{}' is missing", name);
  return *given;
}

Dim Call::size(std::string_view name, std::size_t position, bool is_signed) const {
  const Shape list = required_sizes(name, position, is_signed);
  if (list.size() != 1) throw UserError("'{}' must be one number, not {}", name, list.size());
  return list[0];
}

std::optional<Extents> Call::numbers(std::string_view name, std::size_t position) const {
  if (const Attribute* found = attribute(name)) return found->integers;
  if (!has_input(position)) return std::nullopt;
  const std::optional<Shape> known = known_sizes(ops::cast(input(position), DType::i64));
  if (!known) {
    const std::set<std::string> sources = scope_.inputs_behind(input(position));
    throw NeedsInputs(
        fmt::format("'{}' must be known while compiling, but depends on the data of {}; make it a constant, "
                    "or use InferenceSession, which compiles for each value",
                    name, sources.empty() ? "a weight or a loop" : join(sources)),
        sources, false);
  }
  Extents values(known->size());
  std::ranges::transform(*known, values.begin(),
                         [&](const Dim& size) { return fixed(size, fmt::format("'{}'", name)); });
  return values;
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

std::int64_t fixed(const Dim& size, std::string_view what) {
  if (size.is_constant()) return size.constant();
  throw NeedsInputs(fmt::format("{} depends on the free size {}; pin it with --shape", what, size), {}, true, size);
}

Value as_scalar(Value value) { return ops::reshape(value, {}); }

Extents axes_from(int first, Value x) {
  Extents axes = identity_order(x.rank());
  axes.erase(axes.begin(), axes.begin() + std::min(first, x.rank()));
  return axes;
}

Value checked_positions(Value indices, const Dim& extent) {
  if (!is_integer(indices.dtype())) throw UserError("indices must be integers, not {}", indices.type().str());
  const Value given = ops::cast(indices, DType::i64);
  const Value end = ops::size_as(indices.graph(), extent);
  ops::check(ops::less(given, end) & ops::at_most(-end, given),
             fmt::format("an index is out of range for an extent of {}", extent));
  return ops::select(ops::less(given, 0), given + end, given);
}

Value positions_along(graph::Graph& graph, const Dim& count, int axis, int rank) {
  return ops::along(ops::iota(graph, count), axis, rank);
}

Importer moving(Importer importer) {
  return [importer = std::move(importer)](const Call& call) {
    Items results = importer(call);
    for (Item& result : results) result.narrow_type = call.item(0).narrow_type;
    return results;
  };
}

Importer in_f32(Importer importer) {
  return [importer = std::move(importer)](const Call& call) {
    const DType first = call.input(0).dtype();
    if (!is_half(first)) return importer(call);
    Items inputs = call.items();
    for (Item& input : inputs) {
      if (input.tensor && is_half(input.tensor.dtype())) input.tensor = ops::cast(input.tensor, DType::f32);
    }
    Items results = importer(call.with(inputs));
    for (Item& result : results) {
      if (result.tensor && result.tensor.dtype() == DType::f32) result.tensor = ops::retype(result.tensor, first);
    }
    return results;
  };
}

}  // namespace planish::frontend::onnx
