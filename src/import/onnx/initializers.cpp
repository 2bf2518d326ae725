#include "import/onnx/initializers.h"

#include <atomic>

#include "base/text.h"
#include "ir/graph/named_weights.h"

namespace planish::importer::onnx {

namespace file = io::onnx;

namespace {

std::string text_of_type(const file::TypeProto& type) {
  const auto size = [](const file::Dimension& size) { return size.value ? std::to_string(*size.value) : size.name; };
  return fmt::format("{} {} [{}] ({})", static_cast<int>(type.kind), type.element_type,
                     type.shape ? join(*type.shape, ",", size) : "?", join(type.contained, ",", text_of_type));
}

}  // namespace

io::TensorFile replace_initializers(file::ModelProto& model, const io::TensorFile& weights) {
  std::set<std::string> replaced;
  for (file::TensorProto& initializer : model.graph.initializers) {
    const io::LazyTensor* given = weights.find(initializer.name);
    if (!given) continue;
    const io::LazyTensor own = initializer.open();
    if (given->dtype() != own.dtype() || given->shape() != own.shape()) {
      throw UserError("weight '{}': expected {}, got {}", own.name(), describe(own.dtype(), own.shape()),
                      describe(given->dtype(), given->shape()));
    }
    initializer.open = [tensor = *given] { return tensor; };
    replaced.insert(initializer.name);
  }
  io::TensorFile others = weights.without_tensors();
  for (const io::LazyTensor& tensor : weights.tensors()) {
    if (!replaced.contains(tensor.name())) others.add(tensor);
  }
  return others;
}

struct TensorReads::Watched {
  std::string name;  ///< Empty for an attribute's tensor.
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
  watch(model.graph);
  for (file::FunctionProto& function : model.functions) {
    text_ += fmt::format("\nfunction {} {} {} ({}) ({}) ({})", function.domain, function.name, function.overload,
                         join(function.inputs), join(function.outputs), join(function.opset_imports, ",", opset));
    watch(function.attribute_defaults);
    watch(function.nodes);
  }
}

void TensorReads::watch(file::TensorProto& tensor, bool is_initializer) {
  const std::string name = is_initializer ? tensor.name : "";
  text_ += fmt::format("\ntensor {} {} [{}] {}", name, tensor.element_type, join(tensor.shape), join(tensor.strings));
  const std::shared_ptr<Watched> watched = tensors_.emplace_back(new Watched{name, tensor.open});
  tensor.open = [watched] {
    const io::LazyTensor inner = watched->open();
    return io::LazyTensor({"", inner.name()}, inner.dtype(), inner.shape(), [watched, inner](const io::Sink& sink) {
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
  std::map<std::string, std::string> fixed;
  for (const std::shared_ptr<Watched>& tensor : tensors_) {
    if (tensor->name.empty() || (!tensor->was_read && weights.contains(tensor->name))) continue;
    // Subgraphs may repeat a name. A tensor that was read then counts before one that was not.
    if (std::string& hash = fixed[tensor->name]; hash.empty()) hash = tensor->hash_if_read();
  }
  return fixed;
}

std::string TensorReads::structure() {
  std::string text = text_;
  for (const std::shared_ptr<Watched>& tensor : tensors_) text += "\n" + tensor->hash_if_read();
  return text;
}

}  // namespace planish::importer::onnx
