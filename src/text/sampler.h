#pragma once

#include <span>

#include "base/random.h"
#include "text/generation.h"

namespace planish::text {

/// Chooses the tokens of one reply. The model's biases come first, then the repeat penalty, the model's bans,
/// temperature, top-k, top-p and min-p, as in transformers.
class Sampler {
 public:
  struct Candidate {
    Token token;
    double weight;
  };

  /// `ends` are the tokens that end a reply. Throws UserError for an option that is out of range, or a setting that
  /// cannot be followed.
  explicit Sampler(const GenerateOptions& options, GenerationSettings settings = {}, Tokens ends = {});

  /// The options, with a value for each that was left to the model.
  const GenerateOptions& options() const { return options_; }

  /// What may follow `history`, with probabilities. Throws UserError if a logit is NaN.
  std::vector<Candidate> candidates(std::span<const float> logits, std::span<const Token> history) const;
  Token sample(std::span<const float> logits, std::span<const Token> history);

 private:
  /// The logits after biases, penalty and bans. Empty if none of them applies.
  std::vector<float> adjusted(std::span<const float> logits, std::span<const Token> history) const;
  Tokens banned(std::span<const Token> history) const;

  GenerateOptions options_;
  GenerationSettings settings_;
  Tokens ends_;
  std::int64_t drawn_ = 0;
  Random random_;
};

}  // namespace planish::text
