#include "base/text.h"
#include "io/tensors/containers.h"
#include "io/tensors/onnx_model.h"

namespace planish::io {
namespace {

// Sibling subgraphs may reuse a name, so theirs are prefixed with the node and attribute that hold them.
void add_initializers(const onnx::GraphProto& graph, const std::string& prefix, TensorFile& file) {
  for (const onnx::TensorProto& constant : graph.initializers) {
    if (onnx::element_type_name(constant.element_type) == "string") {
      file.notes.push_back(fmt::format("left out '{}{}', which holds strings", prefix, constant.name));
    } else {
      file.add(constant.open().renamed(prefix + constant.name));
    }
  }
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const onnx::NodeProto& node = graph.nodes[i];
    for (const onnx::Attribute& attribute : node.attributes) {
      for (const onnx::GraphProto& subgraph : attribute.graphs) {
        const std::string owner = node.name.empty() ? fmt::format("{}_{}", node.op_type, i) : node.name;
        add_initializers(subgraph, fmt::format("{}{}.{}.", prefix, owner, attribute.name), file);
      }
    }
  }
}

}  // namespace

TensorFile read_onnx_initializers(const Input& input) {
  const onnx::ModelProto model = read_onnx_model(input.source, input.path, input.options.map);
  TensorFile file = input.new_file("onnx");
  file.version = model.ir_version;
  for (const auto& [key, value] : model.metadata) file.metadata.push_back({key, {value}});
  file.metadata = without_repeats(file.metadata);
  add_initializers(model.graph, "", file);
  return file;
}

TensorFile read_onnx_tensor_file(const Input& input) {
  const onnx::TensorProto constant = read_onnx_tensor(input.source, input.path, input.options.map);
  TensorFile file = input.new_file("onnx-tensor");
  file.add(constant.open().renamed(constant.name.empty() ? "arr_0" : constant.name));
  return file;
}

}  // namespace planish::io
