// Text from a language model. This needs only libplanish_text; see docs/language.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish {

namespace detail {
class LanguageState;
}

/// An option with this value is left to the model's own settings, or where those say nothing, to Planish's defaults.
inline constexpr std::int32_t kModelDefault = INT32_MIN;

/// Gets each piece of a reply as soon as it is certain, always as whole UTF-8 characters. Returning false cancels.
using TextCallback = std::function<bool(std::string_view piece)>;

struct GenerateOptions {
  std::int64_t max_tokens = kModelDefault;  ///< -1: until the model ends its reply, or the context is full.
  double temperature = kModelDefault;       ///< 0 always takes the likeliest token.
  std::int64_t top_k = kModelDefault;       ///< 0 keeps all.
  double top_p = kModelDefault;
  double min_p = kModelDefault;
  double repeat_penalty = kModelDefault;
  std::int64_t repeat_window = kModelDefault;  ///< How many of the last tokens are penalised. 0 is all.
  std::optional<std::uint64_t> seed = {};
  /// The reply ends before the first of these strings. If there are none, the model's own apply.
  std::vector<std::string> stop = {};
  /// Ignores the model's generation settings, except for the tokens that end a reply.
  bool ignore_model_settings = false;
  /// Gets the pieces of `Reply::reasoning`, as a call's own callback gets those of the text.
  TextCallback on_reasoning = {};
};

struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

struct Reply {
  std::string text;
  std::vector<std::int32_t> tokens;
  /// "end" if the model ended it, "stop", "length" for `max_tokens`, "context" or "cancelled".
  std::string finish_reason;
  std::int64_t prompt_tokens = 0;
  std::int64_t reused_tokens = 0;  ///< How many of the prompt's tokens were in the KV cache already.
  /// What a chat's model thought before it answered, if its format marks that with control tokens. `text` lacks it.
  std::string reasoning = {};
};

struct Perplexity {
  double value;
  std::int64_t scored_tokens;
};

/// A compiled model, its tokenizer and one KV cache. Each call reuses the cached prefix that its prompt starts with.
/// Only one call runs at a time, and a second throws Error: open the model again to hold another conversation at once.
class LanguageModel {
 public:
  /// Opens a library that `planish compile` made of a language model. For any model, see `load_language_model`.
  explicit LanguageModel(const std::filesystem::path& library, int threads = 0,
                         const std::filesystem::path& params = {});
  explicit LanguageModel(std::shared_ptr<detail::LanguageState> state) : state_(std::move(state)) {}

  std::int64_t context_length() const;
  /// The value that each option takes with this model when it is left at kModelDefault.
  GenerateOptions default_options() const;

  /// Adds no BOS or other token. The spelling of a special token gives that token.
  std::vector<std::int32_t> tokenize(std::string_view text) const;
  std::string detokenize(std::span<const std::int32_t> tokens) const;
  /// What the model's chat template makes of `messages`, up to the start of its reply.
  std::string chat_prompt(const std::vector<Message>& messages) const;
  std::string chat_prompt_json(std::string_view messages) const;

  /// Continues `prompt`, after the BOS token if the model uses one.
  Reply generate(std::string_view prompt, const GenerateOptions& options = {}, const TextCallback& on_text = {});
  /// Continues exactly these tokens.
  Reply generate(std::span<const std::int32_t> prompt, const GenerateOptions& options = {},
                 const TextCallback& on_text = {});
  /// Answers the last of `messages`. Nothing in their content becomes a control token.
  Reply chat(const std::vector<Message>& messages, const GenerateOptions& options = {},
             const TextCallback& on_text = {});
  /// As `chat`, for a JSON array of objects. The template gets all of their keys, such as "name" or "tool_calls".
  Reply chat_json(std::string_view messages, const GenerateOptions& options = {}, const TextCallback& on_text = {});

  /// The logits of the token that follows `tokens`: one for each entry of the vocabulary.
  std::vector<float> logits(std::span<const std::int32_t> tokens);
  /// Cuts `text` into windows, and scores the second half of each, as llama.cpp does.
  Perplexity perplexity(std::string_view text, std::int64_t window = 512);

  /// Ends the call in progress. A reply is returned as far as it got, and `logits` and `perplexity` throw Error. Safe
  /// in any thread or signal handler.
  void cancel() const noexcept;

  detail::LanguageState& state() const { return *state_; }

 private:
  std::shared_ptr<detail::LanguageState> state_;
};

}  // namespace planish
#pragma GCC visibility pop
