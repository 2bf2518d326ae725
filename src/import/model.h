#pragma once

#include "import/input_shapes.h"
#include "import/picture_settings.h"

namespace planish::importer {

struct LoadOptions {
  InputShapes shapes;
  std::string weights;       ///< A tensor file, for a zoo model.
  std::int64_t context = 0;  ///< Of a language model. 0 is its own.
};

struct Model {
  graph::GraphPtr graph;
  PictureSettings pictures;
  bool has_seeded_weights = false;
  std::string attachment;  ///< A language model's tokenizer.

  /// The settings for pictures and the seeding as JSON, for a library to carry.
  std::string annotations() const;
};

/// `source` is an ONNX, GGUF or GGML file, a Hugging Face folder, `hf:OWNER/NAME[@REVISION][/FILE]` or `zoo:NAME`.
Model load_model(const std::string& source, const LoadOptions& options = {});

/// Whether `load_model` takes this folder or repository for a language model. Without a context, an ONNX file in it
/// wins.
bool is_language_repository(const std::string& source, const LoadOptions& options);

/// The local path of `source`, downloaded if need be, if it names one file rather than a zoo model or a repository.
std::optional<std::string> single_file(const std::string& source);

}  // namespace planish::importer
