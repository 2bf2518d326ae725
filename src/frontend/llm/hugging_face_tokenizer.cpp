// From tokenizer.json, or SentencePiece's tokenizer.model, and the files that go with them.
#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>
#include <unordered_map>

#include "base/file.h"
#include "base/text.h"
#include "formats/read_limits.h"
#include "frontend/llm/importers.h"
#include "text/pretokenizer.h"

namespace planish::frontend::llm {
namespace {

using Json = nlohmann::json;
using text::Token;
using text::TokenKind;
using text::Vocabulary;

/// Below every merge's, and never a reason to merge.
constexpr float kNoScore = -1e9;
/// The embedding's rows decide the count, and they may take no room in the file.
constexpr formats::Limit kPaddedTokens{2'000'000, "tokens"};

bool is_set(const Json& object, const char* key) { return object.contains(key) && object[key] == true; }

/// Opens up sequences.
std::vector<const Json*> steps_of(const Json& tokenizer, const char* stage, const char* list) {
  std::vector<const Json*> steps;
  const auto add = [&](const auto& self, const Json& step) -> void {
    if (step.at("type") == "Sequence") {
      for (const Json& inner : step.at(list)) self(self, inner);
    } else {
      steps.push_back(&step);
    }
  };
  if (tokenizer.contains(stage) && !tokenizer[stage].is_null()) add(add, tokenizer[stage]);
  return steps;
}

class TokenizerImport {
 public:
  TokenizerImport(std::string path, std::int64_t size) : path_(std::move(path)) {
    kPaddedTokens.check(size, {path_});
    vocabulary.spellings.resize(size);
    vocabulary.kinds.resize(size, TokenKind::unused);
    vocabulary.scores.resize(size, kNoScore);
  }

  void read_fast_tokenizer() {
    const Json tokenizer = read_json(path_);
    const Json& model = tokenizer.at("model");
    if (model.value("type", "BPE") != "BPE") refuse("kind of tokenizer", model["type"]);
    read_merges(model.at("vocab"), model.at("merges"));
    read_rules(tokenizer, is_set(model, "ignore_merges"));
    if (!vocabulary.is_byte_level) score_merges();
    if (model.contains("unk_token") && model["unk_token"].is_string())
      vocabulary.unknown = vocabulary.find(model["unk_token"].get<std::string>());
    for (const Json& token : tokenizer.value("added_tokens", Json::array()))
      add_special(whole_number(token.at("id")), token);
    for (const Json* step : steps_of(tokenizer, "post_processor", "processors")) {
      if (step->at("type") != "TemplateProcessing" || !step->at("single").at(0).contains("SpecialToken")) continue;
      vocabulary.begin = vocabulary.find(step->at("single")[0]["SpecialToken"].at("id").get<std::string>());
      vocabulary.adds_begin = true;
    }
  }

  /// GPT-2's two files.
  void read_slow_tokenizer(const std::string& merges_path, std::string pretokenizer) {
    const Buffer text = map_file(merges_path);
    Json merges = Json::array();
    for (std::string& line : split(formats::as_text(text.bytes()), '\n')) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
    }
    read_merges(read_json(path_), merges);
    vocabulary.is_byte_level = true;
    vocabulary.pretokenizer = std::move(pretokenizer);
  }

  void read_sentencepiece(const Json& settings) {
    const formats::Source source = formats::Source::open(path_);
    refuse_placeholder(source);
    const Buffer bytes = source.read();
    vocabulary.prefix = Vocabulary::Prefix::each;
    vocabulary.adds_begin = settings.value("add_bos_token", true);
    try {
      std::int64_t next = 0;
      for (protozero::pbf_reader model(reinterpret_cast<const char*>(bytes.data()), bytes.size()); model.next();) {
        if (model.wire_type() != protozero::pbf_wire_type::length_delimited || model.tag() > 3) {
          model.skip();
        } else if (const auto tag = model.tag(); tag == 1) {
          read_piece(next++, model.get_message());
        } else {
          read_spec(tag == 2, model.get_message());
        }
      }
    } catch (const protozero::exception& error) {
      throw UserError("{}: not a SentencePiece model: {}", path_, error.what());
    }
    vocabulary.unknown = vocabulary.find("<unk>");
    vocabulary.begin = vocabulary.find("<s>");
    vocabulary.end = vocabulary.find("</s>");
  }

  void add_special(std::int64_t id, const Json& token) {
    const std::string& content = token.at("content");
    if (!put(id, content, is_set(token, "special") ? TokenKind::control : TokenKind::user_defined)) return;
    if (id == vocabulary.unknown && !vocabulary.is_byte_level) vocabulary.kinds[id] = TokenKind::unknown;
    if (is_set(token, "lstrip")) vocabulary.strip_before.push_back(static_cast<Token>(id));
    if (is_set(token, "rstrip")) vocabulary.strip_after.push_back(static_cast<Token>(id));
  }

  Vocabulary vocabulary;

 private:
  [[noreturn]] void refuse(std::string_view what, const Json& found) const {
    throw UserError("{}: unknown {}: {}", path_, what,
                    found.dump(-1, ' ', false, Json::error_handler_t::replace).substr(0, 400));
  }

  /// A token that the model has no row for can never be used, and is left out.
  bool put(std::int64_t id, std::string spelling, TokenKind kind) {
    if (id < 0 || id >= vocabulary.size()) return false;
    vocabulary.spellings[id] = std::move(spelling);
    vocabulary.kinds[id] = kind;
    return true;
  }

  void read_merges(const Json& tokens, const Json& merges) {
    for (const auto& [spelling, id] : tokens.items()) put(whole_number(id), spelling, TokenKind::normal);
    for (const Json& merge : merges) {
      vocabulary.merges.push_back(merge.is_string()
                                      ? merge.get<std::string>()
                                      : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
    }
  }

  /// SentencePiece merges by the score of the result.
  void score_merges() {
    std::unordered_map<std::string_view, Token> ids;
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string& spelling = vocabulary.spellings[token];
      ids.emplace(spelling, token);
      if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>'))
        vocabulary.kinds[token] = TokenKind::byte;
    }
    float score = 0;
    for (std::string& merge : vocabulary.merges) {
      std::erase(merge, ' ');
      const auto result = ids.find(merge);
      if (result != ids.end() && vocabulary.scores[result->second] == kNoScore)
        vocabulary.scores[result->second] = --score;
    }
    vocabulary.merges.clear();
  }

  /// Returns whether text is put in NFC.
  bool read_normalizers(const Json& tokenizer) {
    bool composes = false;
    for (const Json* step : steps_of(tokenizer, "normalizer", "normalizers")) {
      const Json& type = step->at("type");
      const bool marks_spaces =
          type == "Replace" && step->at("pattern").value("String", "") == " " && step->at("content") == text::kWordMark;
      composes |= type == "NFC";
      if (type == "Prepend") vocabulary.prefix = Vocabulary::Prefix::each;
      if (type != "NFC" && type != "Prepend" && !marks_spaces) refuse("normaliser", *step);
    }
    return composes;
  }

  /// What one step of pre-tokenising cuts at, if it cuts.
  std::optional<std::string> pattern_of(const Json& step) {
    using enum Vocabulary::Prefix;
    const Json& type = step.at("type");
    if (type == "Metaspace" && !step.value("split", false)) {
      const std::string scheme =
          step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
      if (scheme != "never") vocabulary.prefix = scheme == "first" ? first_unless_spaced : each_unless_spaced;
      return std::nullopt;
    }
    if (type == "ByteLevel") {
      vocabulary.is_byte_level = true;
      if (is_set(step, "add_prefix_space")) vocabulary.prefix = each_unless_spaced;
      return step.value("use_regex", true)
                 ? std::optional<std::string>(text::find_pretokenizer("gpt-2", path_).patterns[0])
                 : std::nullopt;
    }
    if (type == "Digits") return is_set(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
    if (type == "Punctuation" && step.at("behavior") == "Contiguous")
      return std::string(text::find_pretokenizer("falcon", path_).patterns[0]);
    // Gemma splits at spaces after it has replaced them all.
    if (type == "Split" && step.at("pattern").value("String", "") == " ") return std::nullopt;
    if (type == "Split" && step.at("behavior") == (is_set(step, "invert") ? "Removed" : "Isolated") &&
        step.at("pattern").contains("Regex"))
      return step["pattern"]["Regex"].get<std::string>();
    refuse("pre-tokenizer", step);
  }

  void read_rules(const Json& tokenizer, bool prefers_whole_words) {
    const bool composes = read_normalizers(tokenizer);
    std::vector<std::string> patterns;
    std::vector<std::string> later_patterns;
    for (const Json* step : steps_of(tokenizer, "pre_tokenizer", "pretokenizers")) {
      std::vector<std::string>& list = vocabulary.is_byte_level ? later_patterns : patterns;
      if (std::optional<std::string> pattern = pattern_of(*step)) list.push_back(std::move(*pattern));
    }
    if (!vocabulary.is_byte_level && patterns.empty() && !composes) return;
    for (const text::Pretokenizer& known : text::known_pretokenizers()) {
      if (!vocabulary.is_byte_level || !std::ranges::equal(known.patterns, patterns) ||
          !std::ranges::equal(known.later_patterns, later_patterns) || known.composes != composes ||
          known.prefers_whole_words != prefers_whole_words) {
        continue;
      }
      vocabulary.pretokenizer = known.names[0];
      return;
    }
    refuse("pre-tokenizer", tokenizer.value("pre_tokenizer", Json()));
  }

  void read_piece(std::int64_t id, protozero::pbf_reader piece) {
    using enum protozero::pbf_wire_type;
    std::string spelling;
    float score = 0;
    std::int32_t kind = 1;
    while (piece.next()) {
      switch (piece.tag_and_type()) {
        case tag_and_type(1, length_delimited): spelling = piece.get_string(); break;
        case tag_and_type(2, fixed32): score = piece.get_float(); break;
        case tag_and_type(3, varint): kind = std::clamp(piece.get_enum(), 1, 6); break;
        default: piece.skip();
      }
    }
    if (put(id, spelling, static_cast<TokenKind>(kind))) vocabulary.scores[id] = score;
  }

  /// Field 3 is the trainer's type of model, and the normaliser's wish for a space in front.
  void read_spec(bool of_trainer, protozero::pbf_reader spec) {
    constexpr std::int32_t kBpe = 2;
    std::int32_t value = 1;
    while (spec.next(3, protozero::pbf_wire_type::varint)) value = spec.get_enum();
    if (of_trainer && value != kBpe) refuse("kind of tokenizer", "a SentencePiece model that is not BPE");
    if (!of_trainer && value == 0) vocabulary.prefix = Vocabulary::Prefix::none;
  }

  std::string path_;
};

std::string chat_template_of(const Repository& repository, const Json& settings) {
  if (const std::optional<std::string> path = repository("chat_template.jinja"))
    return std::string(formats::as_text(map_file(*path).bytes()));
  const Json given = settings.value("chat_template", Json());
  if (given.is_string()) return given;
  for (const Json& named : given) {
    if (named.at("name") == "default") return named.at("template");
  }
  return {};
}

void name_special_tokens(const Repository& repository, const Json& config, const Json& settings,
                         Vocabulary& vocabulary) {
  const auto ids_in = [&](const Json& object, const char* key) {
    text::Tokens ids;
    for (const Json& id : object.value(key, Json())) {
      if (id.is_number_integer() && id >= 0 && id < vocabulary.size()) ids.push_back(id);
    }
    return ids;
  };
  const auto choose = [&](Token& token, const char* spelled, const char* numbered) {
    const Json given = settings.value(spelled, Json());
    if (token == text::kNoToken && !given.is_null())
      token = vocabulary.find((given.is_object() ? given.at("content") : given).get<std::string>());
    if (token == text::kNoToken && !ids_in(config, numbered).empty()) token = ids_in(config, numbered)[0];
    if (token != text::kNoToken && vocabulary.kinds[token] == TokenKind::normal)
      vocabulary.kinds[token] = TokenKind::control;
  };
  if (settings.contains("eos_token")) vocabulary.end = text::kNoToken;
  choose(vocabulary.begin, "bos_token", "bos_token_id");
  choose(vocabulary.end, "eos_token", "eos_token_id");
  const std::optional<std::string> generation = repository("generation_config.json");
  for (const Token end : ids_in(generation ? read_json(*generation) : config, "eos_token_id")) {
    if (end != vocabulary.end) vocabulary.other_ends.push_back(end);
  }
}

}  // namespace

std::optional<Vocabulary> import_tokenizer(const Repository& repository, const Json& config, std::int64_t size) {
  const std::optional<std::string> fast = repository("tokenizer.json");
  const std::optional<std::string> pieces = fast ? std::nullopt : repository("tokenizer.model");
  const std::optional<std::string> merges = fast || pieces ? std::nullopt : repository("merges.txt");
  const std::optional<std::string> path = merges ? repository("vocab.json") : (fast ? fast : pieces);
  if (!path) return std::nullopt;
  const std::optional<std::string> settings_path = repository("tokenizer_config.json");
  const Json settings = settings_path ? read_json(*settings_path) : Json::object();

  TokenizerImport import(*path, size);
  if (fast) import.read_fast_tokenizer();
  if (pieces) import.read_sentencepiece(settings);
  if (merges)
    import.read_slow_tokenizer(*merges, text::usual_pretokenizer(config.at("model_type").get<std::string>(), *path));
  if (!fast && settings.contains("added_tokens_decoder")) {
    for (const auto& [id, token] : settings["added_tokens_decoder"].items())
      import.add_special(whole_number(Json::parse(id)), token);
  }
  Vocabulary& vocabulary = import.vocabulary;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.spellings[token].empty()) vocabulary.spellings[token] = fmt::format("[PAD{}]", token);
  }
  name_special_tokens(repository, config, settings, vocabulary);
  vocabulary.chat_template = chat_template_of(repository, settings);
  return std::move(vocabulary);
}

}  // namespace planish::frontend::llm
