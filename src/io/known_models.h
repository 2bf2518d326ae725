// The one list of model families below the importers: what files mean by a model's name alone.
//
// The tensor readers and the tokenizers run without the importers, as in libplanish_text, so these facts cannot be in
// src/import/models/families/. A family needs a row here only if it has files older than GGUF, a pre-tokenizer of its
// own, or files that leave their tokenizer's rules unsaid.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace planish::io {

namespace ggml {

/// The header of a model from before GGUF is a row of four-byte fields whose meaning only the architecture gives.
/// Settings are known here by their GGUF keys, less the architecture's prefix.
inline constexpr std::string_view kVocabulary = "vocab_size";
inline constexpr std::string_view kEmbedding = "embedding_length";
inline constexpr std::string_view kLayers = "block_count";
inline constexpr std::string_view kHeads = "attention.head_count";
inline constexpr std::string_view kKeyValueHeads = "attention.head_count_kv";
inline constexpr std::string_view kParallelResidual = "use_parallel_residual";
inline constexpr std::string_view kAlibiBias = "attention.max_alibi_bias";
inline constexpr std::string_view kClamp = "attention.clamp_kqv";
inline constexpr std::string_view kFileType = "file_type";

/// What lies between the fields and the first token.
enum class Preamble : unsigned char { none, token_count, mel_filters };

/// How a file older than GGUF is laid out. An architecture has several of these if its header changed.
struct LegacyLayout {
  std::string_view architecture;
  std::vector<std::string_view> fields;
  std::string_view telltale;      ///< Part of a tensor name that other architectures lack.
  std::string_view embedding;     ///< The tensor of shape [vocabulary, embedding].
  std::string_view layer_prefix;  ///< Followed by the layer's number.
  Preamble preamble = Preamble::none;
  bool always_has_scores = false;
  bool inferable = true;             ///< False where the file is just like that of an earlier row.
  bool has_gguf_file_types = false;  ///< Otherwise a GGML container numbers the K types from 10 to 14.
  /// If a model may come in several parts: the ends of the names of the matrices that are cut by columns, not by rows.
  std::vector<std::string_view> split_by_columns = {};
  /// Tensors whose rows give sizes that the header omits: the MLP's hidden length, and the length of all keys.
  std::string_view hidden_tensor = {};
  std::string_view keys_tensor = {};
};

std::span<const LegacyLayout> legacy_layouts();

}  // namespace ggml

/// The values of GGUF's tokenizer.ggml.model for the kinds of BPE. The last merges characters as SentencePiece does,
/// but by rank, and is also the name of its pre-tokenizer.
inline constexpr std::string_view kSentencePieceModel = "llama";
inline constexpr std::string_view kByteLevelModel = "gpt2";
inline constexpr std::string_view kRankedPiecesModel = "gemma4";
/// The pre-tokenizer that llama.cpp takes for a file that names none.
inline constexpr std::string_view kDefaultPretokenizer = "default";

/// The regular expressions that the ByteLevel, Digits and Punctuation steps of a tokenizer.json stand for.
inline constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kOneDigit = R"(\p{N})";
inline constexpr std::string_view kDigitRun = R"(\p{N}+)";
inline constexpr std::string_view kOnePunctuationMark = R"([\p{P}$+<=>^~|`])";
inline constexpr std::string_view kPunctuationRun = R"([\p{P}$+<=>^~|`]+)";

/// How BPE with ranked merges cuts text into words, across which it never merges.
struct Pretokenizer {
  std::vector<std::string_view> names;  ///< Values of tokenizer.ggml.pre. The first is the one that we write.
  /// Each pattern, in Oniguruma's dialect, cuts the pieces that the one before has left, into its matches and the
  /// stretches between them.
  std::vector<std::string> patterns;
  /// More patterns, applied once bytes are spelt as characters. A byte such as 0xBD then counts as a digit.
  std::vector<std::string> later_patterns = {};
  bool composes = false;             ///< Text is put in NFC first.
  bool prefers_whole_words = false;  ///< A word that is a token is not built up by merging.
  /// The models of this name set `ignore_merges`, although llama.cpp merges their words.
  bool stands_for_whole_words = false;
  bool adds_begin = false;    ///< The default of tokenizer.ggml.add_bos_token.
  bool is_byte_level = true;  ///< Otherwise tokens spell characters, with SentencePiece's mark for a space.
};

std::span<const Pretokenizer> known_pretokenizers();

/// A tokenizer class of transformers that lets tokenizer_config.json override the space before a text.
struct TokenizerClass {
  std::string_view name;          ///< Without "Tokenizer" or "TokenizerFast".
  std::string_view pretokenizer;  ///< The rules that it gives a vocab.json. Empty for a SentencePiece class.
};

std::span<const TokenizerClass> known_tokenizer_classes();
/// Null for any other class.
const TokenizerClass* find_tokenizer_class(std::string_view name);

/// What a family's files leave unsaid about its tokenizer. An empty name means that there is no default.
struct TokenizerDefaults {
  std::vector<std::string_view> models;  ///< GGUF's architectures, and transformers' model types.
  std::string_view pretokenizer = {};
  std::string_view tokenizer_class = {};
  bool strips_after_role_markers = false;  ///< Tokens such as <|user|> swallow the white space after them.
};

TokenizerDefaults tokenizer_defaults(std::string_view model);

}  // namespace planish::io
