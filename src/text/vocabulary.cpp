#include "text/vocabulary.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "io/error.h"
#include "io/tensors/settings.h"
#include "text/channels.h"
#include "text/end_tokens.h"
#include "text/generation.h"
#include "text/pretokenizer.h"
#include "text/rules.h"

namespace planish::text {
namespace {

using io::MetadataValue;

// What GGUF has no key for is kept under "tokenizer.planish.", which other programs pass over.
constexpr auto kPrefixNames =
    std::to_array<std::string_view>({"none", "each", "first_unless_spaced", "each_unless_spaced"});

constexpr auto kTokenLists = std::to_array<std::pair<std::string_view, Tokens Vocabulary::*>>({
    {"planish.end_token_ids", &Vocabulary::other_ends},
    {"planish.opening_ids", &Vocabulary::opening},
    {"planish.closing_ids", &Vocabulary::closing},
    {"planish.strip_before_ids", &Vocabulary::strip_before},
    {"planish.strip_after_ids", &Vocabulary::strip_after},
    {"planish.whole_word_ids", &Vocabulary::whole_words},
    {"planish.normalized_ids", &Vocabulary::normalized},
    {"planish.added_only_ids", &Vocabulary::added_only},
});

void read_tables(const io::Settings& keys, Vocabulary& vocabulary) {
  vocabulary.spellings = keys.strings("ggml.tokens");
  if (vocabulary.spellings.empty()) keys.refuse("ggml.tokens", "a list of tokens");
  const std::size_t count = vocabulary.spellings.size();
  vocabulary.merges = keys.strings("ggml.merges");
  if (vocabulary.names_its_rules() && !keys.has("ggml.merges")) keys.refuse("ggml.merges", "a list of merges");
  for (const double score : keys.numbers("ggml.scores")) vocabulary.scores.push_back(static_cast<float>(score));
  if (vocabulary.scores.empty()) vocabulary.scores.resize(count);
  if (vocabulary.scores.size() != count) keys.refuse("ggml.scores", "one for each token");
  for (const std::int64_t kind : keys.integers("ggml.token_type"))
    vocabulary.kinds.push_back(kind >= 1 && kind <= 6 ? static_cast<TokenKind>(kind) : TokenKind::normal);
  if (vocabulary.kinds.empty()) vocabulary.kinds.resize(count, TokenKind::normal);
  if (vocabulary.kinds.size() != count) keys.refuse("ggml.token_type", "one for each token");
}

void read_special_tokens(const io::Settings& keys, Vocabulary& vocabulary) {
  const auto tokens = [&](std::string_view key) {
    Tokens found;
    for (const std::int64_t id : keys.integers(key)) {
      if (id == kNoToken || id == UINT32_MAX) continue;
      if (id < 0 || id >= vocabulary.size()) keys.refuse(key, fmt::format("a token below {}", vocabulary.size()));
      found.push_back(static_cast<Token>(id));
    }
    return found;
  };
  // `place` is where SentencePiece puts the token, whatever its spelling.
  const auto token = [&](std::string_view key, std::string_view usual, Token place) {
    if (const Tokens found = tokens(key); !found.empty()) return found[0];
    if (const Token spelt = vocabulary.find(usual); spelt != kNoToken) return spelt;
    const bool is_there = !vocabulary.names_its_rules() && !keys.has("planish.prefix") && place < vocabulary.size();
    return is_there && vocabulary.is_control(place) ? place : kNoToken;
  };
  vocabulary.unknown = token("ggml.unknown_token_id", "<unk>", 0);
  vocabulary.begin = token("ggml.bos_token_id", "<s>", 1);
  vocabulary.end = token("ggml.eos_token_id", "</s>", 2);
  for (const auto& [key, list] : kTokenLists) vocabulary.*list = tokens(key);
  for (const char* key : {"ggml.eot_token_id", "ggml.eom_token_id", "ggml.eos_token_ids"})
    std::ranges::copy(tokens(key), std::back_inserter(vocabulary.other_ends));
  if (vocabulary.closing.empty() && vocabulary.end != kNoToken && keys.flag("ggml.add_eos_token", false))
    vocabulary.closing = {vocabulary.end};
  const std::vector<std::string> names = keys.strings("planish.token_names");
  const std::vector<std::string> spellings = keys.strings("planish.named_tokens");
  if (names.size() != spellings.size()) keys.refuse("planish.named_tokens", "one for each name");
  for (std::size_t i = 0; i < names.size(); ++i) vocabulary.named_tokens[names[i]] = spellings[i];
}

/// `key` is without "tokenizer.".
bool is_known_key(std::string_view key) {
  constexpr auto kRead = std::to_array<std::string_view>(
      {"ggml.model", "ggml.pre", "ggml.tokens", "ggml.token_type", "ggml.scores", "ggml.merges", "ggml.bos_token_id",
       "ggml.eos_token_id", "ggml.eos_token_ids", "ggml.eot_token_id", "ggml.eom_token_id", "ggml.unknown_token_id",
       "ggml.add_bos_token", "ggml.add_eos_token", "ggml.add_space_prefix", "ggml.normalizer.nfc",
       "ggml.normalizer.lowercase", "ggml.normalizer.strip_accents", "ggml.metaspace.prepend_scheme"});
  constexpr auto kOwn = std::to_array<std::string_view>(
      {"planish.prefix", "planish.rules", "planish.collapse_spaces", "planish.token_names", "planish.named_tokens"});
  // The keys below serve batches, encoders, other kinds of tokenizer or other programs. None changes llama.cpp's tokens
  // or replies for the kinds that we read.
  constexpr auto kHarmless = std::to_array<std::string_view>(
      {"ggml.padding_token_id", "ggml.seperator_token_id", "ggml.separator_token_id", "ggml.cls_token_id",
       "ggml.mask_token_id", "ggml.token_type_count", "ggml.add_sep_token", "ggml.add_padding_token",
       "ggml.add_unknown_token", "ggml.add_mask_token", "ggml.add_cls_token", "ggml.added_tokens", "ggml.clean_spaces",
       "ggml.remove_extra_whitespaces", "ggml.precompiled_charsmap", "ggml.dna_auto_tags", "chat_templates"});
  return std::ranges::count(kRead, key) + std::ranges::count(kOwn, key) + std::ranges::count(kHarmless, key) > 0 ||
         is_role_key(key) || std::ranges::any_of(kTokenLists, [&](const auto& list) { return list.first == key; }) ||
         key == "chat_template" || key.starts_with("chat_template.") || key.starts_with("huggingface.");
}

/// Some families' role markers swallow the white space after them, which files from other converters do not record.
void strip_after_role_markers(Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string& spelling = vocabulary.spellings[token];
    if ((spelling.starts_with("<|") && spelling != "<|endoftext|>") || spelling == "</s>")
      vocabulary.strip_after.push_back(token);
  }
}

/// Finds the kind of tokenizer and the name of its pre-tokenizer.
Vocabulary read_kind(const io::Settings& keys, const std::string& architecture, const std::string& source) {
  const std::string model = keys.string("ggml.model", "none");
  if (model == "none" || model == "no_vocab") throw UserError("{}: the model comes with no tokenizer", source);
  if (model == io::kSentencePieceModel) return {};
  if (model == io::kRankedPiecesModel) return {.pretokenizer = model};
  if (model != io::kByteLevelModel) {
    keys.refuse("ggml.model", fmt::format("{} (SentencePiece), {} (byte-level BPE) or {}", io::kSentencePieceModel,
                                          io::kByteLevelModel, io::kRankedPiecesModel));
  }
  std::string name = keys.string("ggml.pre", "");
  if (name.empty()) name = io::kDefaultPretokenizer;
  if (keys.has("planish.rules")) return {.is_byte_level = true, .pretokenizer = name};
  const std::string_view usual = io::tokenizer_defaults(architecture).pretokenizer;
  if (name == io::kDefaultPretokenizer && !usual.empty()) name = usual;
  return {.is_byte_level = find_pretokenizer(name, source).is_byte_level, .pretokenizer = name};
}

}  // namespace

Vocabulary Vocabulary::read(const io::Metadata& metadata, const std::string& source) {
  const io::Settings keys(metadata, source, "tokenizer.");
  const std::string architecture = io::Settings(metadata, source).string("general.architecture", "");
  Vocabulary vocabulary = read_kind(keys, architecture, source);
  read_tables(keys, vocabulary);
  read_special_tokens(keys, vocabulary);
  // In files from other converters, some tokens' roles must be guessed from their spelling.
  const bool is_ours = keys.has("planish.prefix");
  find_end_tokens(keys, !is_ours, vocabulary);
  if (!is_ours) mend_channel_markers(vocabulary);
  vocabulary.rules = keys.string("planish.rules", "");
  vocabulary.composes = keys.flag("ggml.normalizer.nfc", false);
  vocabulary.collapses_spaces = keys.flag("planish.collapse_spaces", false);
  bool usually_adds_begin = !vocabulary.is_byte_level;
  if (vocabulary.names_its_rules() && vocabulary.rules.empty()) {
    usually_adds_begin = find_pretokenizer(vocabulary.pretokenizer, source).adds_begin;
  } else if (io::tokenizer_defaults(architecture).strips_after_role_markers && !is_ours) {
    strip_after_role_markers(vocabulary);
  }
  // llama.cpp overrules the key for this kind, since early conversions had it wrong.
  const bool needs_begin = !is_ours && vocabulary.pretokenizer == io::kRankedPiecesModel;
  vocabulary.adds_begin =
      (needs_begin || keys.flag("ggml.add_bos_token", usually_adds_begin)) && vocabulary.begin != kNoToken;
  // With a pre-tokenizer, llama.cpp puts no space before a text, whatever add_space_prefix says.
  std::string spacing = !vocabulary.names_its_rules() && keys.flag("ggml.add_space_prefix", true) ? "each" : "none";
  if (vocabulary.names_its_rules() && !vocabulary.is_byte_level &&
      keys.string("ggml.metaspace.prepend_scheme", "never") == "first")
    spacing = "first_unless_spaced";
  const auto* const prefix = std::ranges::find(kPrefixNames, keys.string("planish.prefix", spacing));
  if (prefix == kPrefixNames.end()) keys.refuse("planish.prefix", "one that this version of Planish knows");
  vocabulary.prefix = static_cast<Prefix>(prefix - kPrefixNames.begin());
  vocabulary.chat_template = keys.string("chat_template", "");
  return vocabulary;
}

Vocabulary Vocabulary::read_strictly(const io::Metadata& metadata, const std::string& source) {
  constexpr std::string_view kStart = "tokenizer.";
  Vocabulary vocabulary = read(metadata, source);
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kStart) && !GenerationSettings::has_key(key) &&
        !is_known_key(std::string_view(key).substr(kStart.size())))
      throw io::bad_file(io::Cause::unsupported, {source},
                         "unknown key {}, which may change the tokens; remove it if it does not", key);
  }
  const io::Settings keys(metadata, source, std::string(kStart));
  Rules::of(vocabulary, source);  // This refuses rules that cannot be followed.
  for (const char* key : {"ggml.normalizer.lowercase", "ggml.normalizer.strip_accents"}) {
    if (keys.flag(key, false)) keys.refuse(key, "false");
  }
  // For SentencePiece, llama.cpp goes by add_space_prefix alone.
  const std::string scheme = keys.string("ggml.metaspace.prepend_scheme", "never");
  if (vocabulary.names_its_rules() && scheme != "never" && (vocabulary.is_byte_level || scheme != "first"))
    keys.refuse("ggml.metaspace.prepend_scheme", vocabulary.is_byte_level ? "never" : "never or first");
  return vocabulary;
}

void Vocabulary::write(io::Metadata& metadata) const {
  const auto set = [&](std::string_view key, MetadataValue value) {
    set_key(metadata, fmt::format("tokenizer.{}", key), std::move(value));
  };
  const auto set_token = [&](std::string_view key, Token token) {
    if (token != kNoToken) set(key, MetadataValue::number(ElementType::u32, token));
  };
  const auto set_tokens = [&](std::string_view key, const Tokens& tokens) {
    if (!tokens.empty()) set(key, {HostTensor::of(ElementType::i32, {std::ssize(tokens)}, tokens)});
  };
  const std::string_view named_model = pretokenizer == io::kRankedPiecesModel ? pretokenizer : io::kByteLevelModel;
  set("ggml.model", {std::string(names_its_rules() ? named_model : io::kSentencePieceModel)});
  set("ggml.pre", {names_its_rules() ? pretokenizer : std::string(io::kDefaultPretokenizer)});
  set("ggml.tokens", {spellings});
  set("ggml.token_type", {HostTensor::of(ElementType::i32, {size()}, kinds)});
  if (names_its_rules() || !merges.empty()) set("ggml.merges", {merges});
  if (!is_byte_level) set("ggml.scores", {HostTensor::of(ElementType::f32, {size()}, scores)});
  set_token("ggml.bos_token_id", begin);
  set_token("ggml.eos_token_id", end);
  set_token("ggml.unknown_token_id", unknown);
  if (!other_ends.empty()) set_token("ggml.eot_token_id", other_ends[0]);
  set("ggml.add_bos_token", MetadataValue::number(ElementType::boolean, adds_begin ? '\1' : '\0'));
  set("ggml.add_space_prefix", MetadataValue::number(ElementType::boolean, prefix != Prefix::none ? '\1' : '\0'));
  set("planish.prefix", {std::string(kPrefixNames.at(static_cast<std::size_t>(prefix)))});
  if (closing == Tokens{end}) set("ggml.add_eos_token", MetadataValue::number(ElementType::boolean, '\1'));
  if (collapses_spaces) set("planish.collapse_spaces", MetadataValue::number(ElementType::boolean, '\1'));
  if (!rules.empty()) set("planish.rules", {rules});
  for (const auto& [key, list] : kTokenLists) set_tokens(key, this->*list);
  if (!named_tokens.empty()) {
    std::vector<std::string> names;
    std::vector<std::string> named;
    for (const auto& [name, spelling] : named_tokens) {
      names.push_back(name);
      named.push_back(spelling);
    }
    set("planish.token_names", {names});
    set("planish.named_tokens", {named});
  }
  if (!chat_template.empty()) set("chat_template", {chat_template});
}

Token Vocabulary::find(std::string_view spelling) const {
  const auto found = std::ranges::find(spellings, spelling);
  return found == spellings.end() ? kNoToken : static_cast<Token>(found - spellings.begin());
}

}  // namespace planish::text
