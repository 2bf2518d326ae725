#include "text/chat.h"

#include "base/error.h"
#include "text/jinja/template.h"

namespace planish::text {

std::string render_chat(const Vocabulary& vocabulary, const std::vector<Message>& messages) {
  if (vocabulary.chat_template.empty())
    throw UserError("the model has no chat template; it can continue a text with `generate`");
  if (messages.empty()) throw UserError("a chat needs at least one message");
  jinja::List list;
  for (const Message& message : messages)
    list.emplace_back(jinja::Dict{{"role", message.role}, {"content", message.content}});
  jinja::Dict variables{
      {"messages", list}, {"add_generation_prompt", true}, {"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [name, token] :
       {std::pair("bos_token", vocabulary.begin), {"eos_token", vocabulary.end}, {"unk_token", vocabulary.unknown}}) {
    if (token != kNoToken) variables.emplace_back(name, vocabulary.spellings[token]);
  }
  // Some templates go through all the messages for each one, or print them a character at a time.
  constexpr std::int64_t kStepsPerMessage = 100'000;
  constexpr std::int64_t kStepsPerByte = 4;
  std::int64_t steps = jinja::kMostSteps;
  std::size_t longest = 0;
  for (const Message& message : messages) {
    steps += kStepsPerMessage + kStepsPerByte * std::ssize(message.content);
    longest = std::max(longest, message.content.size());
  }
  return jinja::render(vocabulary.chat_template, variables, steps, longest);
}

Tokens encode_chat(const Tokenizer& tokenizer, std::vector<Message> messages) {
  for (Message& message : messages) message = {tokenizer.quote(message.role), tokenizer.quote(message.content)};
  return tokenizer.with_begin(tokenizer.encode(render_chat(tokenizer.vocabulary(), messages), true));
}

}  // namespace planish::text
