#include "text/sampler.h"

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "base/error.h"

namespace planish::text {
namespace {

using Candidates = std::vector<Sampler::Candidate>;

void require(bool holds, std::string_view name, double value, std::string_view expected) {
  if (!holds) throw UserError("{} is {}; expected {}", name, value, expected);
}

bool is_likelier(const Sampler::Candidate& a, const Sampler::Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

void normalize(Candidates& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.weight;
  for (auto& candidate : candidates) candidate.weight /= total;
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : options_(options), random_(options.seed ? *options.seed : std::random_device()()) {
  require(options.temperature >= 0 && std::isfinite(options.temperature), "temperature", options.temperature, "0 or more");
  require(options.top_k >= 0, "top_k", static_cast<double>(options.top_k), "a count, or 0 for all");
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "0 to 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "0 to 1");
  require(options.repeat_penalty > 0 && std::isfinite(options.repeat_penalty), "repeat_penalty", options.repeat_penalty,
          "more than 0, where 1 is none");
  require(options.repeat_window >= 0, "repeat_window", static_cast<double>(options.repeat_window), "a count, or 0 for all");
}

Candidates Sampler::candidates(std::span<const float> logits, std::span<const Token> history) const {
  Candidates all(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (std::isnan(logits[token])) throw UserError("the model's logits are not numbers; its file may be damaged");
    all[token] = {token, std::clamp<double>(logits[token], -1e30, 1e30)};
  }
  if (options_.repeat_window > 0) history = history.last(std::min<std::size_t>(history.size(), options_.repeat_window));
  if (options_.repeat_penalty == 1) history = {};
  for (const Token token : std::set(history.begin(), history.end())) {
    double& logit = all[token].weight;
    logit = logit < 0 ? logit * options_.repeat_penalty : logit / options_.repeat_penalty;
  }
  if (options_.temperature == 0) return {{std::ranges::min(all, is_likelier).token, 1}};

  const std::int64_t count = options_.top_k > 0 ? std::min(options_.top_k, std::ssize(all)) : std::ssize(all);
  std::ranges::partial_sort(all, all.begin() + count, is_likelier);
  all.resize(count);
  const double highest = all[0].weight;
  for (Candidate& candidate : all) candidate.weight = std::exp((candidate.weight - highest) / options_.temperature);
  normalize(all);
  std::size_t kept = 1;
  for (double covered = all[0].weight; kept < all.size(); covered += all[kept++].weight) {
    if ((options_.top_p < 1 && covered >= options_.top_p) || all[kept].weight < options_.min_p * all[0].weight) break;
  }
  all.resize(kept);
  normalize(all);
  return all;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
  const Candidates choices = candidates(logits, history);
  double point = static_cast<double>(random_.next() >> 11) * 0x1p-53;
  for (const auto& [token, probability] : choices) {
    point -= probability;
    if (point < 0) return token;
  }
  return choices[0].token;
}

}  // namespace planish::text
