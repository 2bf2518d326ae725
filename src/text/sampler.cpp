#include "text/sampler.h"

#include <algorithm>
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

void check_ranges(const GenerateOptions& options) {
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

bool is_likelier(const Sampler::Candidate& a, const Sampler::Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

/// The `count` likeliest tokens, in order. Most logits cost one comparison, which matters beside a small model's decode
/// step.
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

Sampler::Sampler(const GenerateOptions& options, GenerationSettings settings, Tokens ends)
    : options_(settings.complete(options)),
      settings_(std::move(settings)),
      ends_(std::move(ends)),
      random_(options.seed ? *options.seed : std::random_device()()) {
  check_ranges(options_);
  settings_.check_supported(options_);
}

Tokens Sampler::banned(std::span<const Token> history) const {
  Tokens tokens = settings_.suppressed;
  if (drawn_ == 0) std::ranges::copy(settings_.suppressed_first, std::back_inserter(tokens));
  if (drawn_ < settings_.min_new_tokens || std::ssize(history) < settings_.min_length)
    std::ranges::copy(ends_, std::back_inserter(tokens));
  if (const std::int64_t length = settings_.no_repeat_ngram; length > 0) {
    for (std::int64_t start = 0; start + length <= std::ssize(history); ++start) {
      if (std::ranges::equal(history.subspan(start, length - 1), history.last(length - 1)))
        tokens.push_back(history[start + length - 1]);
    }
  }
  return tokens;
}

std::vector<float> Sampler::adjusted(std::span<const float> logits, std::span<const Token> history) const {
  const Tokens bans = banned(history);
  if (bans.empty() && settings_.biases.empty() && options_.repeat_penalty == 1) return {};
  std::vector<float> result(logits.begin(), logits.end());
  // A file may name tokens that the model does not have.
  const auto exists = [&](Token token) { return token >= 0 && token < std::ssize(logits); };
  for (const auto& [tokens, amount] : settings_.biases) {
    const std::span before(tokens.data(), tokens.size() - 1);
    if (exists(tokens.back()) && before.size() <= history.size() &&
        std::ranges::equal(before, history.last(before.size())))
      result[tokens.back()] += amount;
  }
  if (options_.repeat_penalty != 1) {
    if (options_.repeat_window > 0)
      history = history.last(std::min<std::size_t>(history.size(), options_.repeat_window));
    const auto penalty = static_cast<float>(options_.repeat_penalty);
    std::vector<bool> is_penalised(logits.size());
    for (const Token token : history) {
      if (!is_penalised[token]) result[token] = result[token] < 0 ? result[token] * penalty : result[token] / penalty;
      is_penalised[token] = true;
    }
  }
  for (const Token token : bans) {
    if (exists(token)) result[token] = -std::numeric_limits<float>::infinity();
  }
  return result;
}

Candidates Sampler::candidates(std::span<const float> logits, std::span<const Token> history) const {
  const std::vector<float> changed = adjusted(logits, history);
  if (!changed.empty()) logits = changed;
  if (options_.temperature == 0) return {{likeliest(logits, 1)[0].token, 1}};

  Candidates all = likeliest(logits, options_.top_k > 0 ? options_.top_k : logits.size());
  const double highest = all[0].weight;
  const double temperature = settings_.scales_last ? 1 : options_.temperature;
  for (Candidate& candidate : all) candidate.weight = std::exp((candidate.weight - highest) / temperature);
  normalize(all);
  std::size_t kept = 1;
  for (double covered = all[0].weight; kept < all.size(); covered += all[kept++].weight) {
    if ((options_.top_p < 1 && covered >= options_.top_p) || all[kept].weight < options_.min_p * all[0].weight) break;
  }
  all.resize(kept);
  if (settings_.scales_last) {
    const double most = all[0].weight;
    for (Candidate& candidate : all) candidate.weight = std::pow(candidate.weight / most, 1 / options_.temperature);
  }
  normalize(all);
  return all;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
  const Candidates choices = candidates(logits, history);
  ++drawn_;
  double point = static_cast<double>(random_.next() >> 11) * 0x1p-53;
  for (const auto& [token, probability] : choices) {
    point -= probability;
    if (point < 0) return token;
  }
  return choices[0].token;
}

}  // namespace planish::text
