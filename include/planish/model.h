// Compiling. This and everything else beyond module.h and runtime.h needs libplanish.
#pragma once

#include "planish/language.h"
#include "planish/module.h"

#pragma GCC visibility push(default)
namespace planish {

namespace detail {
struct Program;
}

/// A number, or the name of a size that stays free.
using SizeOrName = std::variant<std::int64_t, std::string>;

/// The inputs of one run, or of several along an extra first axis.
using Sample = std::map<std::string, NDArray>;

/// The command line's options. See docs/models.md.
struct CompileOptions {
  std::map<std::string, std::vector<SizeOrName>> shape = {};  ///< By input.
  std::string weights = {};                                   ///< For a zoo model.
  std::string target = "native";
  std::string precision = "f32";
  std::string optimize = "speed";
  bool exact = false;
  std::vector<std::string> libs = {};
  int opt_level = 3;
  std::string name = {};  ///< What an exported library is called. By default, as its file.
  int threads = 0;
  std::int64_t context = 0;  ///< The most tokens that a language model holds. 0 is its own.
  int device = 0;            ///< Which GPU of the target's kind.
  /// Typical inputs, which int8 needs: a tensor file or a folder, or arrays.
  std::variant<std::filesystem::path, std::vector<Sample>> calibrate = {};
  bool untuned = false;  ///< Ignores what `planish tune` has found.
};

/// An output against the same in f32, in the sample where it is worst.
struct OutputError {
  std::string name;
  double cosine;
  double largest_error;  ///< As a share of the output's largest value.
};

struct ExportOptions {
  std::filesystem::path graph = {};   ///< Where to write the graph JSON.
  std::filesystem::path params = {};  ///< Where to write the weights, in place of into the library.
  std::string name = {};
  bool system_lib = false;  ///< `system_lib()` finds it by name, once it is in the process.
};

/// A Module that still knows what it was compiled from.
class Model : public Module {
 public:
  explicit Model(std::shared_ptr<const detail::Program> program);

  /// Writes a shared library, or an archive or object if `path` ends in .a or .o, and a header beside it.
  /// The weights are those that the model was compiled with.
  void export_library(const std::filesystem::path& path, const ExportOptions& options = {}) const;

  /// What the precision costs, on the samples of `calibrate`, or without those on generated inputs.
  std::vector<OutputError> measure_error() const;

  const detail::Program& program() const { return *program_; }

 private:
  static Module load(const detail::Program& program);

  std::shared_ptr<const detail::Program> program_;
};

/// `source` is an ONNX, GGUF or GGML file, a Hugging Face folder, `hf:OWNER/NAME[@REVISION][/FILE]` or `zoo:NAME`.
Model compile(const std::string& source, const CompileOptions& options = {});

struct LanguageOptions {
  std::int64_t context = 0;
  bool exact = false;
  int threads = 0;
  std::filesystem::path params = {};  ///< For a library that holds no weights.
};

/// `source` is a GGUF or GGML file, a Hugging Face folder, `hf:OWNER/NAME[@REVISION][/FILE]` or a compiled library.
LanguageModel load_language_model(const std::string& source, const LanguageOptions& options = {});

/// Writes the weights of `source` to the parameter file `params`, for a library that was compiled from the same graph.
/// `library` is that library or its graph JSON. Of the options, only `shape`, `weights`, `context` and `calibrate`
/// count.
void pack(const std::string& source, const std::filesystem::path& library, const std::filesystem::path& params,
          const CompileOptions& options = {});

/// Whether code for a target ("cpu", "x86-64-v4", "cuda") runs here, a device ("cuda:1") is here, or a vendor's library
/// ("cblas", "cudnn") can be loaded. Throws Error for a name that is none of these.
bool is_available(const std::string& name);

}  // namespace planish
#pragma GCC visibility pop
