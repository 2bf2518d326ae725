#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <memory>

#include "base/text.h"
#include "cli/command.h"
#include "cli/inspect_tensors.h"
#include "cli/progress.h"
#include "formats/conversion.h"
#include "formats/quant/quant.h"

namespace planish::cli {
namespace {

struct Arguments {
  std::string input;
  std::string output;
  std::string dtype;
  std::string quantize;
  std::vector<std::string> tensors;
  std::string shard_size;
  std::string architecture;
  bool compress = false;
  bool no_mmap = false;
};

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

std::string list_types(std::span<const DType> types) {
  return join(types, ", ", [](DType dtype) { return name_of(dtype); });
}

constexpr std::array kFloatTypes{DType::f64, DType::f32, DType::f16, DType::bf16, DType::f8e4m3, DType::f8e5m2};

std::optional<DType> parse_type(std::string_view option, const std::string& text, std::span<const DType> choices) {
  if (text.empty()) return std::nullopt;
  const std::optional<DType> dtype = parse_dtype(lower_case(text));
  if (std::ranges::find(choices, dtype) == choices.end()) {
    throw UsageError("{} takes one of {}, not '{}'", option, list_types(choices), text);
  }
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

formats::Format output_format(const Arguments& arguments) {
  try {
    return formats::format_for(arguments.output);
  } catch (const formats::FormatError& error) {
    throw UsageError("{}", error.what());
  }
}

formats::TensorFile select(formats::TensorFile file, const std::vector<std::string>& names) {
  if (names.empty()) return file;
  formats::TensorFile chosen = file.without_tensors();
  for (const std::string& name : names) {
    if (chosen.find(name) == nullptr) chosen.add(file.at(name));
  }
  return chosen;
}

int run_convert(const Arguments& arguments) {
  using formats::Format;
  const Format format = output_format(arguments);
  const formats::Conversion conversion{parse_type("--dtype", arguments.dtype, kFloatTypes),
                                       parse_type("--quantize", arguments.quantize, formats::quantization_targets())};
  ProgressBar bar("converting");
  const formats::WriteOptions options{arguments.compress, parse_shard_size(arguments.shard_size), bar.callback()};
  if (conversion.quantized_type && format != Format::gguf) throw UsageError("--quantize needs a .gguf output");
  if (options.compress && format != Format::npz) throw UsageError("--compress needs an .npz output");
  if (options.max_shard_bytes > 0 && format != Format::safetensors)
    throw UsageError("--shard-size needs a .safetensors output");
  if (conversion.float_type && !can_hold(format, *conversion.float_type)) {
    throw UsageError("{} cannot hold {}; safetensors can", name_of(format), arguments.dtype);
  }

  const formats::TensorFile source =
      formats::open_tensors(arguments.input, {!arguments.no_mmap, arguments.architecture});
  const formats::TensorFile converted = convert_for(format, select(source, arguments.tensors), conversion);
  const std::vector<std::string> notes = save_tensors(arguments.output, format, converted, options);
  print_notes(converted.notes);
  print_notes(notes);
  return 0;
}

}  // namespace

Command convert_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {"convert",
          "Convert a tensor file to another format or type",
          "planish convert model.safetensors model.gguf --quantize q4_k",
          {{"IN", &arguments->input, "Any tensor file", "", true},
           {"OUT", &arguments->output, "Ends in .npy, .npz, .safetensors, .gguf or .params", "", true},
           {"--dtype", &arguments->dtype, "Cast float and quantised tensors to " + list_types(kFloatTypes), "TYPE"},
           {"--quantize", &arguments->quantize, "Quantise matrices to " + list_types(formats::quantization_targets()),
            "TYPE"},
           {"--tensor", &arguments->tensors, "Keep only this tensor (repeatable)", "NAME"},
           {"--compress", &arguments->compress, "Deflate an npz"},
           {"--shard-size", &arguments->shard_size, "Split safetensors into shards of at most this size, such as 5GB",
            "SIZE"},
           {"--arch", &arguments->architecture, "Architecture of a file older than GGUF (default: inferred)", "NAME"},
           {"--no-mmap", &arguments->no_mmap, "Read the input instead of mapping it"}},
          [arguments] { return run_convert(*arguments); }};
}

}  // namespace planish::cli
