#include "compiler/driver/packer.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "compiler/driver/recipe.h"
#include "compiler/driver/unpacking.h"
#include "io/tensors/parameter_file.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/narrow_weights.h"
#include "ir/graph/ops.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;

namespace {

/// The name of a packed tensor ends in this mark, the layout's hash, a dot and a number. The hash keeps a tensor that
/// was packed for other code from being taken for one of the same shape.
constexpr char kPackedMark = '@';
constexpr std::size_t kLayoutDigits = 16;

/// Parses "f32[16,3]".
graph::NamedWeight parse_leaf_type(const std::string& text) {
  const std::size_t bracket = text.find('[');
  const std::optional<ElementType> dtype = parse_dtype(text.substr(0, bracket));
  if (!dtype) throw UserError("the recipe has a type that only a newer Planish knows; upgrade this one");
  return {"", *dtype, Json::parse(text.substr(bracket)).get<Extents>()};
}

Json directory_entry(const graph::NamedWeight& weight, planish_span span) {
  const graph::NamedWeight array = as_array(weight);
  return {{"name", array.name}, {"dtype", name_of(array.dtype)}, {"shape", array.shape}, {"offset", span.offset}};
}

}  // namespace

Packer::Packer(const Json& description)
    : is_language_model_(description.contains("attachment_bytes")),
      directory_version_(description.value("directory_version", std::uint64_t{0})) {
  const Json& recipe = recipe_of(description);
  // The interpreter trusts its nodes, so nothing is read from a recipe that has changed.
  const std::uint64_t layout = layout_of(recipe);
  if (description.value("layout", Json()) != fmt::format("{:016x}", layout))
    throw UserError("the library's recipe is damaged; copy or compile the library again");
  const std::vector<graph::Value> weights =
      read_recipe(recipe, nodes_, [&](const Json& leaf) { return add_leaf(leaf); });
  layout_.emplace(weights, layout);
  name_tensors(weights);
  try {
    const Json annotations = description.value("annotations", Json::object());
    fixed_tensors_ = annotations.value("fixed_tensors", fixed_tensors_);
    narrow_types_ = annotations.value("narrow_types", narrow_types_);
    constant_nodes_ = annotations.value("constant_nodes", constant_nodes_);
    for (auto& [number, constant] : read_recipe_constants(description)) {
      if (const auto leaf = tensors_.find(number); leaf != tensors_.end())
        leaf->second.compiled_with = leaf->second.weight.accept(constant);
    }
  } catch (const Json::exception& error) {
    throw UserError("the graph file is damaged: {}", error.what());
  }
}

graph::Value Packer::add_leaf(const Json& json) {
  const bool is_range = json.contains("range");
  const auto [entry, is_new] = (is_range ? ranges_ : tensors_).try_emplace(json[is_range ? "range" : "tensor"]);
  Leaf& leaf = entry->second;
  if (!is_new) return leaf.value;
  leaf.weight = parse_leaf_type(json.at("type"));
  leaf.weight.name = json.value("name", "");
  leaf.is_range = is_range;
  leaf.value = ops::parameter(nodes_, leaf.weight.name, leaf.weight.dtype, leaf.weight.shape,
                              [&leaf] { return leaf.load ? (*leaf.load)() : leaf.compiled_with.value(); });
  return leaf.value;
}

void Packer::name_tensors(const std::vector<graph::Value>& weights) {
  std::vector<graph::NamedWeight*> named;
  std::map<const graph::Node*, const Leaf*> by_node;
  for (auto* leaves : {&tensors_, &ranges_}) {
    for (auto& [number, leaf] : *leaves) {
      by_node[&leaf.value.node()] = &leaf;
      if (!leaf.weight.name.empty()) named.push_back(&leaf.weight);
    }
  }
  graph::make_names_distinct(named, is_language_model_);
  for (auto& [number, leaf] : tensors_) {
    if (!leaf.weight.name.empty()) by_name_[leaf.weight.name] = &leaf;
  }
  for (const graph::Value value : weights) {
    Packed packed{{"", value.dtype(), evaluate(value.shape(), {})}, value};
    const Leaf* largest = nullptr;
    for (const graph::Node* node : ancestors(std::vector{value})) {
      if (!by_node.contains(node)) continue;
      const Leaf* leaf = packed.leaves.emplace_back(by_node.at(node));
      if (leaf->weight.name.empty()) continue;
      if (!largest || element_count(leaf->weight.shape) > element_count(largest->weight.shape)) largest = leaf;
    }
    packed.weight.name = fmt::format("{}{}{}.{}", largest ? largest->weight.name : "constant", kPackedMark,
                                     layout_->layout_text(), packed_.size());
    packed_.push_back(std::move(packed));
  }
}

bool Packer::is_packed_name(const std::string& name) {
  const std::size_t mark = name.rfind(kPackedMark);
  return mark != std::string::npos &&
         name.find_first_not_of("0123456789abcdef", mark + 1) == mark + 1 + kLayoutDigits &&
         name[mark + 1 + kLayoutDigits] == '.';
}

void Packer::keep(Buffer parameters) {
  layout_->check(parameters);
  kept_ = std::move(parameters);
}

void Packer::feed_graph(const EntryGraphs& source) {
  const std::vector<const graph::Node*> nodes = model_tensors(source);
  for (auto& [number, leaf] : tensors_) {
    const graph::Value value = nodes.at(number)->output();
    PLANISH_CHECK(value.type() == leaf.value.type());
    leaf.load = graph::Loader([value] { return precompute(value); });
  }
}

void Packer::feed_ranges(const std::vector<HostTensor>& ranges) {
  for (auto& [number, leaf] : ranges_) {
    leaf.load = graph::Loader([range = ranges.at(number)] { return HostTensor(range); });
    leaf.is_changed = true;
  }
}

void Packer::refuse_name(const std::string& name) const {
  if (is_packed_name(name)) {
    throw UserError("'{}' was packed for another model, target or set of options; this library's layout is {}", name,
                    layout_->layout_text());
  }
  std::vector<std::string> known;
  known.reserve(by_name_.size());
  for (const auto& [other, leaf] : by_name_) known.push_back(other);
  graph::refuse_unknown_weight(name, known);
}

void Packer::feed(const graph::NamedWeight& weight, graph::Loader load) {
  if (!by_name_.contains(weight.name)) refuse_name(weight.name);
  Leaf& leaf = *by_name_.at(weight.name);
  // Only a tensor of another type or shape is read now: it is either an error, or quantised blocks as bytes.
  if (weight.dtype != leaf.weight.dtype || weight.shape != leaf.weight.shape)
    load = graph::Loader([tensor = leaf.weight.accept(load())] { return HostTensor(tensor); });
  leaf.load = std::move(load);
  leaf.is_changed = true;
}

void Packer::feed(const io::TensorFile& tensors) {
  for (const io::LazyTensor& tensor : tensors.tensors()) {
    const std::string& name = tensor.name();
    if (name == io::kWholeParameterFile && !by_name_.contains(name)) {
      keep(tensor.load().buffer());
      continue;
    }
    const auto packed = std::ranges::find_if(packed_, [&](const Packed& each) { return each.weight.name == name; });
    if (packed != packed_.end()) {
      packed->given = packed->weight.accept(tensor.load());
    } else {
      feed({name, tensor.dtype(), tensor.shape()}, [tensor] { return tensor.load(); });
    }
  }
}

bool Packer::is_fixed(const io::LazyTensor& tensor) const {
  const auto fixed = fixed_tensors_.find(tensor.name());
  // A state dict of PyTorch has this counter for each batch norm. Only training reads it.
  if (fixed == fixed_tensors_.end()) return tensor.name().ends_with(".num_batches_tracked");
  if (fixed->second.empty()) return true;
  const auto type = narrow_types_.find(tensor.name());
  const io::LazyTensor given = type == narrow_types_.end() ? tensor : graph::narrowed(tensor, type->second);
  if (fixed->second != graph::hash_of(given.load())) {
    throw UserError(
        "'{}' differs from the model's, but is a constant that the code was compiled for, not a weight; to change "
        "it, give it to compile",
        tensor.name());
  }
  return true;
}

io::TensorFile Packer::admit(const io::TensorFile& tensors) {
  io::TensorFile weights = tensors.without_tensors();
  for (const io::LazyTensor& tensor : tensors.tensors()) {
    if (!is_fixed(tensor) || by_name_.contains(tensor.name())) weights.add(graph::as_stored(tensor, narrow_types_));
  }
  unconfirmed_ = constant_nodes_;
  std::erase_if(unconfirmed_, [&](const std::string& name) { return tensors.find(name) != nullptr; });
  restates_constants_ = !constant_nodes_.empty() && unconfirmed_.empty();
  return weights;
}

bool Packer::has_constants_of(const EntryGraphs& source, const Buffer& parameters) {
  layout_->check(parameters);
  feed_graph(source);
  const auto is_constant = [](const Leaf* leaf) { return leaf->weight.name.empty() && !leaf->is_range; };
  for (std::size_t i = 0; i < packed_.size(); ++i) {
    const Packed& packed = packed_[i];
    if (std::ranges::all_of(packed.leaves, is_constant)) {
      const planish_span span = layout_->span_at(i);
      const HostTensor own = precompute(packed.value);
      if (!std::ranges::equal(own.buffer().bytes(), parameters.slice(span.offset, span.bytes).bytes())) return false;
    } else if (!constant_nodes_.empty() && std::ranges::any_of(packed.leaves, is_constant)) {
      return false;  // A constant that is packed with weights cannot be told from them.
    }
  }
  return true;
}

bool Packer::is_complete(const io::TensorFile& tensors) const {
  return std::ranges::all_of(by_name_, [&](const auto& entry) { return tensors.find(entry.first) != nullptr; });
}

bool Packer::is_kept(const Packed& packed) const {
  // Constants that were given by name are packed again, since the kept ones may be another model's.
  const auto is_restated = [&](const Leaf* leaf) { return restates_constants_ && leaf->compiled_with; };
  return kept_.size() > 0 && std::ranges::none_of(packed.leaves, &Leaf::is_changed) &&
         !std::ranges::all_of(packed.leaves, is_restated);
}

bool Packer::has_value(const Leaf& leaf) const {
  if (leaf.load) return true;
  // The weights that are kept may have been packed from a model with other constants than the library's.
  const auto is_changed = [](const auto& entry) { return entry.second->is_changed; };
  return leaf.compiled_with && unconfirmed_.empty() &&
         (kept_.size() == 0 || restates_constants_ || std::ranges::all_of(by_name_, is_changed));
}

void Packer::require_leaves(const Packed& packed) const {
  const auto changed =
      std::ranges::find_if(packed.leaves, [](const Leaf* leaf) { return leaf->is_changed && !leaf->is_range; });
  const std::string cause = changed == packed.leaves.end() ? "" : (*changed)->weight.name;
  if (packed.given && !cause.empty())
    throw UserError("'{}' is given both as it is and as part of '{}'; leave one out", cause, packed.weight.name);
  if (packed.given || is_kept(packed)) return;
  std::vector<std::string> missing;
  const Leaf* unnamed = nullptr;
  for (const Leaf* leaf : packed.leaves) {
    if (has_value(*leaf)) continue;
    if (leaf->weight.name.empty()) unnamed = leaf;
    if (!leaf->weight.name.empty()) missing.push_back(leaf->weight.name);
  }
  if (!missing.empty() && cause.empty())
    throw UserError("weight '{}' is missing, and the library has none to keep; give every weight", missing[0]);
  if (!missing.empty()) {
    throw UserError("weight '{}' is packed together with '{}', whose values cannot be recovered; give those too", cause,
                    join(missing, "', '"));
  }
  if (unnamed && unnamed->compiled_with && !unconfirmed_.empty()) {
    throw UserError(
        "the model holds '{}' in a Constant node, which may have been trained too, but the weights lack it; give pack "
        "the model that they came from, or add the values of its Constant nodes by name ({} missing)",
        unconfirmed_[0], unconfirmed_.size());
  }
  if (unnamed) {
    throw UserError("'{}' depends on a constant of the model, {}; give the model to pack{}", packed.weight.name,
                    unnamed->value.type().str(), unnamed->compiled_with ? ", or give every weight" : "");
  }
}

void Packer::write(const io::Sink& sink, std::string_view trailer) const {
  // Any weight can move the range of every layer after it, even one that is not packed with a range.
  const auto is_changed = [](const auto& entry) { return entry.second.is_changed; };
  if (std::ranges::any_of(tensors_, is_changed) && !std::ranges::all_of(ranges_, is_changed)) {
    throw UserError(
        "the library is in int8, and its ranges were calibrated for other weights; give the model, these weights and "
        "typical inputs to pack, which calibrates again");
  }
  for (const Packed& packed : packed_) require_leaves(packed);
  layout_->write(sink, trailer, [&](std::size_t number, planish_span span) -> std::optional<Buffer> {
    const Packed& packed = packed_[number];
    if (packed.given) return packed.given->buffer();
    return is_kept(packed) ? std::optional(kept_.slice(span.offset, span.bytes)) : std::nullopt;
  });
}

Buffer Packer::in_memory() const {
  Buffer contents = Buffer::allocate(layout_->size());
  std::byte* end = contents.mutable_data();
  write([&](io::Bytes piece) { end = std::ranges::copy(piece, end).out; }, {});
  return contents;
}

std::string Packer::directory() const {
  std::map<const Leaf*, Json> unpacked;
  // An int8 library takes no weight by its own name, so its files offer none.
  for (std::size_t i = 0; ranges_.empty() && i < packed_.size(); ++i) {
    const Packed& packed = packed_[i];
    for (const Leaf* leaf : packed.leaves) {
      if (leaf->weight.name.empty() || unpacked.contains(leaf)) continue;
      const Json steps = describe_unpacking(packed.value, leaf->value);
      if (steps.is_null()) continue;
      Json& entry = unpacked[leaf] = directory_entry(leaf->weight, layout_->span_at(i));
      if (packed.weight.dtype != leaf->weight.dtype) entry["stored"] = name_of(packed.weight.dtype);
      entry.update(steps);
    }
  }
  // A weight is offered only if all that is packed from it can be packed again from what is offered. A change to it
  // would otherwise reach some of its uses and not others.
  const auto is_unpacked = [&](const Leaf* leaf) { return unpacked.contains(leaf); };
  for (std::size_t before = SIZE_MAX; unpacked.size() < before;) {
    before = unpacked.size();
    for (const Packed& packed : packed_) {
      if (std::ranges::all_of(packed.leaves, is_unpacked)) continue;
      for (const Leaf* leaf : packed.leaves) unpacked.erase(leaf);
    }
  }
  Json entries = Json::array();
  for (const auto& [number, leaf] : tensors_) {
    if (is_unpacked(&leaf)) entries.push_back(unpacked.at(&leaf));
  }
  for (std::size_t i = 0; i < packed_.size(); ++i) {
    if (!std::ranges::all_of(packed_[i].leaves, is_unpacked))
      entries.push_back(directory_entry(packed_[i].weight, layout_->span_at(i)));
  }
  return Json{{"tensors", std::move(entries)}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Packer::trailer() const {
  return directory_version_ > 0 ? io::directory_trailer(directory(), directory_version_) : "";
}

}  // namespace planish::compiler
