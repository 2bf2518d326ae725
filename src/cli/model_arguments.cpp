#include "cli/model_arguments.h"

#include "base/text.h"
#include "cli/json.h"
#include "compiler/driver/tuning_record.h"
#include "run/description.h"

namespace planish::cli {

std::vector<Option> ModelArguments::options_and(const std::vector<Option>& others) {
  std::vector<Option> options{
      {"MODEL", &model,
       "An ONNX, GGUF or GGML file, a compiled library, a model folder, hf:OWNER/NAME[@REVISION][/FILE] or zoo:NAME",
       "", true}};
  options.insert(options.end(), others.begin(), others.end());
  options.insert(
      options.end(),
      {{"--shape", &shapes, "Pins an input's sizes, or frees those given as names", "NAME=1x3xHxW"},
       {"--weights", &weights, "Weights for a zoo model, in place of seeded ones", "FILE"},
       {"--context", &context, "The most tokens that a language model holds (default: its own)", "N"},
       {"--target", &target, "One of " + target_names() + "; or several CPUs, or CPU,GPU (default: native)",
        "TARGET[,...]"},
       {"--precision",
        &precision,
        "Of the products with weights (default: f32)",
        "TYPE",
        false,
        {"f32", "bf16", "int8"}},
       {"--calibrate", &calibrate,
        "Typical inputs, which int8 needs: a tensor file, or a folder of those or of pictures", "DATA"},
       {"--untuned", &untuned, "Ignore what `planish tune` has found"},
       {"--optimize",
        &optimize,
        "size keeps the weights as small as the model's own",
        "GOAL",
        false,
        {"speed", "size"}},
       {"--exact", &exact, "No rewrite that rounds differently, such as Winograd; language models compute in f32"},
       {"--libs", &libraries, "Hands matrix products to cblas (OpenBLAS), or on a GPU to cublas, clblast or mps",
        "NAME[,...]"},
       {"--opt-level", &level, "Lower levels help to find a miscompile (default: 3)", "N", false, {"0", "1", "2", "3"}},
       {"--json", &json, "Print JSON"}});
  return options;
}

importer::InputShapes ModelArguments::input_shapes() const {
  importer::InputShapes parsed;
  for (const std::string& text : shapes) {
    const auto [name, shape] = as_usage("--shape: ", [&] { return importer::parse_input_shape(text); });
    parsed[name] = shape;
  }
  return parsed;
}

std::optional<std::string> ModelArguments::file() const { return importer::single_file(model); }

importer::Model ModelArguments::load() const {
  const std::optional<std::string> path = file();
  if (path && run::is_machine_code(*path)) {
    throw UserError("{} is compiled already; this command needs the model that it came from", model);
  }
  return importer::load_model(model, {.shapes = input_shapes(), .weights = weights, .context = context});
}

std::vector<compiler::Sample> ModelArguments::samples(const importer::Model& loaded) const {
  if (calibrate.empty()) return {};
  return compiler::read_samples(*loaded.graph, calibrate, loaded.annotations());
}

compiler::Options ModelArguments::compile_options(const importer::Model& loaded) const {
  const DType dtype = compiler::parse_precision(precision.empty() ? "f32" : precision);
  if ((!loaded.graph || !loaded.attachment.empty()) && (dtype != DType::f32 || !calibrate.empty()))
    throw UsageError(
        "--precision is for networks; a language model takes its own from its file, which `convert --quantize` can "
        "change");
  if (dtype == DType::i8 && calibrate.empty())
    throw UsageError("--precision int8 needs typical inputs; give them with --calibrate DATA");
  if (dtype == DType::f32 && !calibrate.empty()) throw UsageError("--calibrate is for --precision int8 or bf16");
  const Target machine =
      as_usage("--target: ", [&] { return find_target(target.empty() ? "native" : target, dtype == DType::bf16); });
  compiler::Options options{.code = {machine, exact, optimize == "size"},
                            .annotations = loaded.annotations(),
                            .attachment = loaded.attachment};
  if (!level.empty()) options.code.level = std::stoi(level);
  if (!libraries.empty())
    std::ranges::copy(split(libraries, ','), std::inserter(options.libraries, options.libraries.end()));
  as_usage("--libs: ", [&] { options.check(); });
  options.code.precision = dtype;
  as_usage("--precision: ", [&] { options.check(); });
  if (dtype == DType::i8) {
    const std::vector<compiler::Sample> typical = samples(loaded);
    options.ranges = compiler::calibrate(*loaded.graph, options, typical);
    if (!takes_any_error) compiler::require_usable_int8(measure_error(loaded, options, typical));
  }
  if (!untuned && loaded.graph) options.code.tuning = compiler::find_tuning(*loaded.graph, options);
  return options;
}

const std::vector<compiler::Deviation>& ModelArguments::measure_error(
    const importer::Model& loaded, const compiler::Options& options,
    const std::vector<compiler::Sample>& samples) const {
  if (!measured_) measured_ = compiler::measure_error(*loaded.graph, options, samples);
  return *measured_;
}

void print_json(const Json& report) { fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace)); }

void print_signature(const Json& description) {
  for (const std::string kind : {"input", "output"}) {
    for (const Json& tensor : description.at(kind + "s")) {
      fmt::print("{:<12}{} {}\n", kind, printable(tensor.at("name").get<std::string>()),
                 printable(tensor.at("type").get<std::string>()));
    }
  }
}

void print_library(const Json& description, std::uint64_t library_bytes) {
  print_signature(description);
  fmt::print("{:<12}{}, {} {} of packed weights\n", "size", human_bytes(library_bytes),
             description.at("holds_weights").get<bool>() ? "with" : "and apart from it",
             human_bytes(description.at("weight_bytes")));
  SizeValues typical;
  for (const Json& input : description.at("inputs")) {
    for (const Json& size : input.at("shape")) {
      if (size.is_string()) typical[size] = description.at("typical_sizes").at(size.get<std::string>());
    }
  }
  const auto assignment = [](const auto& size) { return fmt::format("{}={}", size.first, size.second); };
  fmt::print("{:<12}{} for a run on one thread{}{}\n", "memory", human_bytes(description.at("run_memory_bytes")),
             typical.empty() ? "" : ", at ", printable(join(typical, " ", assignment)));
  if (description.contains("state_bytes_per_position"))
    fmt::print("{:<12}{} for each token\n", "cache", human_bytes(description["state_bytes_per_position"]));
  fmt::print("{:<12}{}\n", "needs",
             printable(fmt::format("{} with {}", description.at("architecture").get<std::string>(),
                                   join(description.at("cpu_features").get<std::vector<std::string>>(), " "))));
  const std::string target = description.at("target");
  const std::string device = description.value("device", "cpu");
  if (device == "cpu" && target.find(',') != std::string::npos)
    fmt::print("{:<12}and runs the newest that the CPU can of {}\n", "", printable(target));
  const bool is_for_macos = description.value("system", "linux") == "macos";
  if (is_for_macos) fmt::print("{:<12}macOS 13 or newer\n", "");
  if (device != "cpu") fmt::print("{:<12}a device of {}\n", "", printable(device));
  if (device == "metal" && !is_for_macos)
    fmt::print("{:<12}Linux, which has none; for a Mac, compile with --target arm64-apple-macos,metal -o OUT.a\n", "");
  std::set<std::string> libraries;
  for (const Json& import : description.value("imports", Json::array())) libraries.insert(import.at("library"));
  if (!libraries.empty()) fmt::print("{:<12}{}\n", "loads", printable(join(libraries)));
}

}  // namespace planish::cli
