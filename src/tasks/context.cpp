#include "tasks/context.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace planish::tasks {
namespace {

/// Enough rows to hide the reading of the weights, and few enough to keep a run's memory small.
constexpr std::int64_t kTokensInRun = 256;
/// Each takes the memory of the recurrent state, or of a window.
constexpr std::int64_t kCheckpoints = 8;
/// Reading fewer again costs less than a further run and a checkpoint.
constexpr std::int64_t kFewTokens = 16;
constexpr std::int64_t kReplyTokensBetweenCheckpoints = 1024;

bool has_checkpoints(const planish_api& api) { return api.size > offsetof(planish_api, find_prefix); }

bool overwrites_past(const planish_api& api) {
  return has_checkpoints(api) &&
         std::ranges::any_of(std::span(api.info->states, api.info->num_states), [](const planish_state_info* state) {
           return state->pool == PLANISH_SLOTS || state->window > 0;
         });
}

}  // namespace

Context::Context(const run::Library& library, int threads, std::int64_t length, RopeScaling scaling)
    : library_(library),
      session_(library, threads, has_checkpoints(library.api()) ? PLANISH_SESSION_WINDOW_POOL : 0),
      length_(length),
      scaling_(scaling) {}

std::int64_t Context::shortest_alike(std::int64_t length) const {
  if (scaling_.dynamic_beyond > 0 && length > scaling_.dynamic_beyond) return length;
  return scaling_.long_beyond > 0 && length > scaling_.long_beyond ? scaling_.long_beyond + 1 : 0;
}

std::int64_t Context::count_shared(std::span<const text::Token> tokens) const {
  if (shortest_alike(std::ssize(tokens)) != held_like_) return 0;
  return std::clamp<std::int64_t>(std::ssize(tokens) - 1, 0, std::ranges::mismatch(held_, tokens).in1 - held_.begin());
}

std::int64_t Context::shared_start(std::span<const text::Token> tokens) const {
  return prefix_within(count_shared(tokens));
}

std::int64_t Context::prefix_within(std::int64_t count) const {
  if (has_checkpoints(library_.api())) library_.check(library_.api().find_prefix(session_.handle(), count, &count));
  return count;
}

/// A later prompt tends to part from this one where the last did, or else within it or at its end. It seldom does so
/// within the reply.
void Context::checkpoint_before(std::int64_t rows) {
  const std::int64_t length = std::ssize(held_);
  const bool borders_prompt = std::max(std::exchange(last_rows_, rows), rows) > 1;
  const bool follows_turn = turn_end_ > 0 && length > turn_end_;
  const bool is_fork = length == fork_ || length == turn_end_;
  if (overwrites_past(library_.api()) &&
      (is_fork || (borders_prompt && !follows_turn) || length % kReplyTokensBetweenCheckpoints == 0))
    library_.check(library_.api().checkpoint_state(session_.handle(), kCheckpoints, is_fork ? 1 : 0));
}

std::int64_t Context::end_of_run(std::int64_t length) const {
  std::int64_t end = std::ssize(held_) + kTokensInRun;
  for (const std::int64_t stop : {fork_, turn_end_}) {
    if (stop > std::ssize(held_) && overwrites_past(library_.api())) end = std::min(end, stop);
  }
  // A run takes its frequencies from where it ends, so the first must reach far enough.
  return std::min(length, std::max(end, shortest_alike(length)));
}

void Context::cancel() noexcept {
  is_cancelled_ = true;
  library_.api().cancel(session_.handle());
}

bool Context::run() {
  const planish_api& api = library_.api();
  std::vector<double> seconds(profile ? api.info->num_steps : 0);
  // The session may still hold a cancellation that came too late for an earlier call.
  while (!is_cancelled_) {
    const planish_status status =
        profile ? api.run_profiled(session_.handle(), seconds.data()) : api.run(session_.handle());
    if (status == PLANISH_CANCELLED) continue;
    library_.check(status);
    if (profile) profile->resize(seconds.size());
    for (std::size_t step = 0; step < seconds.size(); ++step) (*profile)[step] += seconds[step];
    return true;
  }
  return false;
}

bool Context::evaluate(std::span<const text::Token> tokens, std::int64_t first_wanted, const Logits& use) {
  if (std::ssize(tokens) > length_) {
    throw UserError("the prompt has {} tokens, and the model's context holds {}; shorten it", tokens.size(), length_);
  }
  const std::int64_t shortest = shortest_alike(std::ssize(tokens));
  // Under dynamic scaling, each token of a reply leaves the earlier keys as they are, as it does in transformers.
  const bool extends_reply = std::exchange(is_in_call_, true) && scaling_.dynamic_beyond > 0 && shortest > 0 &&
                             std::ranges::equal(held_, tokens.first(tokens.size() - 1));
  const std::int64_t shared = extends_reply ? std::ssize(held_) : count_shared(tokens);
  const bool parts = shared < std::ssize(held_);
  truncate(prefix_within(std::min(shared, first_wanted)));
  fork_ = parts ? (shared - std::ssize(held_) < kFewTokens ? std::ssize(held_) : shared) : 0;
  held_like_ = extends_reply ? -1 : shortest;
  library_.check(library_.api().truncate_state(session_.handle(), std::ssize(held_)));
  const std::int64_t size = vocabulary_size();
  for (const text::Token token : tokens.subspan(held_.size())) {
    if (token < 0 || token >= size) throw UserError("there is no token {}; expected 0 to {}", token, size - 1);
  }
  while (held_.size() < tokens.size()) {
    const std::int64_t start = std::ssize(held_);
    const auto part = tokens.subspan(start, end_of_run(std::ssize(tokens)) - start);
    const std::int64_t skipped = std::clamp<std::int64_t>(first_wanted - start, 0, std::ssize(part));
    Extents wanted(part.size() - skipped);
    std::iota(wanted.begin(), wanted.end(), skipped);
    session_.set_inputs(
        {{"tokens", HostTensor::of(ElementType::i64, {std::ssize(part)}, Extents(part.begin(), part.end()))},
         {"logits_at", HostTensor::of(ElementType::i64, {std::ssize(wanted)}, wanted)}});
    checkpoint_before(std::ssize(part));
    if (!run()) return false;
    held_.insert(held_.end(), part.begin(), part.end());
    planish_tensor logits;
    library_.check(library_.api().get_output(session_.handle(), 0, &logits));
    for (std::int64_t row = 0; row < std::ssize(wanted); ++row)
      use(start + skipped + row, {static_cast<const float*>(logits.data) + row * size, static_cast<std::size_t>(size)});
  }
  return true;
}

}  // namespace planish::tasks
