#include "tasks/context.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace planish::tasks {
namespace {

/// Enough rows to hide the reading of the weights, and few enough to keep a run's memory small.
constexpr std::int64_t kTokensInRun = 256;

}  // namespace

Context::Context(const run::Library& library, int threads, std::int64_t length, RopeScaling scaling)
    : library_(library), session_(library, threads), length_(length), scaling_(scaling) {}

std::int64_t Context::shortest_alike(std::int64_t length) const {
  if (scaling_.dynamic_beyond > 0 && length > scaling_.dynamic_beyond) return length;
  return scaling_.long_beyond > 0 && length > scaling_.long_beyond ? scaling_.long_beyond + 1 : 0;
}

std::int64_t Context::shared_start(std::span<const text::Token> tokens) const {
  if (shortest_alike(std::ssize(tokens)) != held_like_) return 0;
  return std::ranges::mismatch(held_, tokens).in1 - held_.begin();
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
  truncate(std::min(extends_reply ? std::ssize(held_) : shared_start(tokens), first_wanted));
  held_like_ = extends_reply ? -1 : shortest;
  library_.check(library_.api().truncate_state(session_.handle(), std::ssize(held_)));
  const std::int64_t size = vocabulary_size();
  for (const text::Token token : tokens.subspan(held_.size())) {
    if (token < 0 || token >= size) throw UserError("there is no token {}; expected 0 to {}", token, size - 1);
  }
  while (held_.size() < tokens.size()) {
    const std::int64_t start = std::ssize(held_);
    // A run takes its frequencies from where it ends, so the first must reach far enough.
    const auto part =
        tokens.subspan(start, std::min(std::ssize(tokens) - start, std::max(kTokensInRun, shortest - start)));
    const std::int64_t skipped = std::clamp<std::int64_t>(first_wanted - start, 0, std::ssize(part));
    Extents wanted(part.size() - skipped);
    std::iota(wanted.begin(), wanted.end(), skipped);
    session_.set_inputs(
        {{"tokens", HostTensor::of(ElementType::i64, {std::ssize(part)}, Extents(part.begin(), part.end()))},
         {"logits_at", HostTensor::of(ElementType::i64, {std::ssize(wanted)}, wanted)}});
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
