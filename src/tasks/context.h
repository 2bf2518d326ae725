#pragma once

#include <atomic>
#include <functional>

#include "run/library.h"
#include "text/vocabulary.h"

namespace planish::tasks {

/// The sequence lengths beyond which RoPE uses other frequencies for every position, or 0. A KV cache that was filled
/// on one side of such a length is of no use on the other.
struct RopeScaling {
  std::int64_t long_beyond = 0;     ///< LongRoPE has one other set of frequencies.
  std::int64_t dynamic_beyond = 0;  ///< Dynamic NTK scaling has another for each length.
};

/// A session of a language model, and the tokens that its KV cache holds.
class Context {
 public:
  using Logits = std::function<void(std::int64_t position, std::span<const float> logits)>;

  Context(const run::Library& library, int threads, std::int64_t length, RopeScaling scaling);

  std::int64_t length() const { return length_; }
  std::int64_t vocabulary_size() const { return library_.api().info->outputs[0]->shape[1]; }
  /// How many of the first `tokens` need not be read again for the logits of the last.
  std::int64_t shared_start(std::span<const text::Token> tokens) const;

  /// Keeps at most `count` tokens in the KV cache.
  void truncate(std::int64_t count) { held_.resize(std::min(std::ssize(held_), count)); }

  /// Makes the cache hold `tokens`, and calls `use` for each position from `first_wanted` on. Returns false if it was
  /// cancelled. Throws UserError for too many tokens, or one that is not in the vocabulary.
  bool evaluate(std::span<const text::Token> tokens, std::int64_t first_wanted, const Logits& use);

  void cancel() noexcept;
  /// Starts a call: forgets that it was cancelled, and that it was making a reply. A `turn_end` that is not 0 is a
  /// length at which the next call's tokens may part from this one's, and which therefore gets a checkpoint.
  void resume(std::int64_t turn_end) {
    turn_end_ = turn_end;
    is_cancelled_ = false;
    is_in_call_ = false;
  }

  /// While this is set, each run adds its steps' seconds to it.
  std::vector<double>* profile = nullptr;

 private:
  bool run();
  std::int64_t count_shared(std::span<const text::Token> tokens) const;
  /// The most tokens, up to `count`, that the session can go back to.
  std::int64_t prefix_within(std::int64_t count) const;
  void checkpoint_before(std::int64_t rows);
  /// The length at which the next run ends, on the way to `length` tokens.
  std::int64_t end_of_run(std::int64_t length) const;
  /// The least length whose RoPE frequencies are those of a sequence of `length` tokens.
  std::int64_t shortest_alike(std::int64_t length) const;

  const run::Library& library_;
  run::Session session_;
  std::int64_t length_;
  RopeScaling scaling_;
  text::Tokens held_;
  std::int64_t held_like_ = 0;  ///< `shortest_alike` for the cache, or -1 if its positions differ in that.
  std::int64_t turn_end_ = 0;
  std::int64_t fork_ = 0;       ///< Where this call's tokens part from the last one's, or 0.
  std::int64_t last_rows_ = 0;  ///< The number of tokens in the last run.
  bool is_in_call_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace planish::tasks
