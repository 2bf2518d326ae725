#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <memory>

#include "base/input_log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/inspect_tensors.h"
#include "import/model_source.h"
#include "import/models/importers.h"
#include "import/models/source.h"
#include "io/progress_bar.h"
#include "io/quant/quant.h"
#include "io/tensors/conversion.h"

namespace planish::cli {
namespace {

struct ConvertArguments {
  std::string input;
  std::string output;
  std::string dtype;
  std::string quantize;
  std::string lora;
  std::vector<std::string> tensors;
  std::string shard_size;
  std::string architecture;
  bool compress = false;
  bool no_mmap = false;
  bool keep_names = false;
};

std::string list_types(std::span<const ElementType> types) {
  return join(types, ", ", [](ElementType dtype) { return name_of(dtype); });
}

constexpr std::array kFloatTypes{ElementType::f64,  ElementType::f32,    ElementType::f16,
                                 ElementType::bf16, ElementType::f8e4m3, ElementType::f8e5m2};

std::optional<ElementType> parse_float_type(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::optional<ElementType> dtype = parse_dtype(lower_case(text));
  if (std::ranges::find(kFloatTypes, dtype) == kFloatTypes.end())
    throw UsageError("--dtype takes one of {}, not '{}'", list_types(kFloatTypes), text);
  return dtype;
}

std::uint64_t parse_shard_size(const std::string& text) {
  if (text.empty()) return 0;
  const std::map<std::string, double> units{{"", 1},     {"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                            {"gb", 1e9}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  double amount = 0;
  const auto unit = units.find(lower_case(std::from_chars(text.data(), text.data() + text.size(), amount).ptr));
  const double bytes = unit == units.end() ? 0 : amount * unit->second;
  if (bytes >= 1 && bytes < 0x1p63) return static_cast<std::uint64_t>(bytes);
  throw UsageError("--shard-size takes a size such as 500MB or 5GB, not '{}'", text);
}

io::TensorFile select(io::TensorFile file, const std::vector<std::string>& names) {
  if (names.empty()) return file;
  io::TensorFile chosen = file.without_tensors();
  for (const std::string& name : names) {
    if (chosen.find(name) == nullptr) chosen.add(file.at(name));
  }
  return chosen;
}

bool is_mix(const std::string& name) { return std::ranges::count(importer::models::mix_names(), name) > 0; }

/// Gives IN with GGUF's names and keys if it is a language model that can be run. Gives nothing if its tensors should
/// be converted as they are, and throws if IN or the options make sense only for a model.
std::optional<io::TensorFile> as_language_model(const ConvertArguments& arguments, const importer::ModelSource& input,
                                                std::vector<std::string>& notes) {
  using importer::ModelKind;
  const bool is_repository = input.kind == ModelKind::hugging_face;
  const bool is_on_hub = input.name.starts_with(importer::kHubPrefix);
  const std::optional<std::string> config =
      is_repository && !is_on_hub ? input.repository("config.json") : std::nullopt;
  const bool is_folder = config.has_value();
  const bool insists = is_mix(arguments.quantize) || !arguments.lora.empty() ||
                       (is_repository && input.repository("adapter_config.json"));
  const bool needs_model =
      insists || (is_repository && is_on_hub) || (config && importer::models::describes_known_model(*config));
  const bool recasts_gguf = input.kind == ModelKind::gguf && !(arguments.quantize.empty() && arguments.dtype.empty());
  if (!needs_model && !is_folder && input.kind != ModelKind::legacy_ggml && !recasts_gguf) return std::nullopt;
  try {
    const importer::models::LanguageSource source(input, arguments.lora, {!arguments.no_mmap, arguments.architecture});
    if (!needs_model && recasts_gguf && !source.file().find("token_embd.weight")) return std::nullopt;
    return source.for_gguf();
  } catch (const Error& error) {
    if (needs_model && is_folder && !insists)
      throw UserError("{}\n--keep-names converts the tensors as they are", error.what());
    if (needs_model) throw;
    notes.push_back(fmt::format("{}: {}",
                                recasts_gguf ? "gave every matrix the same type, as this is not a language model to run"
                                             : "kept the tensors' names, so the result is not a language model to run",
                                error.what()));
    return std::nullopt;
  }
}

io::TensorFile converted_input(const ConvertArguments& arguments, io::Format format, const io::Conversion& conversion) {
  const bool may_rename = format == io::Format::gguf && !arguments.keep_names && arguments.tensors.empty();
  if (is_mix(arguments.quantize) && !may_rename)
    throw UsageError("--quantize {} needs a whole language model and a .gguf output", arguments.quantize);
  if (!arguments.lora.empty() && !may_rename)
    throw UsageError("--lora needs a whole language model and a .gguf output");
  const auto input = importer::find_model(arguments.input, {.is_language_model = true});
  std::vector<std::string> notes;
  if (const auto model = may_rename ? as_language_model(arguments, input, notes) : std::nullopt) {
    return convert_for(format, arguments.quantize.empty() ? importer::models::with_floats(*model, conversion.float_type)
                                                          : importer::models::quantized(*model, arguments.quantize));
  }
  io::TensorFile source =
      io::open_tensors(input.file.empty() ? input.name : input.file, {!arguments.no_mmap, arguments.architecture});
  source.notes.insert(source.notes.end(), notes.begin(), notes.end());
  return convert_for(format, select(source, arguments.tensors), conversion);
}

int run_convert(ConvertArguments arguments) {
  using io::Format;
  arguments.quantize = importer::models::parse_quantization(arguments.quantize);
  const Format format = as_usage("", [&] { return io::format_for(arguments.output); });
  const io::Conversion conversion{parse_float_type(arguments.dtype), parse_dtype(arguments.quantize)};
  io::ProgressBar bar("converting");
  const io::WriteOptions options{arguments.compress, parse_shard_size(arguments.shard_size), bar.callback()};
  if (conversion.quantized_type && format != Format::gguf) throw UsageError("--quantize needs a .gguf output");
  if (options.compress && format != Format::npz) throw UsageError("--compress needs an .npz output");
  if (options.max_shard_bytes > 0 && format != Format::safetensors)
    throw UsageError("--shard-size needs a .safetensors output");
  if (conversion.float_type && !can_hold(format, *conversion.float_type)) {
    throw UsageError("{} cannot hold {}; safetensors can", name_of(format), arguments.dtype);
  }

  InputLog::claim(arguments.output);
  const io::TensorFile converted = converted_input(arguments, format, conversion);
  const std::vector<std::string> notes = save_tensors(arguments.output, format, converted, options);
  print_notes(converted.notes);
  print_notes(notes);
  return 0;
}

}  // namespace

Subcommand convert_command() {
  const auto arguments = std::make_shared<ConvertArguments>();
  return {"convert",
          "Convert a tensor file to another format or type",
          "planish convert model.safetensors model.gguf --quantize q4_k",
          {{"IN", &arguments->input, "Any tensor file, a Hugging Face folder or hf:OWNER/NAME[/FILE]", "", true},
           {"OUT", &arguments->output, "Ends in .npy, .npz, .safetensors, .gguf or .params", "", true},
           {"--dtype", &arguments->dtype, "Cast float and quantised tensors to " + list_types(kFloatTypes), "TYPE"},
           {"--quantize", &arguments->quantize,
            "Quantise matrices to " + list_types(io::quantization_targets()) + ", or a language model to " +
                join(importer::models::mix_names()),
            "TYPE"},
           {"--lora", &arguments->lora, "Merge this LoRA adapter into a language model", "FILE"},
           {"--tensor", &arguments->tensors, "Keep only this tensor (repeatable)", "NAME"},
           {"--keep-names", &arguments->keep_names,
            "Write a language model's tensors as they are, not as llama.cpp runs them"},
           {"--compress", &arguments->compress, "Deflate an npz"},
           {"--shard-size", &arguments->shard_size, "Split safetensors into shards of at most this size, such as 5GB",
            "SIZE"},
           {"--arch", &arguments->architecture, "Architecture of a file older than GGUF (default: inferred)", "NAME"},
           {"--no-mmap", &arguments->no_mmap, "Read the input instead of mapping it"}},
          [arguments] { return run_convert(*arguments); }};
}

}  // namespace planish::cli
