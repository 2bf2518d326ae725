// The package planish.
#include <cmath>
#include <numbers>

#include "python/operands.h"
#include "python/profile.h"
#include "python/tensor_reader.h"

namespace planish::python {
namespace {

void collect_arrays(nb::handle tree, std::vector<array>& arrays) {
  if (nb::isinstance<array>(tree)) arrays.push_back(nb::cast<array>(tree));
  if (!nb::isinstance<nb::dict>(tree) && !nb::isinstance<nb::list>(tree) && !nb::isinstance<nb::tuple>(tree)) return;
  // A list may hold itself.
  if (Py_EnterRecursiveCall(" in eval")) throw nb::python_error();
  const std::unique_ptr<PyObject, void (*)(PyObject*)> leave(tree.ptr(), [](PyObject*) { Py_LeaveRecursiveCall(); });
  for (const nb::handle branch : nb::isinstance<nb::dict>(tree) ? tree.attr("values")() : nb::borrow(tree))
    collect_arrays(branch, arrays);
}

void bind_memory(nb::module_ m) {
  m.def("get_active_memory", get_active_memory, "Bytes that arrays hold.");
  m.def("get_peak_memory", get_peak_memory, "The most that they held at an allocation, since the reset.");
  m.def("reset_peak_memory", reset_peak_memory);
  m.def("get_cache_memory", get_cache_memory, "Bytes that arrays have left, and that are kept for later ones.");
  m.def("set_cache_limit", set_cache_limit, "limit"_a, "Sets how many may be kept, and returns the limit before.");
  m.def("clear_cache", clear_cache);
}

void bind_package(nb::module_& package) {
  package.doc() = "A model compiler and tensor runtime.";
  const nb::module_ runtime = nb::module_::import_("planish_runtime");
  for (const char* name : {"Dtype", "Error", "Module", "SystemLibrary", "TensorInfo", "Timing", "load_module",
                           "system_lib", "DeviceArray", "DeviceInfo", "devices", "to_device"})
    package.attr(name) = runtime.attr(name);
  for (const nb::handle dtype : runtime.attr("Dtype")) package.attr(dtype.attr("name")) = dtype;
  add_exception<IndexError>(package, "ArrayIndexError",
                            nb::make_tuple(runtime.attr("Error"), nb::handle(PyExc_IndexError)));
  package.attr("newaxis") = nb::none();
  package.attr("pi") = std::numbers::pi;
  package.attr("e") = std::numbers::e;
  package.attr("inf") = INFINITY;
  package.attr("nan") = NAN;

  nb::class_<array> methods = bind_array(package);
  bind_functions(package, methods);
  bind_numerics(package, methods);
  package.def(
      "eval",
      [](const nb::args& trees) {
        std::vector<array> arrays;
        collect_arrays(trees, arrays);
        without_gil([&] { eval(arrays); });
      },
      "Computes arrays, and those in lists, tuples and dicts.");
  package.def("synchronize", [] {}, "Returns at once: eval has always finished when it returns.");
  bind_memory(package);
  bind_memory(package.def_submodule("metal", "Where older MLX code looks for the memory functions."));
  bind_io(package);
  bind_tensor_reader(package);
  bind_layers(package);
  bind_models(package);
  bind_profile(package);
  bind_language(package);
  bind_session(package);
  bind_te(package);
  bind_tosa(package);
}

}  // namespace
}  // namespace planish::python

NB_MODULE(planish, package) { planish::python::bind_package(package); }
