// Each source becomes what a GGUF file would hold, so one graph for each family and one converter serve all.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "import/model_source.h"
#include "import/models/names.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

struct ImportedModel {
  io::TensorFile file;
  TensorNames names = {};
  bool is_tied = false;      ///< The output layer, if there is one, is probably a copy of the embeddings.
  Repository folder = {};    ///< The Hugging Face folder that has the weights, if one does.
  std::string adapter = {};  ///< The name of the adapter that the file has the terms of, if it has any.
};

ImportedModel import_legacy(const io::TensorFile& old);
ImportedModel import_hugging_face(const Repository& repository, const std::string& name);

/// True if the config.json at this path can be read, and has one of the `known_model_types`.
bool describes_known_model(const std::string& config);
std::string known_model_types();

// The parts of `import_hugging_face`.

/// The model without the folder's adapter. Nothing if the folder lacks config.json or weights.
std::optional<ImportedModel> import_own_weights(const Repository& repository, const std::string& name);
inline const std::vector<std::string> kCheckpointFiles{"model.safetensors", "pytorch_model.bin"};
/// Opens the first of `files` that the repository has, whole or in shards.
std::optional<io::TensorFile> open_checkpoint(const Repository& repository, const std::vector<std::string>& files);

/// Throws FormatError unless the file holds a JSON object. Without a path, the object is empty.
nlohmann::json read_json(const std::optional<std::string>& path);
/// The JSON library's parser, which takes seconds to compile in each file that calls it.
nlohmann::json parse_json(std::string_view text);
/// Throws UserError for a number beyond 64 bits, whose conversion by the JSON library would be undefined.
std::int64_t whole_number(const nlohmann::json& value);
/// Sets the keys of the vocabulary, padded to `size`, and of the generation settings, if there is a tokenizer.
void import_tokenizer(const Repository& repository, const nlohmann::json& config, std::int64_t size,
                      io::Metadata& metadata);

}  // namespace planish::importer::models
