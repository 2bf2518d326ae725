#include "python/profile.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "planish/profile.h"

namespace planish::python {
namespace {

Profile profile_by_names(const Module& module, const nb::typed<nb::mapping, nb::str, TensorLike>& given,
                         double seconds) {
  std::map<std::size_t, NDArray> by_index;
  const nb::dict all = as_dict(given);
  for (const auto& [key, value] : all) {
    const std::string name = text_of(key);
    by_index.emplace(module.input_index(name), import_tensor(value, "input '" + name + "'"));
  }
  std::vector<NDArray> inputs;
  for (const TensorInfo& input : module.inputs()) {
    const auto found = by_index.find(inputs.size());
    if (found == by_index.end()) throw Error("input '" + input.name + "' is missing; expected " + input.type());
    inputs.push_back(found->second);
  }
  return without_gil([&] { return profile(module, inputs, seconds); });
}

}  // namespace

void bind_profile(nb::module_& package) {
  nb::class_<ModelNode>(package, "ModelNode", "A node of the model's own graph.")
      .def_ro("name", &ModelNode::name)
      .def_ro("op_type", &ModelNode::op_type, "Empty unless the model came from ONNX.");
  nb::class_<StepProfile>(package, "StepProfile", "One kernel call.")
      .def_ro("node", &StepProfile::node, "The product, pool or reduction, or else the last of the nodes.")
      .def_ro("nodes", &StepProfile::nodes, "All that were fused into the step.")
      .def_ro("operators", &StepProfile::operators)
      .def_ro("algorithm", &StepProfile::algorithm)
      .def_ro("result", &StepProfile::result)
      .def_ro("seconds", &StepProfile::seconds)
      .def_ro("share_of_time", &StepProfile::share_of_time)
      .def_ro("ceiling", &StepProfile::ceiling, "'memory', 'f32', 'f64', 'bf16' or 'int8'. Empty if it is unknown.")
      .def_ro("share_of_ceiling", &StepProfile::share_of_ceiling, "Winograd and paired products can pass 1.")
      .def_ro("flops", &StepProfile::flops)
      .def_ro("bytes", &StepProfile::bytes);
  nb::class_<Profile>(package, "Profile", "Where a model's time goes. Printing it gives a table.")
      .def_ro("timing", &Profile::timing)
      .def_ro("steps", &Profile::steps)
      .def_ro("peaks", &Profile::peaks, "Operations a second, by the kind of arithmetic.")
      .def_ro("bandwidths", &Profile::bandwidths, "Bytes a second, by the bytes that were read again and again.")
      .def("__str__", &Profile::table);
  package.def("profile", profile_by_names, "module"_a, "inputs"_a, nb::kw_only(), "seconds"_a = 1.0,
              "Times each step, and compares it with this machine's ceilings, as `planish bench --profile` does.");
}

}  // namespace planish::python
