#pragma once

#include "planish/language.h"
#include "text/vocabulary.h"

namespace planish::text {

/// How a model wants its replies made: its generation_config.json, or GGUF's "general.sampling." keys.
struct GenerationSettings {
  /// Added to the logit of the last of `tokens` whenever the text so far ends in the others.
  struct Bias {
    Tokens tokens;
    float amount;
  };

  GenerateOptions defaults;          ///< kModelDefault where the model says nothing.
  bool scales_last = false;          ///< Temperature applies after the filters, and not before them.
  std::int64_t max_length = 0;       ///< The limit on prompt plus reply, unless `max_tokens` is set. 0 is none.
  std::int64_t min_length = 0;       ///< No reply ends before prompt and reply together are so long.
  std::int64_t min_new_tokens = 0;   ///< The same for the reply alone.
  std::int64_t no_repeat_ngram = 0;  ///< No n-gram of this many tokens occurs twice. 0 is no limit.
  Tokens suppressed;
  Tokens suppressed_first;  ///< Only as the first token of a reply.
  std::vector<Bias> biases;
  /// The settings that we cannot follow, each as "key = value". Those in the second list matter only above temperature
  /// 0.
  std::vector<std::string> unsupported;
  std::vector<std::string> unsupported_sampling;

  /// True if `read` looks at this key of a GGUF file.
  static bool has_key(std::string_view key);
  /// Throws UserError, naming `source`, for a value of the wrong kind.
  static GenerationSettings read(const io::Metadata& metadata, const std::string& source);
  void write(io::Metadata& metadata) const;

  /// Gives each option that is kModelDefault the model's value, or where it has none, ours.
  GenerateOptions complete(GenerateOptions options) const;
  /// Throws UserError if a reply with these options, which `complete` gave, would have to ignore an unsupported
  /// setting.
  void check_supported(const GenerateOptions& options) const;
};

}  // namespace planish::text
