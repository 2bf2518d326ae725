#include "compiler/driver/recipe.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/random.h"
#include "compiler/kernels/primitives.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"
#include "ir/graph/primitives.h"
#include "ir/graph/state.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;

namespace {

using graph::Node;
using graph::Value;

constexpr int kRecipeVersion = 1;

std::string_view bytes_as_text(const HostTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.buffer().data()), tensor.buffer().size()};
}

std::string print_outputs(const graph::Graph& graph) {
  std::vector<Value> outputs;
  for (const graph::NamedValue& output : graph.outputs()) outputs.push_back(output.value);
  for (const Node& node : graph.nodes()) {
    if (node.op == &ops::kCommitState) outputs.push_back(node.output());
  }
  return print_computation(outputs);
}

void add_tensors(const graph::Graph& graph, std::vector<const Node*>& tensors) {
  for (const Node* node : live_nodes(graph)) {
    if (tensor_identity(*node)) tensors.push_back(node);
    for (const auto& region : node->regions) add_tensors(*region, tensors);
  }
}

/// A model as its tensors, which `pack` may replace, and the rest, which must stay the same.
struct Anatomy {
  explicit Anatomy(const EntryGraphs& source) {
    std::map<const void*, std::size_t> earlier;
    for (const EntryGraph& entry : source.list()) {
      const std::size_t first = tensors.size();
      add_tensors(*entry.graph, tensors);
      add(*entry.graph);
      // A tensor that two entries share is stored once, so they must share it in a model for `pack` too.
      for (std::size_t i = first; i < tensors.size(); ++i) {
        const std::size_t same = earlier.emplace(tensor_identity(*tensors[i]), i).first->second;
        if (same < first) structure += fmt::format("tensor {} is {}\n", i, same);
      }
    }
  }

  void add(const graph::Graph& graph) {
    for (const graph::Requirement& requirement : graph.requirements()) structure += requirement.non_negative.str();
    structure += print_outputs(graph);
    for (const Node* node : live_nodes(graph)) {
      // A lone constant is built into the code, even if it is computed from a larger one.
      if (node->stage == graph::ValueStage::constant && product(node->types[0].shape) == 1)
        structure += bytes_as_text(precompute(node->output()));
      for (const auto& region : node->regions) add(*region);
    }
  }

  std::string fingerprint() const { return fmt::format("{:016x}", stable_hash(structure)); }

  std::vector<const Node*> tensors;
  std::string structure;
};

const graph::OpDef* primitive_named(std::string_view name) {
  for (const graph::OpDef* op : {&kernels::kPackBlocks, &kernels::kPackWords, &kernels::kBalancingFactors,
                                 &kernels::kBalanced, &kernels::kWordFactors, &kernels::kWordCodes, &kernels::kTable}) {
    if (op->name == name) return op;
  }
  return ops::find_primitive(name);
}

Json write_attribute(const graph::AttributeValue& attribute) {
  const loop::Overloaded as_json{
      [](std::int64_t number) { return Json(number); },
      // As text, since JSON has no infinity.
      [](double number) { return Json{{"real", fmt::format("{}", number)}}; },
      [](const std::string& text) { return Json(text); },
      [](ElementType dtype) { return Json{{"dtype", name_of(dtype)}}; },
      [](const Extents& extents) { return Json{{"integers", extents}}; },
      [](const Shape& shape) { return Json(evaluate(shape, {})); },
      [](const graph::Window& window) {
        return Json{{"kernel", window.kernel},
                    {"strides", window.strides},
                    {"dilations", window.dilations},
                    {"pads_before", evaluate(window.pads_before, {})},
                    {"pads_after", evaluate(window.pads_after, {})}};
      },
      [](const HostTensor& tensor) {
        std::string digits;
        for (const std::byte byte : tensor.buffer().bytes())
          digits += fmt::format("{:02x}", std::to_integer<int>(byte));
        return Json{{"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}, {"hex", digits}};
      },
      // The interpreter needs no routine's loops, and weights are written by their numbers.
      [](const auto&) { return Json(); },
  };
  return std::visit(as_json, attribute);
}

Shape read_shape(const Json& list) {
  const auto extents = list.get<Extents>();
  return {extents.begin(), extents.end()};
}

graph::AttributeValue read_attribute(const Json& json) {
  if (json.is_number()) return json.get<std::int64_t>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) return read_shape(json);
  if (json.contains("integers")) return json["integers"].get<Extents>();
  if (json.contains("real")) {
    const auto digits = json["real"].get<std::string>();
    double number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
      throw UserError("the recipe is damaged: '{}' is not a number", digits);
    return number;
  }
  if (json.contains("kernel")) {
    return graph::Window{json["kernel"], json.at("strides"), json.at("dilations"), read_shape(json.at("pads_before")),
                         read_shape(json.at("pads_after"))};
  }
  const std::optional<ElementType> dtype = parse_dtype(json.at("dtype").get<std::string>());
  if (!dtype) throw UserError("the recipe has a type that only a newer Planish knows; upgrade this one");
  if (!json.contains("hex")) return *dtype;
  HostTensor tensor(*dtype, json.at("shape").get<Extents>());
  const auto digits = json["hex"].get<std::string>();
  if (digits.size() != 2 * tensor.buffer().size())
    throw UserError("the recipe is damaged: a tensor has the wrong size");
  for (std::size_t i = 0; i < digits.size(); i += 2)
    std::from_chars(&digits[i], &digits[i + 2], reinterpret_cast<std::uint8_t*>(tensor.mutable_data())[i / 2], 16);
  return tensor;
}

class RecipeWriter {
 public:
  explicit RecipeWriter(const Anatomy& model) {
    for (std::size_t i = 0; i < model.tensors.size(); ++i) tensors_.emplace(key_of(*model.tensors[i]), i);
  }

  /// Adds the nodes that `weight` needs, and returns the number of its own.
  std::size_t add(Value weight) {
    for (const Node* node : ancestors(std::vector{weight})) {
      if (numbers_.try_emplace(node, nodes.size()).second) nodes.push_back(write(*node));
    }
    return numbers_.at(&weight.node());
  }

  Json nodes = Json::array();

 private:
  /// Tensors of several types and shapes can start at one address.
  using Key = std::pair<const void*, std::string>;
  static Key key_of(const Node& node) { return {tensor_identity(node), node.types[0].str()}; }

  Json write(const Node& node) const {
    const graph::TensorType& type = node.types[0];
    if (const auto tensor = tensors_.find(key_of(node)); tensor != tensors_.end()) {
      Json leaf{{"tensor", tensor->second}, {"type", type.str()}};
      if (node.op == &ops::kParameter) leaf["name"] = node.get(graph::kNameAttr);
      return leaf;
    }
    if (node.op == &ops::kParameter) return {{"range", node.get(ops::kCalibratedRangeAttr)}, {"type", type.str()}};
    PLANISH_CHECK(primitive_named(node.op->name) == node.op);
    Json json{{"op", node.op->name}};
    for (const Value input : node.inputs) json["of"].push_back(numbers_.at(&input.node()));
    for (const auto& [name, attribute] : node.attributes) {
      if (Json value = write_attribute(attribute); !value.is_null()) json["with"][name] = std::move(value);
    }
    if (node.op->name == "bounded") json["node"] = node.label;
    return json;
  }

  std::map<Key, std::size_t> tensors_;
  std::map<const Node*, std::size_t> numbers_;
};

Value read_node(const Json& json, const std::vector<Value>& earlier, graph::Graph& graph) {
  Node node{primitive_named(json.at("op").get<std::string>())};
  if (!node.op) throw UserError("the recipe has an operator that only a newer Planish knows; upgrade this one");
  for (const std::size_t input : json.value("of", std::vector<std::size_t>())) node.inputs.push_back(earlier.at(input));
  const Json attributes = json.value("with", Json::object());
  graph::Attributes::Stored stored;
  for (const auto& [name, value] : attributes.items()) stored.emplace(name, read_attribute(value));
  node.attributes = graph::Attributes::from_stored(std::move(stored));
  graph.label = json.value("node", "");
  return graph.add(std::move(node)).output();
}

}  // namespace

const void* tensor_identity(const Node& node) {
  // Some exporters keep weights in constants. The shortest are shapes, axes and the like, which code depends on.
  constexpr std::int64_t kLongestList = 8;
  if (node.op == &ops::kParameter) return node.get(ops::kLoadAttr).identity();
  const bool is_weight = node.op == &ops::kConstant && node.get(ops::kValueAttr).size() > kLongestList;
  return is_weight ? node.get(ops::kValueAttr).buffer().data() : nullptr;
}

const Json& recipe_of(const Json& description) {
  if (!description.contains("recipe") || !description["recipe"].contains("version")) {
    throw UserError(
        "the library holds no recipe for its weights, since an earlier Planish compiled it. It still runs with the "
        "parameters that it has; to pack others, compile the model once more");
  }
  if (description["recipe"]["version"] > kRecipeVersion)
    throw UserError("the library's weights are packed in a way that only a newer Planish knows; upgrade this one");
  return description["recipe"];
}

std::string fingerprint_of_code(const EntryGraphs& optimized) {
  std::string text;
  for (const EntryGraph& entry : optimized.list()) text += print_outputs(*entry.graph);
  return fmt::format("{:016x}", stable_hash(text));
}

Json write_recipe(const EntryGraphs& source, const std::vector<Value>& weights) {
  const Anatomy model(source);
  RecipeWriter writer(model);
  Json results = Json::array();
  for (const Value weight : weights) results.push_back(writer.add(weight));
  return {{"version", kRecipeVersion},
          {"model", model.fingerprint()},
          {"nodes", std::move(writer.nodes)},
          {"weights", results}};
}

std::uint64_t layout_of(const Json& recipe) {
  return stable_hash(nlohmann::json::parse(recipe.dump(-1, ' ', false, Json::error_handler_t::replace)).dump());
}

std::string fingerprint_of_model(const EntryGraphs& source) { return Anatomy(source).fingerprint(); }

std::vector<const Node*> model_tensors(const EntryGraphs& source) {
  std::vector<const Node*> tensors;
  for (const EntryGraph& entry : source.list()) add_tensors(*entry.graph, tensors);
  return tensors;
}

Json write_recipe_constants(const EntryGraphs& source, const Json& recipe) {
  constexpr std::size_t kMostBytes = 4096;
  const std::vector<const Node*> tensors = model_tensors(source);
  Json constants = Json::object();
  for (const Json& json : recipe.at("nodes")) {
    if (!json.contains("tensor") || json.contains("name")) continue;
    const HostTensor& value = tensors.at(json["tensor"])->get(ops::kValueAttr);
    if (value.buffer().size() <= kMostBytes) constants[json["tensor"].dump()] = write_attribute(value);
  }
  return constants;
}

std::map<std::size_t, HostTensor> read_recipe_constants(const Json& description) {
  std::map<std::size_t, HostTensor> constants;
  const Json stored = description.value("recipe_constants", Json::object());
  for (const auto& [number, json] : stored.items()) {
    const graph::AttributeValue value = read_attribute(json);
    if (const auto* tensor = std::get_if<HostTensor>(&value))
      constants.emplace(Json::parse(number).get<std::size_t>(), *tensor);
  }
  return constants;
}

std::vector<Value> read_recipe(const Json& recipe, graph::Graph& graph,
                               const std::function<Value(const Json&)>& add_leaf) {
  std::vector<Value> values;
  for (const Json& json : recipe.at("nodes"))
    values.push_back(json.contains("op") ? read_node(json, values, graph) : add_leaf(json));
  std::vector<Value> weights;
  for (const std::size_t number : recipe.at("weights")) weights.push_back(values.at(number));
  return weights;
}

}  // namespace planish::compiler
