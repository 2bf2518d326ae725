#include "text/chat.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/read_limits.h"
#include "text/jinja/template.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

using Json = nlohmann::ordered_json;

Json parse_messages(std::string_view json) {
  Json messages;
  try {
    messages = Json::parse(json, [](int depth, Json::parse_event_t, const Json&) {
      io::kNesting.check(depth, {"the messages"});
      return true;
    });
  } catch (const Json::exception& error) {
    throw UserError("the messages are not valid JSON: {}", io::escape_invalid_utf8(error.what()));
  }
  if (!messages.is_array()) throw UserError("the messages are a JSON {}; expected an array", messages.type_name());
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Json& message = messages[i];
    if (!message.contains("role") || !message["role"].is_string() ||
        !(message.contains("content") || message.contains("tool_calls")))
      throw UserError("message {} needs the keys 'role' and 'content', or 'role' and 'tool_calls'", i);
  }
  return messages;
}

Json as_json(const Messages& given) {
  if (const auto* json = std::get_if<std::string_view>(&given)) return parse_messages(*json);
  Json list = Json::array();
  for (const Message& message : std::get<0>(given))
    list.push_back({{"role", message.role}, {"content", message.content}});
  return list;
}

/// Converts messages into a template's values, and measures their text.
class MessageImport {
 public:
  /// If `quoting` is given, no text of a message can become one of that tokenizer's control tokens.
  explicit MessageImport(const Tokenizer* quoting) : quoting_(quoting) {}

  jinja::TemplateValue value_of(const Json& json) {
    if (json.is_string()) return text_of(json.get_ref<const std::string&>());
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX)
      throw UserError("{} in a message does not fit 64 bits; give it as a string", json.dump());
    if (json.is_number_integer()) return json.get<std::int64_t>();
    if (json.is_number()) return json.get<double>();
    if (json.is_array()) {
      jinja::List items;
      for (const Json& item : json) items.push_back(value_of(item));
      return items;
    }
    if (!json.is_object()) return nullptr;
    jinja::Dict entries;
    for (const auto& [key, item] : json.items()) entries.emplace_back(text_of(key), value_of(item));
    return entries;
  }

  std::size_t bytes = 0;
  std::size_t longest = 0;

 private:
  jinja::TemplateValue text_of(const std::string& text) {
    std::string given = quoting_ ? quoting_->quote(text) : text;
    bytes += given.size();
    longest = std::max(longest, given.size());
    return given;
  }

  const Tokenizer* quoting_;
};

std::string render_messages(const Vocabulary& vocabulary, const Messages& given, const Tokenizer* quoting) {
  const Json messages = as_json(given);
  if (vocabulary.chat_template.empty())
    throw UserError("the model has no chat template; it can continue a text with `generate`");
  if (messages.empty()) throw UserError("a chat needs at least one message");
  MessageImport import(quoting);
  jinja::Dict variables{{"messages", import.value_of(messages)},
                        {"add_generation_prompt", true},
                        {"tools", nullptr},
                        {"documents", nullptr}};
  std::map<std::string, std::string> named = vocabulary.named_tokens;
  for (const auto& [name, token] :
       {std::pair("bos_token", vocabulary.begin), {"eos_token", vocabulary.end}, {"unk_token", vocabulary.unknown}}) {
    if (token != kNoToken) named.emplace(name, vocabulary.spellings[token]);
  }
  for (const auto& [name, spelling] : named) variables.emplace_back(name, spelling);
  // Some templates go through all the messages for each one, or print them a character at a time.
  constexpr std::int64_t kStepsPerMessage = 100'000;
  constexpr std::int64_t kStepsPerByte = 4;
  const std::int64_t steps = jinja::kMostSteps + kStepsPerMessage * static_cast<std::int64_t>(messages.size()) +
                             kStepsPerByte * static_cast<std::int64_t>(import.bytes);
  return jinja::render(vocabulary.chat_template, variables, steps, import.longest);
}

}  // namespace

std::string render_chat(const Vocabulary& vocabulary, const Messages& messages) {
  return render_messages(vocabulary, messages, nullptr);
}

Tokens encode_chat(const Tokenizer& tokenizer, const Messages& messages) {
  try {
    return tokenizer.with_begin(tokenizer.encode(render_messages(tokenizer.vocabulary(), messages, &tokenizer), true));
  } catch (const UserError& error) {
    // A template's error may show a message, which the user should see as they wrote it.
    const std::string unmarked = replace_all(error.what(), kQuoteMark, "");
    if (unmarked == error.what()) throw;
    throw UserError("{}", unmarked);
  }
}

}  // namespace planish::text
