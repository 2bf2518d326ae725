// The module planish.tosa.
#include <nanobind/stl/filesystem.h>

#include <map>

#include "planish/datagen.h"
#include "python/operands.h"

namespace planish::python {
namespace {

using tosa::DataGenerator;

std::string json_of(nb::handle config) {
  return nb::cast<std::string>(nb::isinstance<nb::str>(config) ? nb::borrow(config)
                                                               : nb::module_::import_("json").attr("dumps")(config));
}

nb::object to_numpy(const tosa::TensorData& data) {
  const std::map<std::string, const char*> narrow{
      {"BF16", "bfloat16"}, {"FP8E4M3", "float8_e4m3fn"}, {"FP8E5M2", "float8_e5m2"}};
  const nb::object dtype = narrow.contains(data.data_type)
                               ? nb::object(nb::module_::import_("ml_dtypes").attr(narrow.at(data.data_type)))
                               : nb::cast(data.numpy_type);
  return nb::module_::import_("numpy")
      .attr("frombuffer")(nb::bytearray(data.bytes.data(), data.bytes.size()), dtype)
      .attr("reshape")(data.shape);
}

}  // namespace

void bind_tosa(nb::module_& package) {
  nb::module_ module = package.def_submodule("tosa", "The inputs of TOSA's tests.");
  nb::class_<DataGenerator>(module, "DataGenerator", "A config is a dict, or its JSON text.")
      .def(
          "__init__",
          [](DataGenerator* self, const std::optional<std::filesystem::path>& library) {
            new (self) DataGenerator(library.value_or(""));
          },
          "generate_lib_path"_a = nb::none(), "With a path, that library's tgd_generate_data is used instead of ours.")
      .def_static(
          "check_config", [](nb::handle description) { return DataGenerator::check_config(json_of(description)); },
          "test_desc"_a, "Whether the contents of a desc.json ask for generated data.")
      .def(
          "set_config", [](DataGenerator& self, nb::handle description) { self.set_config(json_of(description)); },
          "test_desc"_a, "Checks them against the schema, and keeps them.")
      .def(
          "write_numpy_files",
          [](DataGenerator self, const std::filesystem::path& folder) {
            without_gil([&] { self.write_numpy_files(folder); });
          },  // NOLINT(performance-unnecessary-value-param)
          "test_path"_a, "Writes each input that it can, and then raises with the reason for each that it could not.")
      .def(
          "get_tensor_data",
          [](DataGenerator self, const std::string& name,
             nb::handle data_gen) {  // NOLINT(performance-unnecessary-value-param)
            const std::string config = data_gen.is_none() ? "" : json_of(data_gen);
            return to_numpy(without_gil([&] { return self.get_tensor_data(name, config); }));
          },
          "tensor_name"_a, "json_config"_a = nb::none(), "A NumPy array. BF16 and FP8 need the package ml_dtypes.");
}

}  // namespace planish::python
