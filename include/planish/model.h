// Compiling. This and everything else beyond module.h and runtime.h needs libplanish.
#pragma once

#include "planish/format_error.h"
#include "planish/language.h"
#include "planish/module.h"
#include "planish/progress.h"

#pragma GCC visibility push(default)
namespace planish {

/// A number, or the name of a size that stays free.
using SizeOrName = std::variant<std::int64_t, std::string>;

/// The inputs of one run, or of several along an extra first axis.
using Sample = std::map<std::string, NDArray>;

/// The command line's options. See docs/models.md.
struct CompileOptions {
  std::map<std::string, std::vector<SizeOrName>> shape = {};  ///< By the input's name.
  std::string weights = {};                                   ///< A tensor file. See docs/weights.md.
  std::string target = "native";
  std::string precision = "f32";
  std::string optimize = "speed";
  bool exact = false;
  std::vector<std::string> libs = {};
  int opt_level = 3;
  std::string name = {};  ///< An exported library's name. By default, that of its file.
  int threads = 0;
  std::int64_t context = 0;  ///< The most tokens that a language model holds. 0 is the model's own limit.
  int device = 0;            ///< Which GPU of the target's kind.
  /// Typical inputs: a tensor file or a folder, or arrays. Without any, int8 scales its activations at run time.
  std::variant<std::filesystem::path, std::vector<Sample>> calibrate = {};
  bool untuned = false;          ///< Ignores what `planish tune` has found.
  bool stateful = false;         ///< An ONNX decoder's past and present become state of the session. See docs/onnx.md.
  WeightMap weight_values = {};  ///< Arrays in place of the file `weights`. They are copied.
  /// The error budget of int8: layers stay wider until each output has this cosine with that of f32. By default 0.99.
  std::optional<double> min_cosine = {};
  /// Quantises a language model as it loads, to a type such as "q8_0" or a mix such as "q4_k_m". See docs/language.md.
  std::string quantize = {};
  /// A LoRA adapter for a language model: a GGUF file, or PEFT's folder, file or `hf:` name. See docs/adapters.md.
  std::string lora = {};
};

/// How far an output is from that of the f32 model, in the sample where it is farthest.
struct OutputError {
  std::string name;
  double cosine;
  double largest_error;  ///< As a share of the output's largest value.
};

/// A product or an embedding table that int8 left wider, to keep to its error budget.
struct WideLayer {
  std::string name;       ///< Of the model's own node.
  std::string precision;  ///< "f32" or "bf16".
};

struct ExportOptions {
  std::filesystem::path graph = {};   ///< Where to write the graph JSON.
  std::filesystem::path params = {};  ///< Where to write the weights, if not into the library.
  std::string name = {};
  bool system_lib = false;  ///< Lets `system_lib()` find the library by name, once it is linked in or opened.
};

/// A Module that still knows what it was compiled from.
class Model : public Module {
 public:
  explicit Model(std::shared_ptr<const detail::Compilation> compilation);

  /// Writes a shared library, or an archive or object if `path` ends in .a or .o, and a header beside it.
  /// The weights are those that the model now runs with.
  void export_library(const std::filesystem::path& path, const ExportOptions& options = {}) const;

  /// Measures the error of bf16 or int8 against f32, on the samples of `calibrate`, or without any on generated inputs.
  std::vector<OutputError> measure_error() const;
  /// The layers that int8 left wider, in the model's order. Empty for other precisions.
  std::vector<WideLayer> wide_layers() const;

  const detail::Compilation& compilation() const { return *compilation_; }

 private:
  static Module load(const detail::Compilation& compilation);

  std::shared_ptr<const detail::Compilation> compilation_;
};

/// `source` is an ONNX, GGUF or GGML file, a Hugging Face folder, `hf:OWNER/NAME[@REVISION][/FILE]` or `zoo:NAME`.
Model compile(const std::string& source, const CompileOptions& options = {});

/// What bf16 or int8 did to a model.
struct PrecisionReport {
  int products = 0;                ///< How many kernel calls multiply matrices or convolve.
  int low_precision_products = 0;  ///< How many of those do so in the chosen precision.
  int samples = 0;                 ///< How many samples the errors were measured on. With 0, inputs were generated.
  std::vector<OutputError> outputs = {};
  std::string unmeasured = {};  ///< Why `outputs` is empty, if the measurement failed.
  // The rest is for int8.
  double min_cosine = 0;
  bool is_calibrated = false;  ///< False if activations are scaled at run time.
  int held_out_samples = 0;    ///< How many of the `samples` were only checked, and not calibrated on.
  int narrow_tables = 0;       ///< How many lookups read an embedding table of int8.
  std::vector<WideLayer> wide_layers = {};
};

struct LibraryReport {
  std::filesystem::path header;
  std::uint64_t bytes;
  std::string graph_json;
  int tuned_layers;                               ///< How many kinds of layer follow a tuning record.
  std::optional<PrecisionReport> precision = {};  ///< Absent for f32.
};

/// Writes what `compile(source, options).export_library(path, files)` writes, but compiles only once and loads nothing.
/// This is `planish compile`.
LibraryReport compile_library(const std::string& source, const std::filesystem::path& path,
                              const CompileOptions& options = {}, const ExportOptions& files = {});

/// Opens `source` if it is a compiled library, which runs its code, and otherwise compiles it to run on this machine.
/// A library takes only `threads`, `device` and a `shape` that it allows. `params` is a parameter file, and
/// `weights` go to `load_params` after it.
Module load_model(const std::string& source, const CompileOptions& options = {},
                  const std::filesystem::path& params = {}, const WeightMap& weights = {});

/// Reads a JPEG, PNG, BMP or GIF file, and prepares it for the named input as the model's own files said. `sizes` gives
/// values to free sizes of that input, by their names. The model's settings decide the others.
NDArray load_picture(const Module& model, const std::string& input, const std::filesystem::path& path,
                     const std::map<std::string, std::int64_t>& sizes = {});

/// Each option but `params`, `progress` and `weight_values` means what it does in CompileOptions.
struct LanguageOptions {
  std::int64_t context = 0;
  bool exact = false;
  int threads = 0;
  std::filesystem::path params = {};  ///< For a library that holds no weights.
  std::string target = "native";
  std::string optimize = "speed";
  std::vector<std::string> libs = {};
  int opt_level = 3;
  ProgressCallback progress = {};  ///< Follows the model's tensors as they are loaded, and can cancel.
  WeightMap weight_values = {};    ///< For a library: these go to `Module::load_params`, after `params`.
  std::string quantize = {};
  std::string precision = "f32";
  std::string lora = {};
};

/// `source` is a GGUF or GGML file, a Hugging Face folder, `hf:OWNER/NAME[@REVISION][/FILE]` or a compiled library.
LanguageModel load_language_model(const std::string& source, const LanguageOptions& options = {});

/// Writes the weights of `source` to the parameter file `params`, for a library that was compiled from the same graph.
/// `source` is a model, or a tensor file with its weights. `library` is that library or its graph JSON. Of the options,
/// only `shape`, `weights`, `weight_values`, `context`, `quantize`, `lora`, `stateful`, `calibrate` and `min_cosine`
/// count. By default the weights are held to the library's own `min_cosine`.
void pack(const std::string& source, const std::filesystem::path& library, const std::filesystem::path& params,
          const CompileOptions& options = {});

/// The same from named arrays, with no model. A library that holds weights supplies those that are left out.
void pack(const WeightMap& weights, const std::filesystem::path& library, const std::filesystem::path& params);

/// Whether code for a target ("cpu", "x86-64-v4", "cuda") runs here, a device ("cuda:1") is here, or a vendor's library
/// ("cblas", "cudnn") can be loaded. Throws Error for a name that is none of these.
bool is_available(const std::string& name);

}  // namespace planish
#pragma GCC visibility pop
