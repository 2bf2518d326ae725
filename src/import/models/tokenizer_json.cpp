// BPE's own files: tokenizer.json, and the older vocab.json with merges.txt.
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "import/models/tokenizer_import.h"
#include "io/known_models.h"
#include "io/source.h"
#include "text/pretokenizer.h"
#include "text/rules.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

void read_bpe_tokens(const Json& tokens, TokenizerFile& file) {
  if (!tokens.is_object())
    throw io::bad_file(io::Cause::malformed, {file.path}, "the vocab is {}; expected an object", io::excerpt(tokens));
  file.ids.reserve(tokens.size());
  for (const auto& [spelling, id] : tokens.items()) file.put(whole_number(id), spelling, text::TokenKind::normal);
}

/// Merges are kept as GGUF keeps them, with a space between their parts, so a part must have none.
void read_bpe_merges(const Json& merges, bool keeps_spaces, TokenizerFile& file) {
  for (const Json& merge : merges) {
    std::string parts = merge.is_string() ? merge.get<std::string>()
                                          : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>();
    if (merge.is_string() && parts.starts_with("#version")) continue;
    if (std::ranges::count(parts, ' ') == 1) {
      file.vocabulary.merges.push_back(std::move(parts));
    } else if (keeps_spaces || merge.is_string()) {
      throw io::bad_file(io::Cause::unsupported, {file.path},
                         "model.merges has {}; expected two tokens without spaces, as after a ByteLevel or a Metaspace",
                         io::excerpt(merge));
    }
  }
}

/// For llama.cpp, which merges SentencePiece's tokens by the score of the result and knows bytes by their kind.
void score_merges(TokenizerFile& file) {
  text::Vocabulary& vocabulary = file.vocabulary;
  for (text::Token token = 0; token < vocabulary.size(); ++token) {
    if (text::spelt_byte(vocabulary.spellings[token])) vocabulary.kinds[token] = text::TokenKind::byte;
  }
  float score = 0;
  for (std::string merge : vocabulary.merges) {
    std::erase(merge, ' ');
    const auto result = file.ids.find(merge);
    if (result != file.ids.end() && result->second < vocabulary.size() && vocabulary.scores[result->second] == kNoScore)
      vocabulary.scores[result->second] = --score;
  }
}

void append_ids(io::JsonFields& owner, const std::string& key, const Json& ids, text::Token size,
                text::Tokens& tokens) {
  for (const Json& id : ids) {
    if (!id.is_number_integer() || id < 0 || id >= size) owner.refuse(key, fmt::format("tokens below {}", size));
    tokens.push_back(id);
  }
}

void read_template(io::JsonFields& step, text::Vocabulary& vocabulary) {
  int sequences = 0;
  for (io::JsonFields& item : step.objects("single")) {
    const bool is_text = item.find("Sequence") != nullptr;
    io::JsonFields part = item.object(is_text ? "Sequence" : "SpecialToken");
    const std::string id = part.string("id");
    if (is_text && id != "A") part.refuse("id", "A");
    if (!is_text) {
      io::JsonFields special = step.object("special_tokens").object(id);
      const Json* ids = special.find("ids");
      if (!ids) special.refuse("ids", "a list of tokens");
      append_ids(special, "ids", *ids, vocabulary.size(), sequences == 0 ? vocabulary.opening : vocabulary.closing);
      special.ignore({"id", "tokens"});
      special.finish();
    }
    sequences += is_text ? 1 : 0;
    part.ignore({"type_id"});
    part.finish();
    item.finish();
  }
  if (sequences != 1) step.refuse("single", "one Sequence among any special tokens");
  step.ignore({"pair", "special_tokens"});
}

/// Finds the tokens that go around a text. Offsets, type ids and pairs of texts are of no use to a language model.
void read_post_processor(io::JsonFields& tokenizer, text::Vocabulary& vocabulary) {
  bool has_framed = false;
  for (io::JsonFields& step : tokenizer.steps("post_processor", "processors")) {
    const std::string type = step.string("type");
    if (type != "ByteLevel" && std::exchange(has_framed, true)) step.refuse("type", "only one step that adds tokens");
    if (type == "TemplateProcessing") {
      read_template(step, vocabulary);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      for (const auto& [key, tokens] : {std::pair("cls", &vocabulary.opening), {"sep", &vocabulary.closing}}) {
        const Json* token = step.find(key);
        if (!token || !token->is_array() || token->size() != 2) step.refuse(key, "a spelling and a token");
        append_ids(step, key, token->back(), vocabulary.size(), *tokens);
      }
    } else if (type != "ByteLevel") {
      step.refuse_unknown("post-processor");
    }
    step.ignore({"add_prefix_space", "trim_offsets", "use_regex"});
    step.finish();
  }
}

void set_byte_level_prefix(Json& step, bool adds_prefix) {
  if (!step.is_object()) return;
  if (step.value("type", "") == "ByteLevel") step["add_prefix_space"] = adds_prefix;
  if (!step.contains("pretokenizers")) return;
  for (Json& inner : step["pretokenizers"]) set_byte_level_prefix(inner, adds_prefix);
}

/// In transformers, add_prefix_space in tokenizer_config.json overrides tokenizer.json for the classes that take it.
/// For a SentencePiece class, so does `legacy`, which says whether the text after an added token gets the prefix too.
void follow_prefix_setting(Json& tokenizer, const Json& settings, std::string_view name, const std::string& path) {
  const io::TokenizerClass* known = io::find_tokenizer_class(name);
  if (!known) return;
  const bool is_sentencepiece = known->pretokenizer.empty();
  const Json wanted = settings.value("add_prefix_space", Json());
  const bool states_legacy = is_sentencepiece && settings.value("legacy", Json()).is_boolean();
  if (!wanted.is_boolean() && !states_legacy) return;
  io::JsonFields fields(tokenizer, path);
  const text::Rules rules = text::Rules::read(fields);
  const bool has_prefix = rules.prefix() != text::Vocabulary::Prefix::none;
  const bool changes_prefix = wanted.is_boolean() && wanted != has_prefix;
  if (changes_prefix && rules.is_byte_level() && !is_sentencepiece)
    set_byte_level_prefix(tokenizer["pre_tokenizer"], wanted);
  if (rules.is_byte_level() || !is_sentencepiece || !(changes_prefix || (has_prefix && states_legacy))) return;
  const char* scheme = wanted == false ? "never" : settings.value("legacy", Json()) == true ? "always" : "first";
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", text::kWordMark}, {"prepend_scheme", scheme}, {"split", false}};
  Json decoders = parse_json(R"([{"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}])");
  if (wanted == false) decoders.erase(decoders.size() - 1);
  tokenizer["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
}

}  // namespace

void read_tokenizer_json(TokenizerFile& file, const Json& settings, std::string_view tokenizer_class,
                         std::string_view model_type) {
  Json tokenizer = read_json(file.path);
  follow_prefix_setting(tokenizer, settings, tokenizer_class, file.path);
  io::JsonFields fields(tokenizer, file.path);
  const text::Rules rules = text::Rules::read(fields);
  Json& model = tokenizer["model"];
  text::Vocabulary& vocabulary = file.vocabulary;
  read_bpe_tokens(model.at("vocab"), file);
  read_bpe_merges(model.at("merges"), rules.keeps_spaces(), file);
  for (io::JsonFields& token : fields.objects("added_tokens")) file.added.push_back(AddedToken::read(std::move(token)));
  read_post_processor(fields, vocabulary);
  if (fields.string("version", "1.0") != "1.0") fields.refuse("version", "1.0");
  // Truncation and padding shape batches, and transformers turns both off unless a call asks for them.
  fields.ignore({"truncation", "padding"});
  fields.finish();

  vocabulary.is_byte_level = rules.is_byte_level();
  vocabulary.prefix = rules.prefix();
  if (vocabulary.is_byte_level) {
    vocabulary.pretokenizer = rules.gguf_name().value_or(text::kUnnamedPretokenizer);
  } else if (io::tokenizer_defaults(model_type).pretokenizer == io::kRankedPiecesModel &&
             vocabulary.prefix == text::Vocabulary::Prefix::none) {
    vocabulary.pretokenizer = io::kRankedPiecesModel;
  }
  if (rules.unknown) vocabulary.unknown = vocabulary.find(*rules.unknown);
  if (!vocabulary.is_byte_level) score_merges(file);
  model.erase("vocab");
  model.erase("merges");
  Json stages;
  for (const char* stage : {"model", "normalizer", "pre_tokenizer", "decoder"}) stages[stage] = tokenizer[stage];
  vocabulary.rules = stages.dump();
}

void read_vocabulary_and_merges(TokenizerFile& file, const std::string& merges, io::JsonFields& settings,
                                std::string_view tokenizer_class, const std::string& model_type) {
  const Buffer text = io::Source::open(merges).read();
  Json lines = Json::array();
  for (std::string& line : split(io::as_text(text.bytes()), '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    if (!io::is_utf8(line)) throw io::bad_file(io::Cause::malformed, {merges}, "the text is not UTF-8");
    if (!line.empty()) lines.push_back(line);
  }
  read_bpe_tokens(read_json(file.path), file);
  read_bpe_merges(lines, false, file);
  text::Vocabulary& vocabulary = file.vocabulary;
  vocabulary.is_byte_level = true;
  const io::TokenizerClass* known = io::find_tokenizer_class(tokenizer_class);
  if (!tokenizer_class.empty() && (!known || known->pretokenizer.empty())) {
    std::vector<std::string> names;
    for (const io::TokenizerClass& each : io::known_tokenizer_classes()) {
      if (!each.pretokenizer.empty()) names.push_back(fmt::format("{}Tokenizer", each.name));
    }
    settings.refuse("tokenizer_class", fmt::format("one of {}, as the model has no tokenizer.json", join(names)));
  }
  vocabulary.pretokenizer = known ? std::string(known->pretokenizer) : text::usual_pretokenizer(model_type, file.path);
  if (settings.flag("add_prefix_space", false)) vocabulary.prefix = text::Vocabulary::Prefix::each_unless_spaced;
  vocabulary.adds_begin = settings.flag("add_bos_token", false);
  // Each of those classes has it as a special token without being told.
  if (file.ids.contains("<|endoftext|>")) file.added.push_back({"<|endoftext|>", true, false});
}

}  // namespace planish::importer::models
