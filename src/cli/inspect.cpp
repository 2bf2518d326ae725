#include <filesystem>

#include "api/options.h"
#include "base/text.h"
#include "cli/inspect_tensors.h"
#include "cli/model_arguments.h"
#include "cli/report.h"
#include "compiler/driver/description.h"
#include "import/onnx/import.h"
#include "io/tensors/formats.h"
#include "run/description.h"

namespace planish::cli {
namespace {

struct InspectArguments : ModelArguments {
  io::ReadOptions read;
};

Json signature_of(const graph::Graph& graph) {
  return {{"inputs", compiler::describe_tensors(graph.inputs())},
          {"outputs", compiler::describe_tensors(graph.outputs())}};
}

Json declared_tensors(const std::vector<io::onnx::ValueInfo>& values) {
  Json list = Json::array();
  for (const auto& [name, type] : values) {
    const auto size_text = [](const io::onnx::Dimension& size) {
      if (size.value) return std::to_string(*size.value);
      return size.name.empty() ? "?" : size.name;
    };
    const std::optional<ElementType> dtype = io::onnx::dtype_of(type.element_type);
    const std::string element = dtype ? std::string(name_of(*dtype)) : io::onnx::element_type_name(type.element_type);
    list.push_back({{"name", name},
                    {"type", fmt::format("{}[{}]", element, type.shape ? join(*type.shape, ",", size_text) : "...")}});
  }
  return list;
}

/// A model that cannot be compiled is described as its file declares it, with the reason.
Json onnx_report(const std::string& path, const InspectArguments& arguments) {
  const io::onnx::ModelProto model = io::read_onnx_model(path);
  Json report{{"inputs", declared_tensors(importer::onnx::true_inputs(model))},
              {"outputs", declared_tensors(model.graph.outputs)}};
  std::map<std::string, int> counts;
  for (const io::onnx::NodeProto& node : model.graph.nodes) ++counts[node.op_type];
  report["operators"] = counts;
  report["unsupported_operators"] = importer::onnx::unsupported_operators(model);
  try {
    report.update(signature_of(
        *importer::onnx::import_model(model, {detail::import_options(arguments.compile_options()).shapes}).graph));
  } catch (const Error& error) {
    report["cannot_compile"] = error.what();
  }
  return report;
}

void print_model(const Json& report) {
  print_signature(report);
  const auto counted = [](const auto& entry) { return fmt::format("{} {}", entry.second, entry.first); };
  if (report.contains("operators")) {
    print_field("operators", "{}", join(report["operators"].get<std::map<std::string, int>>(), ", ", counted));
  }
  if (report.contains("cannot_compile"))
    fmt::print("cannot compile: {}\n", printable(report["cannot_compile"].get<std::string>()));
}

void inspect_library(const std::string& path, bool json) {
  Json description = run::read_description(path);
  description.erase("recipe");
  description["library_bytes"] = std::filesystem::file_size(path);
  if (json) {
    print_json(description);
    return;
  }
  print_field("library", "{}_api(), {} kernel calls, compiled by Planish {}", description.at("name").get<std::string>(),
              description.at("steps").size(), description.at("compiler_version").get<std::string>());
  print_library(description, description["library_bytes"]);
}

void inspect_tensors(const std::string& path, const InspectArguments& arguments) {
  const io::TensorFile file = io::open_tensors(path, arguments.read);
  print_notes(file.notes);
  // A pipe cannot be read a second time.
  const bool is_model = file.container == "onnx" && std::filesystem::is_regular_file(path);
  const Json model = is_model ? onnx_report(path, arguments) : Json::object();
  if (arguments.json) {
    print_tensor_report(file, model);
    return;
  }
  print_tensor_table(file);
  if (is_model) fmt::print("\n");
  if (is_model) print_model(model);
}

int inspect(const InspectArguments& arguments) {
  // A folder on disk is listed as the tensor files that it holds.
  if (std::error_code absent; std::filesystem::is_directory(arguments.model, absent)) {
    inspect_tensors(arguments.model, arguments);
    return 0;
  }
  const importer::ModelSource source = importer::find_model(arguments.model);
  if (source.kind == importer::ModelKind::library) {
    if (!arguments.shapes.empty()) throw UsageError("{} is compiled already, so --shape cannot apply", source.name);
    inspect_library(source.file, arguments.json);
  } else if (!source.file.empty()) {
    inspect_tensors(source.file, arguments);
  } else {
    const importer::ModelGraph model = import_graph(source, detail::import_options(arguments.compile_options()));
    (arguments.json ? print_json : print_model)(signature_of(*model.graph));
  }
  return 0;
}

}  // namespace

Subcommand inspect_command() {
  const auto arguments = std::make_shared<InspectArguments>();
  return {
      "inspect",
      "List a file's tensors and metadata, and a model's inputs, outputs and unsupported operators",
      "planish inspect model.onnx",
      {{"FILE", &arguments->model, "A tensor file, a model or a compiled library", "", true},
       {"--shape", &arguments->shapes, "Pins or frees an input's sizes", "NAME=1x3xHxW"},
       {"--arch", &arguments->read.architecture, "Architecture of a file older than GGUF (default: inferred)", "NAME"},
       {"--json", &arguments->json, "Print JSON"}},
      [arguments] { return inspect(*arguments); }};
}

}  // namespace planish::cli
