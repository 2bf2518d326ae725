// The parts of `import_tokenizer`: a reader for each kind of file, and one for the settings that go with them.
#pragma once

#include <unordered_map>

#include "import/models/importers.h"
#include "io/tensors/json_fields.h"
#include "text/generation.h"
#include "text/vocabulary.h"

namespace planish::importer::models {

/// The score of a token that no merge makes, which is below that of every other.
inline constexpr float kNoScore = -1e9;

/// A token that is taken whole wherever a text spells it, with the flags of the tokenizers package.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = true;
  bool lstrip = false;
  bool rstrip = false;
  bool single_word = false;

  /// Refuses unknown flags. Absent ones get the package's defaults, but that `special` defaults to `is_special`.
  static AddedToken read(io::JsonFields fields, bool is_special = false);
  bool operator==(const AddedToken&) const = default;
};

/// What a tokenizer's own file holds, before the settings beside it apply.
struct TokenizerFile {
  std::string path;
  /// BPE's own tokens, with a place for each row of the embedding. A place that no token fills is `unused`.
  text::Vocabulary vocabulary;
  /// BPE's tokens, with those that have no row.
  std::unordered_map<std::string, std::int64_t> ids;
  std::vector<AddedToken> added;

  TokenizerFile(std::string file, std::int64_t rows);
  /// Returns whether the model has a row for the token.
  bool put(std::int64_t id, const std::string& spelling, text::TokenKind kind);
};

/// `settings` is tokenizer_config.json.
void read_tokenizer_json(TokenizerFile& file, const nlohmann::json& settings, std::string_view tokenizer_class,
                         std::string_view model_type);
/// For byte-level BPE from before tokenizer.json: a vocab.json, and the merges.txt beside it.
void read_vocabulary_and_merges(TokenizerFile& file, const std::string& merges, io::JsonFields& settings,
                                std::string_view tokenizer_class, const std::string& model_type);
void read_sentencepiece(TokenizerFile& file, io::JsonFields& settings);

text::GenerationSettings import_generation_config(const nlohmann::json& generation, const std::string& path,
                                                  const text::Vocabulary& vocabulary);
/// What transformers takes from a config.json when a model has no generation_config.json.
nlohmann::json generation_keys_of(const nlohmann::json& config);

}  // namespace planish::importer::models
