#pragma once

#include <span>

#include "base/random.h"
#include "planish/language.h"
#include "text/vocabulary.h"

namespace planish::text {

/// Chooses tokens. The repeat penalty comes first, then temperature, top-k, top-p and min-p, as in transformers.
class Sampler {
 public:
  struct Candidate {
    Token token;
    double weight;
  };

  /// Throws UserError for an option that is out of range.
  explicit Sampler(const GenerateOptions& options);

  /// What may follow `history`, with probabilities. Throws UserError if a logit is NaN.
  std::vector<Candidate> candidates(std::span<const float> logits, std::span<const Token> history) const;
  Token sample(std::span<const float> logits, std::span<const Token> history);

 private:
  GenerateOptions options_;
  Random random_;
};

}  // namespace planish::text
