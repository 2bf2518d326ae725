#include "text/vocabulary.h"

#include <array>

#include "base/error.h"
#include "formats/settings.h"
#include "text/pretokenizer.h"

namespace planish::text {
namespace {

using formats::MetadataValue;

// What GGUF has no key for is kept under "tokenizer.planish.", which other programs pass over.
constexpr auto kPrefixNames =
    std::to_array<std::string_view>({"none", "each", "first_unless_spaced", "each_unless_spaced"});

/// Files often name only one of the tokens with which their model ends a reply.
constexpr auto kUsualEnds = std::to_array<std::string_view>(
    {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"});

void read_tables(const formats::Settings& keys, Vocabulary& vocabulary) {
  vocabulary.spellings = keys.strings("ggml.tokens");
  if (vocabulary.spellings.empty()) keys.refuse("ggml.tokens", "a list of tokens");
  const std::size_t count = vocabulary.spellings.size();
  vocabulary.merges = keys.strings("ggml.merges");
  if (vocabulary.is_byte_level && !keys.has("ggml.merges")) keys.refuse("ggml.merges", "a list of merges");
  for (const double score : keys.numbers("ggml.scores")) vocabulary.scores.push_back(static_cast<float>(score));
  if (vocabulary.scores.empty()) vocabulary.scores.resize(count);
  if (vocabulary.scores.size() != count) keys.refuse("ggml.scores", "one for each token");
  for (const std::int64_t kind : keys.integers("ggml.token_type"))
    vocabulary.kinds.push_back(kind >= 1 && kind <= 6 ? static_cast<TokenKind>(kind) : TokenKind::normal);
  if (vocabulary.kinds.empty()) vocabulary.kinds.resize(count, TokenKind::normal);
  if (vocabulary.kinds.size() != count) keys.refuse("ggml.token_type", "one for each token");
}

void read_special_tokens(const formats::Settings& keys, Vocabulary& vocabulary) {
  const auto tokens = [&](std::string_view key) {
    Tokens found;
    for (const std::int64_t id : keys.integers(key)) {
      if (id == kNoToken || id == UINT32_MAX) continue;
      if (id < 0 || id >= vocabulary.size()) keys.refuse(key, fmt::format("a token below {}", vocabulary.size()));
      found.push_back(static_cast<Token>(id));
    }
    return found;
  };
  const auto token = [&](std::string_view key, std::string_view usual) {
    const Tokens found = tokens(key);
    return found.empty() ? vocabulary.find(usual) : found[0];
  };
  vocabulary.begin = token("ggml.bos_token_id", "<s>");
  vocabulary.end = token("ggml.eos_token_id", "</s>");
  vocabulary.unknown = token("ggml.unknown_token_id", "<unk>");
  for (const char* key : {"ggml.eot_token_id", "ggml.eom_token_id", "planish.end_token_ids"})
    std::ranges::copy(tokens(key), std::back_inserter(vocabulary.other_ends));
  for (const std::string_view spelling : kUsualEnds) {
    const Token end = vocabulary.find(spelling);
    if (end == kNoToken || vocabulary.kinds[end] == TokenKind::normal) continue;
    if (end != vocabulary.end && std::ranges::count(vocabulary.other_ends, end) == 0)
      vocabulary.other_ends.push_back(end);
  }
  vocabulary.strip_before = tokens("planish.strip_before_ids");
  vocabulary.strip_after = tokens("planish.strip_after_ids");
}

/// Phi-3's role markers do so, and files from other converters do not record it.
void strip_after_role_markers(Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string& spelling = vocabulary.spellings[token];
    if ((spelling.starts_with("<|") && spelling != "<|endoftext|>") || spelling == "</s>")
      vocabulary.strip_after.push_back(token);
  }
}

}  // namespace

Vocabulary Vocabulary::read(const formats::Metadata& metadata, const std::string& source) {
  const formats::Settings keys(metadata, source, "tokenizer.");
  const std::string model = keys.string("ggml.model", "none");
  if (model == "none" || model == "no_vocab") throw UserError("{}: the model comes with no tokenizer", source);
  if (model != "llama" && model != "gpt2") keys.refuse("ggml.model", "llama (SentencePiece) or gpt2 (byte-level BPE)");
  Vocabulary vocabulary{.is_byte_level = model == "gpt2", .pretokenizer = keys.string("ggml.pre", "default")};
  read_tables(keys, vocabulary);
  read_special_tokens(keys, vocabulary);
  const std::string architecture = formats::Settings(metadata, source).string("general.architecture", "");
  bool usually_adds_begin = true;
  if (vocabulary.is_byte_level) {
    if (vocabulary.pretokenizer == "default") vocabulary.pretokenizer = usual_pretokenizer(architecture, source);
    usually_adds_begin = find_pretokenizer(vocabulary.pretokenizer, source).adds_begin;
  } else if (architecture == "phi3" && !keys.has("planish.prefix")) {
    strip_after_role_markers(vocabulary);
  }
  vocabulary.adds_begin = keys.flag("ggml.add_bos_token", usually_adds_begin) && vocabulary.begin != kNoToken;
  const bool is_spaced = keys.flag("ggml.add_space_prefix", !vocabulary.is_byte_level);
  const auto* const prefix =
      std::ranges::find(kPrefixNames, keys.string("planish.prefix", is_spaced ? "each" : "none"));
  if (prefix == kPrefixNames.end()) keys.refuse("planish.prefix", "one that this version of Planish knows");
  vocabulary.prefix = static_cast<Prefix>(prefix - kPrefixNames.begin());
  vocabulary.chat_template = keys.string("chat_template", "");
  return vocabulary;
}

void Vocabulary::write(formats::Metadata& metadata) const {
  const auto set = [&](std::string_view key, MetadataValue value) {
    set_key(metadata, fmt::format("tokenizer.{}", key), std::move(value));
  };
  const auto set_token = [&](std::string_view key, Token token) {
    if (token != kNoToken) set(key, MetadataValue::number(DType::u32, token));
  };
  const auto set_tokens = [&](std::string_view key, const Tokens& tokens) {
    if (!tokens.empty()) set(key, {Tensor::of(DType::i32, {std::ssize(tokens)}, tokens)});
  };
  set("ggml.model", {is_byte_level ? "gpt2" : "llama"});
  set("ggml.pre", {is_byte_level ? pretokenizer : "default"});
  set("ggml.tokens", {spellings});
  set("ggml.token_type", {Tensor::of(DType::i32, {size()}, kinds)});
  if (is_byte_level) set("ggml.merges", {merges});
  if (!is_byte_level) set("ggml.scores", {Tensor::of(DType::f32, {size()}, scores)});
  set_token("ggml.bos_token_id", begin);
  set_token("ggml.eos_token_id", end);
  set_token("ggml.unknown_token_id", unknown);
  if (!other_ends.empty()) set_token("ggml.eot_token_id", other_ends[0]);
  set("ggml.add_bos_token", MetadataValue::number(DType::boolean, adds_begin ? '\1' : '\0'));
  set("ggml.add_space_prefix", MetadataValue::number(DType::boolean, prefix != Prefix::none ? '\1' : '\0'));
  set("planish.prefix", {std::string(kPrefixNames.at(static_cast<std::size_t>(prefix)))});
  set_tokens("planish.end_token_ids", other_ends);
  set_tokens("planish.strip_before_ids", strip_before);
  set_tokens("planish.strip_after_ids", strip_after);
  if (!chat_template.empty()) set("chat_template", {chat_template});
}

Token Vocabulary::find(std::string_view spelling) const {
  const auto found = std::ranges::find(spellings, spelling);
  return found == spellings.end() ? kNoToken : static_cast<Token>(found - spellings.begin());
}

}  // namespace planish::text
