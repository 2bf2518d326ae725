#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace planish::io::ggml {

/// The header of a model from before GGUF is a row of four-byte fields whose meaning only the architecture gives.
/// They are known here by their GGUF keys, less the architecture's prefix.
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

/// An architecture has several of these if its header changed.
struct Layout {
  std::string_view architecture;
  std::vector<std::string_view> fields;
  std::string_view telltale;      ///< Part of a tensor name that other architectures lack.
  std::string_view embedding;     ///< The tensor of shape [vocabulary, embedding].
  std::string_view layer_prefix;  ///< Followed by the layer's number.
  Preamble preamble = Preamble::none;
  bool always_has_scores = false;
  bool inferable = true;  ///< False where the file is just like that of an earlier row.
};

std::span<const Layout> layouts();

}  // namespace planish::io::ggml
