// Models from before GGUF. Their headers leave out what every model of the time had in common.
#include <unordered_map>

#include "import/models/gguf_keys.h"
#include "import/models/importers.h"
#include "import/models/names.h"
#include "io/tensors/conversion.h"
#include "io/tensors/settings.h"
#include "text/pretokenizer.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

namespace planish::importer::models {
namespace {

using text::Token;
using text::TokenKind;
using text::Vocabulary;

/// A legacy file has plain spaces where SentencePiece has its mark, and single bytes for the byte tokens.
Vocabulary sentencepiece_vocabulary(const std::vector<std::string>& tokens, const std::vector<double>& scores,
                                    const std::string& file) {
  constexpr Token kFirstByte = 3;
  Vocabulary vocabulary{.prefix = Vocabulary::Prefix::each, .begin = 1, .end = 2, .unknown = 0, .adds_begin = true};
  for (Token token = 0; token < std::ssize(tokens); ++token) {
    const bool is_byte = token >= kFirstByte && token < kFirstByte + 256 &&
                         tokens[token] == std::string(1, static_cast<char>(token - kFirstByte));
    vocabulary.spellings.push_back(is_byte ? fmt::format("<0x{:02X}>", token - kFirstByte)
                                           : text::replace_all(tokens[token], " ", text::kWordMark));
    vocabulary.kinds.push_back(is_byte ? TokenKind::byte : TokenKind::normal);
    // The oldest files have no scores, but their tokens are in the order of falling scores.
    vocabulary.scores.push_back(static_cast<float>(scores.empty() ? -token : scores.at(token)));
  }
  if (vocabulary.size() < kFirstByte)
    throw io::bad_file(io::Cause::malformed, {file}, "the model has {} tokens; expected at least {}", tokens.size(),
                       kFirstByte);
  std::ranges::copy(std::array{"<unk>", "<s>", "</s>"}, vocabulary.spellings.begin());
  std::ranges::copy(std::array{TokenKind::unknown, TokenKind::control, TokenKind::control}, vocabulary.kinds.begin());
  return vocabulary;
}

/// Runs BPE on `bytes` until two parts are left or no merge applies. A merge's rank is its result's id in `earlier`.
std::vector<std::string_view> merged_parts(std::string_view bytes,
                                           const std::unordered_map<std::string_view, Token>& earlier) {
  std::vector<std::string_view> parts;
  parts.reserve(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) parts.push_back(bytes.substr(i, 1));
  const auto joined = [&](std::size_t i) {
    return std::string_view(parts[i].data(), parts[i].size() + parts[i + 1].size());
  };
  while (parts.size() > 2) {
    std::optional<std::pair<Token, std::size_t>> best;
    for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto found = earlier.find(joined(i));
      if (found != earlier.end() && (!best || found->second < best->first)) best = {found->second, i};
    }
    if (!best) break;
    parts[best->second] = joined(best->second);
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(best->second) + 1);
  }
  return parts;
}

/// A legacy file holds no merges. Tokens are numbered as they were learnt, so the merges follow from their order.
Vocabulary byte_level_vocabulary(const std::vector<std::string>& tokens, std::string pretokenizer) {
  constexpr std::size_t kLongestMerged = 1024;
  Vocabulary vocabulary{.is_byte_level = true, .pretokenizer = std::move(pretokenizer)};
  std::unordered_map<std::string_view, Token> earlier;
  for (const std::string& bytes : tokens) {
    const std::vector<std::string_view> parts =
        bytes.size() <= kLongestMerged ? merged_parts(bytes, earlier) : std::vector<std::string_view>();
    const bool is_marker = (bytes.starts_with("<|") && bytes.ends_with("|>") && bytes.size() > 4) ||
                           (parts.size() > 2 && bytes.starts_with('<') && bytes.ends_with('>'));
    TokenKind kind = parts.size() > 2 ? TokenKind::user_defined : TokenKind::normal;
    if (is_marker) kind = TokenKind::control;
    if (parts.empty() || !earlier.emplace(bytes, vocabulary.size()).second) kind = TokenKind::unused;
    if (kind == TokenKind::normal && parts.size() == 2)
      vocabulary.merges.push_back(text::spell_bytes(parts[0]) + " " + text::spell_bytes(parts[1]));
    const std::string spelling = kind == TokenKind::normal ? text::spell_bytes(bytes) : bytes;
    vocabulary.spellings.push_back(kind == TokenKind::unused ? fmt::format("[PAD{}]", vocabulary.size()) : spelling);
    vocabulary.kinds.push_back(kind);
  }
  vocabulary.begin = vocabulary.end = std::max(vocabulary.find("<|endoftext|>"), vocabulary.find("</s>"));
  return vocabulary;
}

}  // namespace

ImportedModel import_legacy(const io::TensorFile& old) {
  const io::Settings all(old.metadata, old.name);
  const std::string name = all.string("general.architecture");
  const Family& family = find_family(name, old.name);
  const io::Settings keys(old.metadata, old.name, name + ".");
  io::TensorFile model = old.without_tensors();
  model.declared_file_type = old.declared_file_type;
  TensorNames names(family.architecture, family.legacy);
  for (io::LazyTensor tensor : old.tensors()) {
    if (!names.is_needed(tensor.name())) continue;
    tensor = names.adopt(tensor, old.name);
    const bool is_vector = tensor.shape().size() == 2 && tensor.shape()[0] == 1 && tensor.name().ends_with(".bias");
    if (is_vector) tensor = {tensor.name(), tensor.load().reshaped({tensor.shape()[1]})};
    model.add(names.in_gguf_layout(tensor, keys));
  }

  const KeyWriter out(model, family.architecture);
  const Extents& up = names.at(model, "blk.0.ffn_up.weight").shape();
  if (!out.has("context_length")) out.count("context_length", 2048);
  if (!out.has("feed_forward_length")) out.count("feed_forward_length", up.empty() ? 0 : up[0]);
  if (family.complete_legacy) family.complete_legacy(out);
  if (!out.has(family.epsilon_key)) out.real(family.epsilon_key, 1e-5);

  const std::vector<std::string> tokens = all.strings("tokenizer.ggml.tokens");
  erase_key(model.metadata, "tokenizer.ggml.scores");
  (family.legacy_has_sentencepiece ? sentencepiece_vocabulary(tokens, all.numbers("tokenizer.ggml.scores"), old.name)
                                   : byte_level_vocabulary(tokens, text::usual_pretokenizer(name, old.name)))
      .write(model.metadata);
  return {model, names};
}

}  // namespace planish::importer::models
