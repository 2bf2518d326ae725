#include "import/onnx/call.h"

#include "base/text.h"
#include "base/usage.h"
#include "import/onnx/scope.h"
#include "ir/graph/known_sizes.h"

namespace planish::importer::onnx {

using io::onnx::Attribute;

namespace {

/// Integer attributes are limited to 32 bits, so that the importers can multiply two of them without overflow.
void check_32_bits(std::string_view name, std::int64_t value) {
  if (value < -INT32_MAX || value > INT32_MAX)
    throw Unsupported("the attribute '{}' has {}, which does not fit 32 bits", name, value);
}

std::string_view contents_named(Attribute::Kind kind) {
  using enum Attribute::Kind;
  switch (kind) {
    case real:
    case reals: return "floats";
    case integer:
    case integers: return "integers";
    case string:
    case strings: return "strings";
    case graph:
    case graphs: return "graphs";
    case type:
    case types: return "types";
    case undefined: return {};
    default: return "tensors";
  }
}

}  // namespace

Call::Call(Scope& scope, const io::onnx::NodeProto& node, Items inputs, std::int64_t opset)
    : scope_(scope), node_(node), inputs_(std::move(inputs)), opset_(opset) {}

Call Call::with(Items inputs) const {
  PLANISH_CHECK(inputs.size() == inputs_.size());
  Call other = *this;
  other.inputs_ = std::move(inputs);
  return other;
}

graph::Graph& Call::graph() const { return scope_.graph(); }

const Item& Call::item(std::size_t position) const {
  if (!has_input(position)) throw Unsupported("input {} is missing", position);
  read_->inputs.insert(position);
  read_->with_type.insert(position);
  return inputs_[position];
}

Items Call::items_from(std::size_t first) const {
  Items all;
  for (std::size_t position = first; position < inputs_.size(); ++position) all.push_back(item(position));
  return all;
}

Value Call::input(std::size_t position) const {
  if (!has_input(position)) throw Unsupported("input {} is missing", position);
  if (!inputs_[position].tensor) throw Unsupported("input {} must be a tensor", position);
  read_->inputs.insert(position);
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

bool Call::has_attribute(std::string_view name) const {
  return std::ranges::count(node_.attributes, name, &Attribute::name) > 0;
}

const Attribute* Call::attribute(std::string_view name, Attribute::Kind kind) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found == node_.attributes.end()) return nullptr;
  if (!found->reference.empty())
    throw Unsupported("the attribute '{}' refers to '{}', but is in no function", name, found->reference);
  if (found->kind != Attribute::Kind::undefined && contents_named(found->kind) != contents_named(kind)) {
    throw Unsupported("the attribute '{}' has the wrong type: it holds {}, but must hold {}", name,
                      contents_named(found->kind), contents_named(kind));
  }
  read_->attributes.insert(&*found);
  return &*found;
}

template <class T>
T Call::single(std::string_view name, Attribute::Kind kind, std::vector<T> Attribute::* values,
               std::optional<T> otherwise) const {
  const Attribute* found = attribute(name, kind);
  if (!found && otherwise) return *otherwise;
  if (!found) throw Unsupported("the attribute '{}' is missing", name);
  if ((found->*values).size() != 1)
    throw Unsupported("the attribute '{}' has {} values, but must have one", name, (found->*values).size());
  return (found->*values)[0];
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return single(name, Attribute::Kind::integer, &Attribute::integers, otherwise);
}

double Call::real(std::string_view name, double otherwise) const {
  return single<float>(name, Attribute::Kind::real, &Attribute::reals, static_cast<float>(otherwise));
}

std::string Call::text(std::string_view name, const std::string& otherwise) const {
  return single<std::string>(name, Attribute::Kind::string, &Attribute::strings, otherwise);
}

Extents Call::integers(std::string_view name, const Extents& otherwise) const {
  const Attribute* found = attribute(name, Attribute::Kind::integers);
  if (!found || found->integers.empty()) return otherwise;
  for (const std::int64_t value : found->integers) check_32_bits(name, value);
  return found->integers;
}

std::vector<float> Call::reals(std::string_view name) const {
  const Attribute* found = attribute(name, Attribute::Kind::reals);
  return found ? found->reals : std::vector<float>();
}

std::int64_t Call::count(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value < 1) throw Unsupported("the attribute '{}' is {}, but must be positive", name, value);
  check_32_bits(name, value);
  return value;
}

std::optional<std::int64_t> Call::count_if_set(std::string_view name) const {
  return integer(name, 0) == 0 ? std::nullopt : std::optional(count(name));
}

std::int64_t Call::one_of(std::string_view name, const Extents& choices) const {
  const std::int64_t given = integer(name, choices[0]);
  if (std::ranges::count(choices, given) == 0)
    throw Unsupported("the attribute '{}' is {}, which is not supported; expected {}", name, given,
                      join(choices, " or "));
  return given;
}

void Call::confirm(std::string_view name, const Dim& size) const {
  if (!has_attribute(name)) return;
  const std::int64_t given = count(name);
  graph().require_equal(given, size,
                        fmt::format("the attribute '{}' is {}, but the inputs have {}", name, given, size));
}

int Call::axis(int rank, std::optional<std::int64_t> otherwise) const {
  return checked_axis(integer("axis", otherwise), rank);
}

std::string Call::choice(std::string_view name, const std::vector<std::string>& choices) const {
  std::string given = text(name, choices[0]);
  if (std::ranges::count(choices, given) == 0)
    throw Unsupported("unknown {} '{}'; expected one of {}", name, given, join(choices));
  return given;
}

const io::onnx::GraphProto& Call::subgraph(std::string_view name) const {
  const Attribute* found = attribute(name, Attribute::Kind::graph);
  if (!found || found->graphs.size() != 1) throw Unsupported("the graph '{}' is missing", name);
  return found->graphs[0];
}

Value Call::list(std::string_view name, std::size_t position, std::optional<std::int64_t> length) const {
  constexpr std::int64_t kLongestGuess = 8;
  const Value given = ops::cast(ops::flatten(input(position)), ElementType::i64);
  const Dim& found = given.dim(0);
  if (found.is_constant()) return given;
  // Exporters take entries of a list as x[i:i+n], whose length depends on data but is n unless i is out of range. That
  // length is assumed here and checked in each run. Inside a loop, specialising on an input could not settle it.
  const std::int64_t most = found.bounds().high;
  if (!length && graph().is_data_dependent(found) && (most == 1 || !scope_.iterations().empty()))
    length = most <= kLongestGuess ? most : 1;
  if (!length) length = fixed(found, fmt::format("the length of '{}'", name));
  graph().require_equal(found, *length, fmt::format("'{}' must have a length of {}", name, *length));
  return ops::slice(given, 0, 0, *length);
}

std::optional<Shape> Call::sizes(std::string_view name, std::size_t position, bool is_signed,
                                 std::optional<std::int64_t> length) const {
  if (const Attribute* found = attribute(name, Attribute::Kind::integers)) {
    if (!is_signed && std::ranges::any_of(found->integers, [](std::int64_t size) { return size < 0; }))
      throw Unsupported("'{}' must not be negative", name);
    return Shape(found->integers.begin(), found->integers.end());
  }
  if (!has_input(position)) return std::nullopt;
  return sizes_in(list(name, position, length), name, is_signed);
}

Shape sizes_in(Value list, std::string_view name, bool is_signed) {
  const std::string message = fmt::format("'{}' must not be negative", name);
  const auto known = partly_known_sizes(list);
  if (!known) throw UserError("'{}' has {} entries, which is too many", name, list.dim(0));
  Shape shape;
  for (const std::optional<Dim>& size : *known) {
    const Value entry = size ? Value() : ops::pick(list, 0, std::ssize(shape));
    if (!is_signed) size ? list.graph().require_at_most(0, *size, message) : ops::check(ops::less(-1, list), message);
    shape.push_back(size ? *size : ops::measure(entry, {is_signed ? -ops::kLargestSize : 0, ops::kLargestSize}));
  }
  return shape;
}

Shape Call::required_sizes(std::string_view name, std::size_t position, bool is_signed,
                           std::optional<std::int64_t> length) const {
  const std::optional<Shape> given = sizes(name, position, is_signed, length);
  if (!given) throw Unsupported("'{}' is missing", name);
  return *given;
}

Dim Call::size(std::string_view name, std::size_t position, bool is_signed) const {
  const Shape given = required_sizes(name, position, is_signed, 1);
  if (given.size() != 1) throw UserError("'{}' must be one number, not {}", name, given.size());
  return given[0];
}

std::optional<Extents> Call::numbers(std::string_view name, std::size_t position) const {
  if (const Attribute* found = attribute(name, Attribute::Kind::integers)) return found->integers;
  if (!has_input(position)) return std::nullopt;
  const std::optional<Shape> known = known_sizes(ops::cast(input(position), ElementType::i64));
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

int Call::axis_input(std::size_t position, std::size_t rank, std::int64_t otherwise) const {
  const Extents given = numbers("axis", position).value_or(Extents{otherwise});
  if (given.size() != 1) throw UserError("'axis' must be one number, not {}", given.size());
  return checked_axis(given[0], rank);
}

void Call::refuse_unread() const {
  const std::string operation = qualified_name(node_);
  for (const Attribute& given : node_.attributes) {
    if (std::ranges::count(node_.attributes, given.name, &Attribute::name) > 1)
      throw Unsupported("the attribute '{}' is given twice", given.name);
    if (!read_->attributes.contains(&given) && !is_harmless(operation, given.name))
      throw Unsupported("the attribute '{}' is not supported here, and may change the result", given.name);
  }
  for (std::size_t position = 0; position < inputs_.size(); ++position) {
    if (!has_input(position) || is_harmless(operation, position)) continue;
    if (!read_->inputs.contains(position)) {
      throw Unsupported("input {} ('{}') is not supported here, and may change the result", position,
                        node_.inputs[position]);
    }
    if (const int type = inputs_[position].narrow_type; type != 0 && !read_->with_type.contains(position)) {
      throw Unsupported("input {} ('{}') is of type {}, which is not supported here; cast it first", position,
                        node_.inputs[position], io::onnx::element_type_name(type));
    }
  }
}

int checked_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) throw UserError("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Extents checked_axes(Extents axes, std::size_t rank) {
  for (std::int64_t& axis : axes) axis = checked_axis(axis, rank);
  return axes;
}

Extents distinct_axes(const Extents& axes, std::size_t rank) {
  Extents checked = checked_axes(axes, rank);
  if (std::set(checked.begin(), checked.end()).size() == axes.size()) return checked;
  throw UserError("the axes [{}] repeat", join(axes, ","));
}

std::int64_t fixed(const Dim& size, std::string_view what) {
  if (size.is_constant()) return size.constant();
  throw NeedsInputs(fmt::format("{} depends on the free size {}; pin it with {}", what, size, option_name("shape")), {},
                    true, size);
}

Importer moving(Importer importer) {
  return [importer = std::move(importer)](const Call& call) {
    Items results = importer(call);
    const int type = call.item(0).narrow_type;
    for (std::size_t position = 1; type != 0 && position < call.items().size(); ++position) {
      if (call.items()[position].narrow_type == type) call.item(position);  // This marks the input as read.
    }
    for (Item& result : results) result.narrow_type = type;
    return results;
  };
}

Importer in_f32(Importer importer) {
  return [importer = std::move(importer)](const Call& call) {
    const ElementType first = call.input(0).dtype();
    if (!is_half(first)) return importer(call);
    Items inputs = call.items();
    for (Item& input : inputs) {
      if (input.tensor && is_half(input.tensor.dtype())) input.tensor = ops::cast(input.tensor, ElementType::f32);
    }
    Items results = importer(call.with(inputs));
    for (Item& result : results) {
      if (result.tensor && result.tensor.dtype() == ElementType::f32) result.tensor = ops::retype(result.tensor, first);
    }
    return results;
  };
}

}  // namespace planish::importer::onnx
