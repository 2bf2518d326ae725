#include <cmath>

#include "base/error.h"
#include "tasks/state.h"
#include "text/channels.h"
#include "text/chat.h"
#include "text/reply_stream.h"
#include "text/sampler.h"

namespace planish {
namespace {

using detail::LanguageState;
using text::Token;
using text::Tokens;

/// The use of the context by one call.
class Turn {
 public:
  explicit Turn(LanguageState& state, std::int64_t turn_end = 0) : state_(state) {
    if (state.is_busy.exchange(true))
      throw UserError("the language model is busy with another call; open a second one");
    state.context().resume(turn_end);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { state_.is_busy = false; }

  void evaluate(std::span<const Token> tokens, std::int64_t first_wanted, const tasks::Context::Logits& use) const {
    if (!state_.context().evaluate(tokens, first_wanted, use)) throw UserError("the call was cancelled");
  }

 private:
  LanguageState& state_;
};

/// Continues `tokens`. `channels` says what each new token adds to the reply's text or to its reasoning. `turn_end`
/// is as for `Context::resume`.
Reply continue_tokens(LanguageState& state, Tokens tokens, const GenerateOptions& options, const TextCallback& on_text,
                      text::ChannelReader channels, std::int64_t turn_end = 0) {
  const text::Tokenizer& tokenizer = state.tokenizer();
  const text::GenerationSettings settings =
      options.ignore_model_settings ? text::GenerationSettings() : state.generation_settings();
  Tokens ends = tokenizer.vocabulary().other_ends;
  ends.push_back(tokenizer.vocabulary().end);
  text::Sampler sampler(options, settings, ends);
  text::ReplyStream stream(sampler.options().stop);
  text::ReplyStream thoughts;
  if (tokens.empty() && tokenizer.vocabulary().begin == text::kNoToken) throw UserError("the prompt is empty");
  if (tokens.empty()) tokens = {tokenizer.vocabulary().begin};
  const Turn turn(state, turn_end);
  tasks::Context& context = state.context();
  std::int64_t max_tokens = sampler.options().max_tokens;
  // A max_length that the prompt has passed already would leave no reply at all.
  if (options.max_tokens == kModelDefault && max_tokens < 0 && settings.max_length > std::ssize(tokens) &&
      settings.max_length < context.length())
    max_tokens = settings.max_length - std::ssize(tokens);
  Reply reply{.prompt_tokens = std::ssize(tokens), .reused_tokens = context.shared_start(tokens)};
  const auto emit = [&](const std::string& piece) {
    reply.text += piece;
    return piece.empty() || !on_text || on_text(piece);
  };
  const auto think = [&](const std::string& piece) {
    reply.reasoning += piece;
    return piece.empty() || !options.on_reasoning || options.on_reasoning(piece);
  };
  const auto pass_on = [&](const text::ReplyPart& part) {
    return part.is_reasoning ? think(thoughts.add(part.bytes)) : emit(stream.add(part.bytes));
  };
  const auto step = [&]() -> const char* {
    if (std::ssize(reply.tokens) == max_tokens) return "length";
    if (!reply.tokens.empty() && std::ssize(tokens) > context.length()) return "context";
    Token next = text::kNoToken;
    const auto choose = [&](std::int64_t, std::span<const float> logits) { next = sampler.sample(logits, tokens); };
    if (!context.evaluate(tokens, std::ssize(tokens) - 1, choose)) return "cancelled";
    if (tokenizer.ends_reply(next)) return "end";
    tokens.push_back(next);
    reply.tokens.push_back(next);
    if (!pass_on(channels.add(next))) return "cancelled";
    return stream.has_stopped() ? "stop" : nullptr;
  };
  const char* reason = nullptr;
  while (!reason) reason = step();
  reply.finish_reason = reason;
  if (reply.finish_reason != "cancelled" && pass_on(channels.finish(reply.finish_reason == "end")) &&
      think(thoughts.finish()))
    emit(stream.finish());
  return reply;
}

Reply answer_chat(LanguageState& state, const text::Messages& messages, const GenerateOptions& options,
                  const TextCallback& on_text) {
  const Tokens prompt = text::encode_chat(state.tokenizer(), messages);
  // Many templates write a past reply without its reasoning, and so without the last few tokens that prompted it.
  constexpr std::int64_t kTokensThatOpenReply = 8;
  return continue_tokens(state, prompt, options, on_text, text::ChannelReader::after_chat(state.tokenizer(), prompt),
                         std::max<std::int64_t>(std::ssize(prompt) - kTokensThatOpenReply, 0));
}

double surprise_at(std::span<const float> logits, Token token) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  return std::log(total) + highest - logits[token];
}

}  // namespace

LanguageModel::LanguageModel(const std::filesystem::path& library, int threads, const std::filesystem::path& params)
    : state_(std::make_shared<LanguageState>(run::open_code(library.string()), run::map_parameters(params), threads,
                                             library)) {}

std::int64_t LanguageModel::context_length() const { return state_->context().length(); }

GenerateOptions LanguageModel::default_options() const { return state_->generation_settings().complete({}); }

Tokens LanguageModel::tokenize(std::string_view text) const { return state_->tokenizer().encode(text); }

std::string LanguageModel::detokenize(std::span<const Token> tokens) const {
  return state_->tokenizer().decode(tokens);
}

std::string LanguageModel::chat_prompt(const std::vector<Message>& messages) const {
  return text::render_chat(state_->tokenizer().vocabulary(), messages);
}

std::string LanguageModel::chat_prompt_json(std::string_view messages) const {
  return text::render_chat(state_->tokenizer().vocabulary(), messages);
}

Reply LanguageModel::generate(std::string_view prompt, const GenerateOptions& options, const TextCallback& on_text) {
  return continue_tokens(*state_, state_->tokenizer().encode_prompt(prompt), options, on_text,
                         {state_->tokenizer(), prompt.empty()});
}

Reply LanguageModel::generate(std::span<const Token> prompt, const GenerateOptions& options,
                              const TextCallback& on_text) {
  return continue_tokens(*state_, {prompt.begin(), prompt.end()}, options, on_text, {state_->tokenizer(), false});
}

Reply LanguageModel::chat(const std::vector<Message>& messages, const GenerateOptions& options,
                          const TextCallback& on_text) {
  return answer_chat(*state_, messages, options, on_text);
}

Reply LanguageModel::chat_json(std::string_view messages, const GenerateOptions& options, const TextCallback& on_text) {
  return answer_chat(*state_, messages, options, on_text);
}

std::vector<float> LanguageModel::logits(std::span<const Token> tokens) {
  if (tokens.empty()) throw UserError("logits need at least one token");
  std::vector<float> result;
  Turn(*state_).evaluate(tokens, std::ssize(tokens) - 1, [&](std::int64_t, std::span<const float> logits) {
    result.assign(logits.begin(), logits.end());
  });
  return result;
}

Perplexity LanguageModel::perplexity(std::string_view text, std::int64_t window) {
  constexpr std::int64_t kShortest = 3;
  const text::Tokenizer& tokenizer = state_->tokenizer();
  const Tokens tokens = tokenizer.with_begin(tokenizer.encode(tokenizer.quote(text), true));
  if (window < kShortest) throw UserError("the window is {}; expected at least {}", window, kShortest);
  window = std::min({window, context_length(), std::ssize(tokens)});
  if (window < kShortest)
    throw UserError("the text has {} tokens; perplexity needs at least {}", tokens.size(), kShortest);
  const Turn turn(*state_);
  double surprise = 0;
  std::int64_t scored = 0;
  for (std::int64_t start = 0; start + window <= std::ssize(tokens); start += window) {
    Tokens seen(tokens.begin() + start, tokens.begin() + start + window - 1);
    if (tokenizer.vocabulary().adds_begin) seen[0] = tokens[0];
    turn.evaluate(seen, window / 2, [&](std::int64_t position, std::span<const float> logits) {
      surprise += surprise_at(logits, tokens[start + position + 1]);
      ++scored;
    });
  }
  return {std::exp(surprise / static_cast<double>(scored)), scored};
}

void LanguageModel::cancel() const noexcept { state_->context().cancel(); }

}  // namespace planish
