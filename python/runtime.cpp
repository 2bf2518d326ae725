// The package planish_runtime.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/devices.h"

namespace planish::python {
namespace {

using Key = std::variant<std::size_t, std::string>;
using Inputs = nb::typed<nb::mapping, nb::str, TensorLike>;
using Outputs = nb::typed<nb::dict, nb::str, NumpyArray>;

NDArray import_input(const Module& module, std::size_t index, nb::handle value) {
  return import_tensor(value,
                       index < module.inputs().size() ? "input '" + module.inputs()[index].name + "'" : "the input");
}

void set_input(Module& module, const Key& key, nb::handle value) {
  const std::size_t index = key.index() == 0 ? std::get<0>(key) : module.input_index(std::get<1>(key));
  if (module.device() != "cpu" && is_on_device(value)) {
    module.set_input(index, import_device_array(value, "the input"));
  } else {
    module.set_input(index, import_input(module, index, value));
  }
}

void set_inputs(Module& module, const nb::dict& inputs) {
  for (const auto& [name, value] : inputs) set_input(module, text_of(name), value);
}

nb::object to_python(const NDArray& array) { return to_numpy(array); }
nb::object to_python(const DeviceArray& array) { return nb::cast(array); }

template <class Array>
Outputs named(const Module& module, const std::vector<Array>& results) {
  nb::dict outputs;
  for (std::size_t i = 0; i < results.size(); ++i) outputs[module.outputs()[i].name.c_str()] = to_python(results[i]);
  return nb::borrow<Outputs>(outputs);
}

template <class Array>
nb::object one_or_tuple(const std::vector<Array>& outputs) {
  if (outputs.size() == 1) return to_python(outputs[0]);
  nb::list results;
  for (const Array& output : outputs) results.append(to_python(output));
  return nb::tuple(results);
}

/// One array on a GPU means that all are. A model on the CPU refuses it as any that it cannot read.
template <class Arguments>
bool stays_on_device(const Module& module, const Arguments& arguments) {
  if (module.device() == "cpu") return false;
  bool found = false;
  for (const nb::handle argument : arguments) found = found || is_on_device(argument);
  return found;
}

std::vector<DeviceArray> import_all(const std::string& kind, const std::vector<TensorInfo>& expected,
                                    std::span<const nb::handle> given) {
  std::vector<DeviceArray> arrays;
  for (const nb::handle array : given) {
    const std::size_t i = arrays.size();
    arrays.push_back(
        import_device_array(array, i < expected.size() ? kind + " '" + expected[i].name + "'" : "the " + kind));
  }
  return arrays;
}

std::vector<DeviceArray> run_on_device(const Module& module, std::span<const nb::handle> given) {
  const std::vector<DeviceArray> inputs = import_all("input", module.inputs(), given);
  return without_gil([&] { return module.run_on_device(inputs); });
}

nb::object call_on_device(const Module& module, const nb::args& arguments) {
  std::vector<nb::handle> given;
  for (const nb::handle argument : arguments) given.push_back(argument);
  const std::size_t count = module.inputs().size();
  if (given.size() != count + module.outputs().size()) return one_or_tuple(run_on_device(module, given));
  const std::vector<DeviceArray> inputs = import_all("input", module.inputs(), std::span(given).first(count));
  const std::vector<DeviceArray> outputs = import_all("output", module.outputs(), std::span(given).subspan(count));
  without_gil([&] { module.run_on_device(inputs, outputs); });
  return nb::none();
}

/// The values of `given` in the order of the model's inputs. They are valid as long as `given` is.
std::vector<nb::handle> in_order(const Module& module, const nb::dict& given) {
  std::vector<nb::handle> values(module.inputs().size());
  for (const auto& [name, value] : given) {
    std::string_view text;
    if (!nb::try_cast(name, text)) refuse_type(name, "the name of an input", "str");
    values[module.input_index(text)] = value;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i].is_valid())
      throw Error("input '" + module.inputs()[i].name + "' is missing; expected " + module.inputs()[i].type());
  }
  return values;
}

std::vector<NDArray> import_inputs(const Module& module, const std::vector<nb::handle>& values) {
  std::vector<NDArray> inputs;
  inputs.reserve(values.size());
  for (const nb::handle value : values) inputs.push_back(import_input(module, inputs.size(), value));
  return inputs;
}

Outputs run_given(const Module& module, const Inputs& given) {
  const nb::dict all = as_dict(given);
  const std::vector<nb::handle> values = in_order(module, all);
  if (stays_on_device(module, values)) return named(module, run_on_device(module, values));
  const std::vector<NDArray> inputs = import_inputs(module, values);
  return named(module, without_gil([&] { return module(inputs); }));
}

Timing benchmark(const Module& module, const Inputs& given, double seconds, bool profile) {
  const nb::dict all = as_dict(given);
  const std::vector<NDArray> inputs = import_inputs(module, in_order(module, all));
  return without_gil([&] { return module.benchmark(inputs, seconds, profile); });
}

Outputs run_set(Module& module, const nb::kwargs& inputs) {
  set_inputs(module, inputs);
  without_gil([&] { module.run(); });
  std::vector<NDArray> results;
  results.reserve(module.outputs().size());
  for (std::size_t i = 0; i < module.outputs().size(); ++i) results.push_back(module.get_output(i));
  return named(module, results);
}

nb::object call(const Module& module, const nb::args& arguments) {
  if (stays_on_device(module, arguments)) return call_on_device(module, arguments);
  const bool has_destinations = arguments.size() == module.inputs().size() + module.outputs().size();
  std::vector<NDArray> inputs;
  std::vector<NDArray> outputs;
  for (const nb::handle argument : arguments) {
    if (has_destinations && inputs.size() == module.inputs().size()) {
      outputs.push_back(import_tensor(argument, "output '" + module.outputs()[outputs.size()].name + "'", true));
    } else {
      inputs.push_back(import_input(module, inputs.size(), argument));
    }
  }
  if (has_destinations) {
    without_gil([&] { module.run_into(inputs, outputs); });
    return nb::none();
  }
  return one_or_tuple(without_gil([&] { return module(inputs); }));
}

/// Weights by name are packed by the compiler's library, which is loaded only for a program that asks for them.
void load_packer() {
  try {
    nb::module_::import_("planish");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ModuleNotFoundError)) throw;  // Without the package, the module says what is missing.
  }
}

void load_params(Module& module, const ParamsLike& params) {
  if (is_mapping(params)) {
    const WeightMap weights = import_weights(params);
    load_packer();
    without_gil([&] { module.load_params(weights); });
    return;
  }
  auto source = nb::borrow<FileLike>(params);
  const File file = source.file();
  without_gil([&] { module.load_params(file); });
}

Outputs get_params(const Module& module) {
  load_packer();
  nb::dict weights;
  for (const auto& [name, array] : without_gil([&] { return module.get_params(); }))
    weights[name.c_str()] = to_numpy(array);
  return nb::borrow<Outputs>(weights);
}

Module load(FileLike library, FileLike graph, const ParamsLike& params, int threads, int device) {
  if (nb::isinstance<nb::str>(graph) && text_of(graph.attr("lstrip")()).starts_with('{'))
    graph = nb::borrow<FileLike>(graph.attr("encode")());
  LoadOptions options{.threads = threads, .device = device};
  if (!graph.is_none()) options.graph = graph.file();
  auto params_file = nb::borrow<FileLike>(params);
  if (!params.is_none() && !is_mapping(params)) options.params = params_file.file();
  const File code = library.file();
  Module module = without_gil([&] { return load_module(code, options); });
  if (is_mapping(params)) load_params(module, params);
  return module;
}

/// Pickles are stored, so their state starts with its version. docs/compatibility.md lists it.
constexpr int kPickleVersion = 1;

/// A Model becomes a plain Module, so that unpickling needs no compiler.
nb::tuple reduce(const Module& module) {
  const planish::detail::ModuleParts parts = module.parts();
  if (parts.library.empty())
    throw nb::type_error(("'" + module.name() +
                          "' is a system library, which cannot be pickled; find it by name in "
                          "the other process, or load a shared library with load_module")
                             .c_str());
  const auto to_bytes = [](std::span<const std::byte> file) { return nb::bytes(file.data(), file.size()); };
  const nb::handle type = nb::type<Module>();
  return nb::make_tuple(
      type.attr("__new__"), nb::make_tuple(type),
      nb::make_tuple(kPickleVersion, to_bytes(parts.library), to_bytes(parts.params), parts.threads, parts.device));
}

void restore(Module* module, const nb::tuple& state) {
  if (nb::cast<int>(state[0]) > kPickleVersion) throw Error("a newer Planish pickled this module; upgrade to open it");
  const auto params =
      nb::borrow<ParamsLike>(nb::cast<nb::bytes>(state[2]).size() == 0 ? nb::none() : nb::object(state[2]));
  new (module) Module(load(nb::borrow<FileLike>(state[1]), nb::borrow<FileLike>(nb::none()), params,
                           nb::cast<int>(state[3]), nb::cast<int>(state[4])));
}

void bind_types(nb::module_& package) {
  nb::enum_<Dtype> dtype(package, "Dtype");
  for (int i = 0; i <= static_cast<int>(complex64); ++i)
    dtype.value(i == 0 ? "bool_" : std::string(name_of(static_cast<Dtype>(i))).c_str(), static_cast<Dtype>(i));
  for (const char* method : {"__repr__", "__str__"})
    dtype.def(method, [](Dtype self) { return "planish." + std::string(name_of(self)); });
  dtype.def_prop_ro("size", [](Dtype self) { return size_of(self); }, "Bytes an element.");
  dtype.def_prop_ro("__numpy_dtype__", numpy_dtype);

  nb::class_<TensorInfo>(package, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_prop_ro(
          "shape",
          [](const TensorInfo& info) {
            std::vector<std::variant<std::int64_t, std::string>> sizes(info.dim_names.begin(), info.dim_names.end());
            for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
              if (info.shape[axis] >= 0) sizes[axis] = info.shape[axis];
            }
            return to_tuple(sizes);
          },
          nb::sig("def shape(self) -> tuple[int | str, ...]"), "A free size is its name.")
      .def("__repr__", [](const TensorInfo& info) { return info.name + ": " + info.type(); });

  nb::class_<Timing>(package, "Timing")
      .def_ro("runs", &Timing::runs)
      .def_ro("median_seconds", &Timing::median_seconds)
      .def_ro("min_seconds", &Timing::min_seconds)
      .def_ro("step_seconds", &Timing::step_seconds, "With a profile, the median of each of the graph JSON's steps.");
}

void bind_module(nb::module_& package) {
  nb::class_<Module>(package, "Module", "A compiled model or function.")
      .def_prop_ro("name", &Module::name)
      .def_prop_ro("inputs", &Module::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Module::outputs, nb::rv_policy::copy)
      .def_prop_ro("graph_json", &Module::graph_json)
      .def_prop_ro("device", &Module::device, "'cpu', or a name as devices() gives.")
      .def_prop_ro("has_weights", &Module::has_weights, "False until a library's parameter file is loaded.")
      .def("benchmark", benchmark, "inputs"_a, nb::kw_only(), "seconds"_a = 1.0, "profile"_a = false,
           "Warms up, and then times runs for `seconds`, as `planish bench` does.")
      .def("with_threads", &Module::with_threads, "threads"_a,
           "Another module, which shares this one's code and weights.")
      .def("__reduce__", reduce)
      .def("__setstate__", restore)
      .def("run", run_given, "inputs"_a, "Reads the inputs in place. Any number of threads may call this at once.")
      .def("run", run_given, "inputs"_a,
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, DeviceArray]) -> dict[str, DeviceArray]"),
           "Arrays on a GPU give arrays on it.")
      .def("run", run_set, "Sets these inputs, runs on all that are set, and keeps the outputs for get_output.")
      .def("__call__", call, nb::sig("def __call__(self, *arrays: numpy.typing.ArrayLike | DeviceArray) -> typing.Any"),
           "Takes the inputs in order. If arrays for the outputs follow, they are filled and nothing is returned.")
      .def(
          "set_input", [](Module& self, const Key& key, const TensorLike& value) { set_input(self, key, value); },
          "key"_a, "value"_a, "The array is not copied: each run reads it as it then is.")
      .def("set_input", [](Module& self, const nb::kwargs& inputs) { set_inputs(self, inputs); })
      .def(
          "get_output",
          [](const Module& self, const Key& key, const TensorLike& out) {
            const NDArray result = std::visit([&](const auto& which) { return self.get_output(which); }, key);
            if (is_on_device(out)) {
              import_device_array(out, "out").copy_from(result);
            } else if (!out.is_none()) {
              import_tensor(out, "out", true).copy_from(result.copy());
            }
            return to_numpy(result);
          },
          "key"_a, "out"_a = nb::none())
      .def("load_params", load_params, "params"_a,
           "Takes a parameter file that was packed for this library, or a dict of the weights to replace.")
      .def("get_params", get_params, "Copies of the weights by name, as load_params takes them.");
  package.def(
      "load_module", load, "library"_a, "graph"_a = nb::none(), "params"_a = nb::none(), nb::kw_only(), "threads"_a = 0,
      "device"_a = 0,
      "Opens a compiled library. Each part is a path, bytes or an open file, and `params` may be a dict of weights.");

  nb::class_<SystemLibrary>(package, "SystemLibrary")
      .def("keys", &SystemLibrary::names)
      .def("__len__", [](const SystemLibrary& self) { return self.names().size(); })
      .def(
          "__iter__", [](const SystemLibrary& self) { return nb::iter(nb::cast(self.names())); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def("__contains__", &SystemLibrary::contains)
      .def("__getitem__", [](const SystemLibrary& self, std::string_view name) {
        try {
          return self[name];
        } catch (const Error& error) {
          if (self.contains(name)) throw;
          throw nb::key_error(error.what());
        }
      });
  package.def("system_lib", system_lib, "The system libraries that this process has linked or opened, by name.");
}

}  // namespace
}  // namespace planish::python

NB_MODULE(planish_runtime, package) {
  using namespace planish::python;
  package.doc() = "Loads and runs what Planish compiled, without the compiler.";
  nb::set_leak_warnings(false);
  add_exception<planish::Error>(package, "Error",
                                nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError)));
  bind_types(package);
  bind_devices(package);
  bind_module(package);
}
