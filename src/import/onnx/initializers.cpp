#include "import/onnx/initializers.h"

#include <atomic>
#include <filesystem>

#include "base/text.h"
#include "import/onnx/types.h"
#include "ir/graph/named_weights.h"
#include "ir/graph/narrow_weights.h"

namespace planish::importer::onnx {

namespace file = io::onnx;

namespace {

std::string text_of_type(const file::TypeProto& type) {
  const auto size = [](const file::Dimension& size) { return size.value ? std::to_string(*size.value) : size.name; };
  return fmt::format("{} {} [{}] ({})", static_cast<int>(type.kind), type.element_type,
                     type.shape ? join(*type.shape, ",", size) : "?", join(type.contained, ",", text_of_type));
}

/// Empty unless the type is narrow. Its name is as `graph::narrowed` takes it.
std::string narrow_type_of(const file::ModelTensor& tensor) {
  const std::optional<ElementType> dtype = file::dtype_of(tensor.element_type());
  if (!dtype || !narrow_type(tensor.element_type())) return "";
  return is_float(*dtype) ? std::string(name_of(*dtype)) : file::element_type_name(tensor.element_type());
}

/// Adds the short `Constant` nodes of the ONNX model that `weights` were read from, which the reader leaves out, if
/// they have a counterpart among `own`.
io::TensorFile with_constant_nodes(io::TensorFile weights, const std::vector<file::ModelTensor>& own) {
  if (weights.container != "onnx") return weights;
  if (!std::filesystem::is_regular_file(weights.name))
    throw UserError("{} is read twice, since it is an ONNX model, so it must be a file and not a pipe", weights.name);
  std::set<std::string_view> names;
  for (const file::ModelTensor& tensor : own) names.insert(tensor.name);
  file::ModelProto other = io::read_onnx_model(weights.name);
  for (const file::ModelTensor& tensor : file::tensors_of(other)) {
    if (tensor.constant && !tensor.holds_strings() && !tensor.is_weight_in_node() && names.contains(tensor.name))
      weights.add(tensor.open());
  }
  return weights;
}

}  // namespace

io::TensorFile replace_tensors(file::ModelProto& model, const io::TensorFile& given_weights) {
  const std::vector<file::ModelTensor> tensors = file::tensors_of(model);
  const io::TensorFile weights = with_constant_nodes(given_weights, tensors);
  std::set<std::string> replaced;
  for (const file::ModelTensor& tensor : tensors) {
    const io::LazyTensor* found = weights.find(tensor.name);
    if (!found) continue;
    const std::string narrow = narrow_type_of(tensor);
    const io::LazyTensor given = narrow.empty() ? *found : graph::narrowed(*found, narrow);
    const io::LazyTensor own = tensor.open();
    if (given.dtype() != own.dtype() || given.shape() != own.shape()) {
      throw UserError("weight '{}': expected {}, got {}", own.name(), describe(own.dtype(), own.shape()),
                      describe(found->dtype(), found->shape()));
    }
    tensor.replace(given);
    replaced.insert(tensor.name);
  }
  io::TensorFile others = weights.without_tensors();
  for (const io::LazyTensor& tensor : weights.tensors()) {
    if (!replaced.contains(tensor.name())) others.add(tensor);
  }
  return others;
}

std::map<std::string, std::string> narrow_types(file::ModelProto& model) {
  std::map<std::string, std::string> types;
  for (const file::ModelTensor& tensor : file::tensors_of(model)) {
    if (std::string type = narrow_type_of(tensor); !type.empty()) types[tensor.name] = std::move(type);
  }
  return types;
}

struct TensorReads::Watched {
  std::string name;  ///< Empty for an attribute's tensor, unless that may be a weight.
  bool is_initializer;
  std::function<io::LazyTensor()> open;
  std::atomic<bool> was_read = false;
  std::string hash = {};

  const std::string& hash_if_read() {
    if (was_read && hash.empty()) hash = graph::hash_of(open().load());
    return hash;
  }
};

TensorReads::TensorReads(file::ModelProto& model) {
  const auto opset = [](const file::OpsetImport& each) { return fmt::format("{} {}", each.domain, each.version); };
  text_ = join(model.opset_imports, ",", opset);
  for (const file::ModelTensor& tensor : file::tensors_of(model)) {
    if (tensor.tensor) named_.emplace(tensor.tensor, tensor);
    if (!tensor.tensor && tensor.is_weight_in_node()) lists_[tensor.name] = graph::hash_of(tensor.open().load());
  }
  watch(model.graph);
  for (file::FunctionProto& function : model.functions) {
    text_ += fmt::format("\nfunction {} {} {} ({}) ({}) ({})", function.domain, function.name, function.overload,
                         join(function.inputs), join(function.outputs), join(function.opset_imports, ",", opset));
    watch(function.attribute_defaults);
    watch(function.nodes);
  }
}

void TensorReads::watch(file::TensorProto& tensor, bool is_initializer) {
  text_ += fmt::format("\ntensor {} {} [{}] {}", is_initializer ? tensor.name : "", tensor.element_type,
                       join(tensor.shape), join(tensor.strings));
  const auto found = named_.find(&tensor);
  const bool has_name = found != named_.end() && (is_initializer || found->second.is_weight_in_node());
  const std::shared_ptr<Watched> watched =
      tensors_.emplace_back(new Watched{has_name ? found->second.name : "", is_initializer, tensor.open});
  tensor.open = [watched] {
    const io::LazyTensor inner = watched->open();
    const std::string name = watched->name.empty() ? inner.name() : watched->name;
    return io::LazyTensor({"", name}, inner.dtype(), inner.shape(), [watched, inner](const io::Sink& sink) {
      watched->was_read = true;
      inner.stream(sink);
    });
  };
}

void TensorReads::watch(file::GraphProto& graph) {
  const auto typed = [](const file::ValueInfo& value) { return value.name + " " + text_of_type(value.type); };
  text_ += fmt::format("\ngraph ({}) ({})", join(graph.inputs, ",", typed),
                       join(graph.outputs, ",", &file::ValueInfo::name));
  for (file::TensorProto& initializer : graph.initializers) watch(initializer, true);
  watch(graph.nodes);
  text_ += "\nend";
}

void TensorReads::watch(std::vector<file::NodeProto>& nodes) {
  for (file::NodeProto& node : nodes) {
    text_ += fmt::format("\nnode {} {} {} ({}) ({})", node.domain, node.op_type, node.overload, join(node.inputs),
                         join(node.outputs));
    watch(node.attributes);
  }
}

void TensorReads::watch(std::vector<file::Attribute>& attributes) {
  for (file::Attribute& attribute : attributes) {
    text_ +=
        fmt::format("\nattribute {} {} ({}) ({}) ({}) ({})", attribute.name, attribute.reference, join(attribute.reals),
                    join(attribute.integers), join(attribute.strings), join(attribute.types, ",", text_of_type));
    for (file::TensorProto& tensor : attribute.tensors) watch(tensor, false);
    for (file::GraphProto& graph : attribute.graphs) watch(graph);
  }
}

std::map<std::string, std::string> TensorReads::fixed_tensors(const graph::Graph& graph) {
  std::set<std::string> weights;
  for (const auto& [weight, load] : graph::named_weights(graph, false)) {
    weights.insert(weight.name);
    weights.insert(weight.name.substr(0, weight.name.rfind('#')));
  }
  std::map<std::string, std::string> fixed = lists_;
  for (const std::shared_ptr<Watched>& tensor : tensors_) {
    if (tensor->name.empty() || (!tensor->was_read && weights.contains(tensor->name))) continue;
    // Nodes with subgraphs may repeat a name. A tensor that was read then counts before one that was not.
    if (std::string& hash = fixed[tensor->name]; hash.empty()) hash = tensor->hash_if_read();
  }
  return fixed;
}

std::vector<std::string> TensorReads::constant_nodes() const {
  std::vector<std::string> names;
  names.reserve(lists_.size());
  for (const auto& [name, hash] : lists_) names.push_back(name);
  for (const std::shared_ptr<Watched>& tensor : tensors_) {
    if (!tensor->is_initializer && !tensor->name.empty() && tensor->was_read) names.push_back(tensor->name);
  }
  return names;
}

std::string TensorReads::structure() {
  std::string text = text_;
  for (const std::shared_ptr<Watched>& tensor : tensors_) text += "\n" + tensor->hash_if_read();
  return text;
}

}  // namespace planish::importer::onnx
