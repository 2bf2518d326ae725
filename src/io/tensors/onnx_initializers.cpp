#include "io/tensors/onnx_initializers.h"

#include "base/text.h"
#include "io/tensors/containers.h"

namespace planish::io {
namespace onnx {
namespace {

void add_tensors(GraphProto& graph, const std::string& prefix, std::vector<ModelTensor>& found);

void add_tensors(std::vector<NodeProto>& nodes, const std::string& prefix, std::vector<ModelTensor>& found) {
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    NodeProto& node = nodes[i];
    const bool is_constant =
        node.op_type == "Constant" && (node.domain.empty() || node.domain == "ai.onnx") && node.outputs.size() == 1;
    for (Attribute& attribute : node.attributes) {
      TensorProto* tensor = attribute.tensors.size() == 1 ? attribute.tensors.data() : nullptr;
      if (is_constant && (tensor || attribute.reals.empty() != attribute.integers.empty()))
        found.push_back({prefix + node.outputs[0], tensor, &attribute});
      for (GraphProto& subgraph : attribute.graphs) {
        const std::string owner = node.name.empty() ? fmt::format("{}_{}", node.op_type, i) : node.name;
        add_tensors(subgraph, fmt::format("{}{}.{}.", prefix, owner, attribute.name), found);
      }
    }
  }
}

void add_tensors(GraphProto& graph, const std::string& prefix, std::vector<ModelTensor>& found) {
  for (TensorProto& initializer : graph.initializers) found.push_back({prefix + initializer.name, &initializer});
  add_tensors(graph.nodes, prefix, found);
}

}  // namespace

int ModelTensor::element_type() const {
  constexpr int kFloat = 1;
  constexpr int kInt64 = 7;
  if (tensor) return tensor->element_type;
  return constant->reals.empty() ? kInt64 : kFloat;
}

LazyTensor ModelTensor::open() const {
  if (tensor) return tensor->open().renamed(name);
  const auto of = [&](ElementType dtype, const auto& values) {
    const bool is_scalar = values.size() == 1 && !constant->name.ends_with('s');
    return LazyTensor(name, HostTensor::of(dtype, is_scalar ? Extents{} : Extents{std::ssize(values)}, values));
  };
  return constant->reals.empty() ? of(ElementType::i64, constant->integers) : of(ElementType::f32, constant->reals);
}

void ModelTensor::replace(const LazyTensor& values) const {
  if (tensor) {
    tensor->open = [values] { return values; };
    return;
  }
  const HostTensor list = values.load();
  if (constant->reals.empty()) {
    std::ranges::copy(list.values<std::int64_t>(), constant->integers.begin());
  } else {
    std::ranges::copy(list.values<float>(), constant->reals.begin());
  }
}

bool ModelTensor::is_weight_in_node() const {
  constexpr std::int64_t kLongestList = 8;  // Shorter ones are scales, pads, limits and the like.
  const std::optional<ElementType> dtype = dtype_of(element_type());
  const bool may_be_trained = dtype && (is_float(*dtype) || (is_integer(*dtype) && size_of(*dtype) == 1));
  if (!constant || !may_be_trained) return false;
  return (tensor ? element_count(tensor->shape) : std::ssize(constant->reals)) > kLongestList;
}

std::vector<ModelTensor> tensors_of(ModelProto& model) {
  std::vector<ModelTensor> found;
  add_tensors(model.graph, "", found);
  for (FunctionProto& function : model.functions) {
    const std::string overload = function.overload.empty() ? "" : ":" + function.overload;
    add_tensors(function.nodes, fmt::format("{}.{}{}.", function.domain, function.name, overload), found);
  }
  return found;
}

}  // namespace onnx

TensorFile read_onnx_initializers(const Input& input) {
  onnx::ModelProto model = read_onnx_model(input.source, input.path, input.options.map);
  TensorFile file = input.new_file("onnx");
  file.version = model.ir_version;
  for (const auto& [key, value] : model.metadata) file.metadata.push_back({key, {value}});
  file.metadata = without_repeats(file.metadata);
  for (const onnx::ModelTensor& tensor : onnx::tensors_of(model)) {
    if (tensor.constant && !tensor.is_weight_in_node()) continue;
    if (tensor.holds_strings()) {
      file.notes.push_back(fmt::format("left out '{}', which holds strings", tensor.name));
    } else {
      file.add(tensor.open());
    }
  }
  return file;
}

TensorFile read_onnx_tensor_file(const Input& input) {
  const onnx::TensorProto constant = read_onnx_tensor(input.source, input.path, input.options.map);
  TensorFile file = input.new_file("onnx-tensor");
  file.add(constant.open().renamed(constant.name.empty() ? "arr_0" : constant.name));
  return file;
}

}  // namespace planish::io
