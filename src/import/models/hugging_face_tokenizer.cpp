// A folder's tokenizer: its own file, and what tokenizer_config.json and its older companions add to that.
#include <nlohmann/json.hpp>

#include "import/models/tokenizer_import.h"
#include "io/known_models.h"
#include "io/read_limits.h"
#include "io/source.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;
using text::Token;
using text::TokenKind;
using text::Vocabulary;

/// The embedding's rows decide the count, and they may take no room in the file.
constexpr io::Limit kPaddedTokens{2'000'000, "tokens"};

/// The special tokens that the settings list: by name, such as "eos_token", and the others.
struct SpecialTokens {
  std::map<std::string, AddedToken> named;
  std::vector<AddedToken> others;

  void read(const Json& settings, const std::string& path) {
    const auto token_of = [&](const std::string& key, const Json& token) {
      return token.is_string() ? AddedToken{token, true, false} : AddedToken::read({token, path, key}, true);
    };
    for (const auto& [key, value] : settings.items()) {
      if (key.ends_with("_token") && (value.is_string() || value.is_object())) named[key] = token_of(key, value);
      if (key != "additional_special_tokens" && key != "extra_special_tokens") continue;
      for (const auto& [name, token] : value.items()) {
        if (value.is_object()) named[name] = token_of(key, token);
        if (value.is_array()) others.push_back(token_of(key, token));
      }
    }
  }

  bool has_named(const std::string& content) const {
    return std::ranges::any_of(named, [&](const auto& entry) { return entry.second.content == content; });
  }
  bool has(const std::string& content) const {
    return has_named(content) || std::ranges::count(others, content, &AddedToken::content) > 0;
  }
};

/// The name of the tokenizer's class, up to "Tokenizer". Empty if neither the settings nor the family name one.
std::string tokenizer_class_of(io::JsonFields& settings, const std::string& model_type) {
  const std::string name = settings.string("tokenizer_class", "");
  if (name.empty()) return std::string(io::tokenizer_defaults(model_type).tokenizer_class);
  return name.substr(0, std::max<std::size_t>(name.find("Tokenizer"), 1));
}

/// transformers passes over the settings that it does not know, and the others shape only batches, offsets or tensors.
void refuse_unbuilt_settings(io::JsonFields& settings) {
  if (settings.flag("split_special_tokens", false)) settings.refuse("split_special_tokens", "false");
  const char* const forced = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
  if (settings.flag(forced, false) && settings.flag("clean_up_tokenization_spaces", false))
    settings.refuse(forced, "false");
}

/// Adds to the file's added tokens those that transformers would, in its order. Returns the special ones.
SpecialTokens add_listed_tokens(const Repository& repository, const Json& settings, const std::string& settings_path,
                                TokenizerFile& file) {
  SpecialTokens specials;
  specials.read(settings, settings_path);
  std::unordered_map<std::string, AddedToken> present;
  for (const AddedToken& token : file.added) present[token.content] = token;
  std::map<std::int64_t, AddedToken> listed;
  if (settings.contains("added_tokens_decoder")) {
    for (const auto& [id, token] : settings["added_tokens_decoder"].items())
      listed[whole_number(parse_json(id))] = AddedToken::read({token, settings_path, "added_tokens_decoder." + id});
  } else {
    if (const auto path = repository("special_tokens_map.json")) specials.read(read_json(path), *path);
    const Json ids = read_json(repository("added_tokens.json"));
    for (const auto& [content, id] : ids.items()) {
      if (!present.contains(content))
        listed[whole_number(id)] = {content, specials.has(content), !specials.has(content)};
    }
  }
  const auto add = [&](AddedToken token) {
    token.special |= specials.has_named(token.content);
    present[token.content] = token;
    file.added.push_back(std::move(token));
  };
  for (const auto& [id, token] : listed) {
    if (!present.contains(token.content) || present[token.content] != token) add(token);
  }
  const auto add_if_new = [&](const AddedToken& token) {
    if (!present.contains(token.content)) add(token);
  };
  // The tokens that the vocabulary lacks are numbered in this order.
  for (const char* name :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (specials.named.contains(name)) add_if_new(specials.named[name]);
  }
  for (const auto& [name, token] : specials.named) add_if_new(token);
  for (const AddedToken& token : specials.others) add_if_new(token);
  return specials;
}

/// As the tokenizers package does, this numbers new tokens in their order, whatever ids the files give them.
/// One that the model has no row for can never be used, and its spelling stays text.
void place_added_tokens(TokenizerFile& file) {
  Vocabulary& vocabulary = file.vocabulary;
  std::unordered_map<std::string, std::int64_t> new_ids;
  std::map<std::int64_t, AddedToken> placed;
  for (const AddedToken& token : file.added) {
    if (token.content.empty()) continue;
    const auto known = file.ids.find(token.content);
    const std::int64_t next = std::ssize(file.ids) + std::ssize(new_ids);
    const std::int64_t id =
        known != file.ids.end() ? known->second : new_ids.emplace(token.content, next).first->second;
    const bool was_special = placed[id].special;
    (placed[id] = token).special |= was_special;
  }
  for (const auto& [spelling, id] : file.ids) {
    if (id >= vocabulary.size() && !placed.contains(id)) {
      throw io::bad_file(io::Cause::malformed, {file.path},
                         "it has {} tokens, and the model has rows for {}; expected the model's own tokenizer",
                         file.ids.size(), vocabulary.size());
    }
  }
  std::erase_if(vocabulary.normalized, [&](Token id) { return placed.contains(id); });
  for (const auto& [place, token] : placed) {
    if (place >= vocabulary.size()) continue;
    const auto id = static_cast<Token>(place);
    if (!file.ids.contains(token.content)) {
      if (vocabulary.kinds[id] != TokenKind::unused) {
        throw io::bad_file(io::Cause::malformed, {file.path},
                           "the added token '{}' gets the id {}, which '{}' has; expected a vocab without gaps",
                           token.content, id, vocabulary.spellings[id]);
      }
      vocabulary.added_only.push_back(id);
    }
    vocabulary.spellings[id] = token.content;
    vocabulary.kinds[id] = token.special ? TokenKind::control : TokenKind::user_defined;
    if (token.special && id == vocabulary.unknown && !vocabulary.is_byte_level)
      vocabulary.kinds[id] = TokenKind::unknown;
    if (token.lstrip) vocabulary.strip_before.push_back(id);
    if (token.rstrip) vocabulary.strip_after.push_back(id);
    if (token.single_word) vocabulary.whole_words.push_back(id);
    // Without a tokenizer.json, transformers has no normaliser to put first.
    if (token.normalized && !vocabulary.rules.empty()) vocabulary.normalized.push_back(id);
  }
}

std::string chat_template_of(const Repository& repository, const Json& settings) {
  if (const std::optional<std::string> path = repository("chat_template.jinja"))
    return std::string(io::as_text(io::Source::open(*path).read().bytes()));
  const Json given = settings.value("chat_template", Json());
  if (given.is_string()) return given;
  if (given.is_object()) return given.value("default", "");
  for (const Json& named : given) {
    if (named.at("name") == "default") return named.at("template");
  }
  return {};
}

/// Each of these keys holds a token or a list of them, at the top or in the settings of the text model.
text::Tokens configured_tokens(const Json& config, const char* key, Token size) {
  const bool is_inner = config.value(key, Json()).is_null() && config.value("text_config", Json()).is_object();
  text::Tokens ids;
  for (const Json& id : (is_inner ? config["text_config"] : config).value(key, Json())) {
    if (id.is_number_integer() && id >= 0 && id < size) ids.push_back(id);
  }
  return ids;
}

void name_special_tokens(const SpecialTokens& specials, const Json& config, const Json& generation,
                         Vocabulary& vocabulary) {
  for (const auto& [name, token] : specials.named) vocabulary.named_tokens[name] = token.content;
  const auto choose = [&](Token& token, const std::string& name) {
    if (vocabulary.named_tokens.contains(name)) token = vocabulary.find(vocabulary.named_tokens[name]);
    for (const Json* file : {&generation, &config}) {
      const text::Tokens ids = configured_tokens(*file, (name + "_id").c_str(), vocabulary.size());
      if (token == text::kNoToken && !ids.empty()) token = ids[0];
    }
  };
  if (vocabulary.opening.empty()) {
    choose(vocabulary.begin, "bos_token");
  } else {
    vocabulary.begin = vocabulary.opening[0];
    vocabulary.opening.erase(vocabulary.opening.begin());
    vocabulary.adds_begin = true;
  }
  choose(vocabulary.end, "eos_token");
  const bool names_ends = !generation.value("eos_token_id", Json()).is_null();
  for (const Token end : configured_tokens(names_ends ? generation : config, "eos_token_id", vocabulary.size())) {
    if (end != vocabulary.end) vocabulary.other_ends.push_back(end);
  }
}

}  // namespace

AddedToken AddedToken::read(io::JsonFields fields, bool is_special) {
  AddedToken token{fields.string("content"), fields.flag("special", false) || is_special};
  token.normalized = fields.flag("normalized", !token.special);
  token.lstrip = fields.flag("lstrip", false);
  token.rstrip = fields.flag("rstrip", false);
  token.single_word = fields.flag("single_word", false);
  fields.ignore({"id", "__type"});
  fields.finish();
  return token;
}

TokenizerFile::TokenizerFile(std::string file, std::int64_t rows) : path(std::move(file)) {
  kPaddedTokens.check(rows, {path});
  vocabulary.spellings.resize(rows);
  vocabulary.kinds.resize(rows, TokenKind::unused);
  vocabulary.scores.resize(rows, kNoScore);
}

bool TokenizerFile::put(std::int64_t id, const std::string& spelling, TokenKind kind) {
  if (id < 0)
    throw io::bad_file(io::Cause::malformed, {path}, "the token '{}' has the id {}", io::escape_invalid_utf8(spelling),
                       id);
  ids[spelling] = id;
  if (id >= vocabulary.size()) return false;
  if (!vocabulary.spellings[id].empty())
    throw io::bad_file(io::Cause::malformed, {path}, "both '{}' and '{}' have the id {} in the vocab",
                       vocabulary.spellings[id], spelling, id);
  vocabulary.spellings[id] = spelling;
  vocabulary.kinds[id] = kind;
  return true;
}

void import_tokenizer(const Repository& repository, const Json& config, std::int64_t size, io::Metadata& metadata) {
  const std::optional<std::string> fast = repository("tokenizer.json");
  const std::optional<std::string> pieces = fast ? std::nullopt : repository("tokenizer.model");
  const std::optional<std::string> merges = fast || pieces ? std::nullopt : repository("merges.txt");
  const std::optional<std::string> path = merges ? repository("vocab.json") : (fast ? fast : pieces);
  if (!path) return;
  const std::optional<std::string> settings_path = repository("tokenizer_config.json");
  const Json settings = read_json(settings_path);
  io::JsonFields fields(settings, settings_path.value_or(""));
  refuse_unbuilt_settings(fields);
  const std::string model_type = config.value("model_type", "");
  const std::string tokenizer_class = tokenizer_class_of(fields, model_type);

  TokenizerFile file(*path, size);
  if (fast) read_tokenizer_json(file, settings, tokenizer_class, model_type);
  if (pieces) read_sentencepiece(file, fields);
  if (merges) read_vocabulary_and_merges(file, *merges, fields, tokenizer_class, model_type);
  const SpecialTokens specials = add_listed_tokens(repository, settings, settings_path.value_or(""), file);
  place_added_tokens(file);
  Vocabulary& vocabulary = file.vocabulary;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (!vocabulary.spellings[token].empty()) continue;
    vocabulary.spellings[token] = fmt::format("[PAD{}]", token);
    vocabulary.kinds[token] = TokenKind::unused;
  }
  const std::optional<std::string> generation_path = repository("generation_config.json");
  const Json generation = read_json(generation_path);
  name_special_tokens(specials, config, generation, vocabulary);
  // With a tokenizer.json, its post-processor decides, and transformers drops this key and add_bos_token.
  if (!fast && vocabulary.end != text::kNoToken && fields.flag("add_eos_token", false))
    vocabulary.closing = {vocabulary.end};
  vocabulary.chat_template = chat_template_of(repository, settings);
  vocabulary.write(metadata);
  (generation_path ? import_generation_config(generation, *generation_path, vocabulary)
                   : import_generation_config(generation_keys_of(config), "config.json", vocabulary))
      .write(metadata);
}

}  // namespace planish::importer::models
