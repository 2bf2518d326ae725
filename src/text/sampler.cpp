#include "text/sampler.h"

#include <cmath>
#include <numeric>
#include <random>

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

/// In order. Most logits cost one comparison, which matters beside a small model's few milliseconds for a token.
Candidates likeliest(std::span<const float> logits, std::size_t count) {
  count = std::min(count, logits.size());
  Candidates kept;
  const auto prune = [&] {
    std::ranges::sort(kept, is_likelier);
    kept.resize(count);
  };
  float floor = std::numeric_limits<float>::quiet_NaN();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= floor) continue;
    if (std::isnan(logits[token])) throw UserError("the model's logits are not numbers; its file may be damaged");
    kept.push_back({token, std::clamp<double>(logits[token], -1e30, 1e30)});
    if (kept.size() < 2 * count) continue;
    prune();
    floor = static_cast<float>(kept.back().weight);
  }
  prune();
  return kept;
}

void normalize(Candidates& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.weight;
  for (auto& candidate : candidates) candidate.weight /= total;
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options)
    : options_(options), random_(options.seed ? *options.seed : std::random_device()()) {
  require(options.temperature >= 0 && std::isfinite(options.temperature), "temperature", options.temperature,
          "0 or more");
  require(options.top_k >= 0, "top_k", static_cast<double>(options.top_k), "a count, or 0 for all");
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", options.top_p, "0 to 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "0 to 1");
  require(options.repeat_penalty > 0 && std::isfinite(options.repeat_penalty), "repeat_penalty", options.repeat_penalty,
          "more than 0, where 1 is none");
  require(options.repeat_window >= 0, "repeat_window", static_cast<double>(options.repeat_window),
          "a count, or 0 for all");
}

Candidates Sampler::candidates(std::span<const float> logits, std::span<const Token> history) const {
  if (options_.repeat_window > 0) history = history.last(std::min<std::size_t>(history.size(), options_.repeat_window));
  std::vector<float> penalised;
  if (options_.repeat_penalty != 1) {
    penalised.assign(logits.begin(), logits.end());
    const auto penalty = static_cast<float>(options_.repeat_penalty);
    for (const Token token : history) penalised[token] = logits[token] * (logits[token] < 0 ? penalty : 1 / penalty);
    logits = penalised;
  }
  if (options_.temperature == 0) return {{likeliest(logits, 1)[0].token, 1}};

  Candidates all = likeliest(logits, options_.top_k > 0 ? options_.top_k : logits.size());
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
