#include "planish/session.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <algorithm>
#include <array>

#include "python/operands.h"

namespace planish::python {
namespace {

using Value = InferenceSession::Value;

std::string element_name(const NodeArg& argument) {
  const std::size_t start = argument.type.rfind('(') + 1;
  return argument.type.substr(start, argument.type.find(')') - start);
}

/// What ml_dtypes calls a type that takes a byte or less and is no C type, or None.
nb::object narrow_dtype(const NodeArg& argument) {
  static const std::map<std::string, const char*> kNames{
      {"float4e2m1", "float4_e2m1fn"},
      {"float6e2m3", "float6_e2m3fn"},
      {"float6e3m2", "float6_e3m2fn"},
      {"float8e4m3fn", "float8_e4m3fn"},
      {"float8e4m3fnuz", "float8_e4m3fnuz"},
      {"float8e5m2", "float8_e5m2"},
      {"float8e5m2fnuz", "float8_e5m2fnuz"},
      {"float8e8m0", "float8_e8m0fnu"},
      {"int2", "int2"},
      {"int4", "int4"},
      {"uint2", "uint2"},
      {"uint4", "uint4"},
  };
  const auto found = kNames.find(element_name(argument));
  return found == kNames.end() ? nb::none() : nb::object(nb::module_::import_("ml_dtypes").attr(found->second));
}

NDArray import_element(const NodeArg& argument, nb::handle given) {
  const std::string role = "input '" + argument.name + "'";
  const std::string element = element_name(argument);
  const nb::object narrow = narrow_dtype(argument);
  if (narrow.is_none() && (PyObject_CheckBuffer(given.ptr()) || nb::hasattr(given, "__dlpack__")))
    return import_tensor(given, role);
  const nb::object as_array = nb::module_::import_("numpy").attr("asarray");
  if (narrow.is_none()) return import_tensor(as_array(given, element == "float" ? "float32" : element), role);
  const nb::object values = as_array(given, narrow);
  if (element.starts_with("float")) return import_tensor(values.attr("view")("uint8"), role);
  return import_tensor(values.attr("astype")(element.starts_with('u') ? "uint8" : "int8"), role);
}

Value import_value(const NodeArg& argument, nb::handle given) {
  if (given.is_none()) return {};
  if (argument.type.find("seq(") == std::string::npos) return import_element(argument, given);
  if (!nb::isinstance<nb::list>(given) && !nb::isinstance<nb::tuple>(given))
    refuse_type(given, "input '" + argument.name + "'", "a list of arrays");
  std::vector<NDArray> sequence;
  for (const nb::handle tensor : given) sequence.push_back(import_element(argument, tensor));
  return sequence;
}

nb::object export_value(const NodeArg& argument, const Value& value) {
  if (const auto* tensor = std::get_if<NDArray>(&value)) {
    const nb::object narrow = narrow_dtype(argument);
    if (narrow.is_none()) return to_numpy(*tensor);
    return to_numpy(*tensor).attr(element_name(argument).starts_with("float") ? "view" : "astype")(narrow);
  }
  const auto* sequence = std::get_if<std::vector<NDArray>>(&value);
  if (!sequence) return nb::none();
  nb::list tensors;
  for (const NDArray& tensor : *sequence) tensors.append(export_value(argument, tensor));
  return tensors;
}

nb::list run(const InferenceSession& session, const std::optional<std::vector<std::string>>& output_names,
             const nb::typed<nb::mapping, nb::str, nb::any>& input_feed, nb::handle /*run_options*/) {
  std::map<std::string, Value> inputs;
  for (const auto& [key, given] : as_dict(input_feed)) {
    const auto argument = std::ranges::find(session.get_inputs(), text_of(key), &NodeArg::name);
    inputs[text_of(key)] = argument == session.get_inputs().end() ? Value() : import_value(*argument, given);
  }
  const std::vector<std::string> names = output_names.value_or(std::vector<std::string>());
  const std::vector<NodeArg>& outputs = session.get_outputs();
  nb::list results;
  for (const Value& value : without_gil([&] { return session.run(names, inputs); })) {
    const std::size_t next = results.size();
    results.append(
        export_value(names.empty() ? outputs[next] : *std::ranges::find(outputs, names[next], &NodeArg::name), value));
  }
  return results;
}

/// As in ONNX Runtime, the CPU serves where no provider of the list does, with a warning.
void check_providers(nb::handle providers, const std::string& target) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"ACL",  "ArmNN",    "Azure",    "CANN",   "CoreML",        "CPU",    "CUDA",     "Dml", "Dnnl",
       "Js",   "Metal",    "MIGraphX", "Nnapi",  "NvTensorRTRTX", "OpenCL", "OpenVINO", "QNN", "Rknpu",
       "ROCM", "Tensorrt", "VitisAI",  "VSINPU", "WebGpu",        "WebNN",  "Xnnpack"});
  if (providers.is_none()) return;
  if (!nb::isinstance<nb::list>(providers) && !nb::isinstance<nb::tuple>(providers))
    refuse_type(providers, "providers", "a list of names");
  bool takes_cpu = nb::len(providers) == 0;
  for (const nb::handle provider : providers) {
    const std::string name =
        text_of(nb::isinstance<nb::tuple>(provider) ? nb::object(provider[0]) : nb::borrow(provider));
    const auto is_named = [&](std::string_view known) { return name == std::string(known) + "ExecutionProvider"; };
    if (std::ranges::none_of(kKnown, is_named))
      throw Error("'" + name + "' is no execution provider; expected one such as CPUExecutionProvider");
    takes_cpu |= std::ranges::any_of(std::array{"CPU", "ACL", "ArmNN", "Dnnl", "OpenVINO", "Xnnpack"}, is_named);
  }
  if (takes_cpu || target != "native") return;
  nb::module_::import_("warnings")
      .attr("warn")("providers is " + text_of(providers) +
                    ", but the model runs on the CPU; pass target='cuda', 'opencl' or 'metal' to run it on a GPU");
}

void create(InferenceSession* self, FileLike model, nb::handle session_options, nb::handle providers,
            nb::handle /*provider_options*/, const std::optional<decltype(CompileOptions::shape)>& shape, bool exact,
            int threads, const std::string& target, int device) {
  if (!session_options.is_none() && !nb::hasattr(session_options, "intra_op_num_threads"))
    refuse_type(session_options, "sess_options", "ONNX Runtime's SessionOptions");
  check_providers(providers, target);
  CompileOptions options{.target = target, .exact = exact, .threads = threads, .device = device};
  if (shape) options.shape = *shape;
  if (threads == 0) options.threads = nb::cast<int>(nb::getattr(session_options, "intra_op_num_threads", nb::int_(0)));
  const File file = model.file();
  without_gil([&] { new (self) InferenceSession(file, options); });
}

}  // namespace

void bind_session(nb::module_& package) {
  nb::class_<NodeArg>(package, "NodeArg", "An input or an output, as the file declares it.")
      .def_ro("name", &NodeArg::name)
      .def_ro("type", &NodeArg::type)
      .def_ro("shape", &NodeArg::shape)
      .def("__repr__", [](const NodeArg& self) {
        return nb::str("NodeArg(name={!r}, type={!r}, shape={!r})").format(self.name, self.type, self.shape);
      });
  nb::class_<ModelMetadata>(package, "ModelMetadata")
      .def_ro("producer_name", &ModelMetadata::producer_name)
      .def_ro("graph_name", &ModelMetadata::graph_name)
      .def_ro("description", &ModelMetadata::description)
      .def_ro("custom_metadata_map", &ModelMetadata::custom_metadata_map);
  nb::class_<InferenceSession>(package, "InferenceSession", "Runs an ONNX file, with ONNX Runtime's methods.")
      .def("__init__", create, "path_or_bytes"_a, "sess_options"_a = nb::none(), "providers"_a = nb::none(),
           "provider_options"_a = nb::none(), nb::kw_only(), "shape"_a = nb::none(), "exact"_a = false, "threads"_a = 0,
           "target"_a = "native", "device"_a = 0,
           "Of ONNX Runtime's options, only intra_op_num_threads has an effect. `target` says where the model runs.")
      .def("get_inputs", &InferenceSession::get_inputs, nb::rv_policy::copy)
      .def("get_outputs", &InferenceSession::get_outputs, nb::rv_policy::copy)
      .def("get_modelmeta", &InferenceSession::get_modelmeta, nb::rv_policy::copy)
      .def("get_providers", &InferenceSession::get_providers)
      .def("run", run, "output_names"_a.none(), "input_feed"_a, "run_options"_a = nb::none(),
           "Returns the named outputs, or all for None. A sequence is a list, and an empty optional is None.")
      .def_prop_ro("specialized_inputs", &InferenceSession::specialized_inputs,
                   "The inputs for which each new value needs a compilation, such as those that hold axes.");
}

}  // namespace planish::python
