#include "verify/observed_run.h"

#include "base/error.h"
#include "base/random.h"
#include "ir/graph/interpreter.h"
#include "runtime/core/program.h"

namespace planish::verify {
namespace {

bool context_holds(const graph::Graph& model, std::int64_t tokens) {
  try {
    bind_sizes(model, {std::pair(ElementType::i64, Extents{tokens}), std::pair(ElementType::i64, Extents{1})});
    return true;
  } catch (const UserError&) {
    return false;
  }
}

bool is_state(const kernels::Trace& trace) { return trace.value.is(ops::kWriteRows); }

}  // namespace

TrialInputs decode_step(const graph::Graph& model) {
  Random random(0);
  const std::int64_t vocabulary = model.outputs().at(0).value.dim(1).constant();
  const auto inputs_for = [&](std::int64_t count) -> std::vector<NamedTensor> {
    Extents tokens(count);
    for (std::int64_t& token : tokens) token = random.below(vocabulary);
    return {{"tokens", HostTensor::of(ElementType::i64, {count}, tokens)},
            {"logits_at", HostTensor::of(ElementType::i64, {1}, Extents{count - 1})}};
  };
  TrialInputs trial(inputs_for(1));
  // Five pages are enough for attention to split them between tasks. The lengths are odd, because LongRoPE refuses a
  // step across its original context, which is even.
  for (const std::int64_t length : {259, 131, 67, 35, 19, 11, 5, 1}) {
    if (!context_holds(model, length + 1)) continue;
    trial.prefill = inputs_for(length);
    break;
  }
  return trial;
}

std::vector<NamedTensor> ObservedRun::results_of(const std::vector<kernels::Trace>& traces) const {
  auto copy = outputs.end() - (std::ssize(traces) - std::ranges::count_if(traces, is_state));
  std::vector<NamedTensor> results;
  results.reserve(traces.size());
  for (const kernels::Trace& trace : traces) {
    results.push_back(
        is_state(trace) ? *std::ranges::find(states, ops::state_type(trace.value).name, &NamedTensor::name) : *copy++);
  }
  return results;
}

ObservedRun observe_run(const run::Library& library, const TrialInputs& trial, int threads) {
  run::Session session(library, threads, kPlanishSessionRepeatable);
  ObservedRun observed;
  if (!trial.prefill.empty()) {
    session.set_inputs(trial.prefill);
    session.run();
    library.check(library.api().state_length(session.handle(), &observed.before.length));
    for (const graph::StatePool pool : graph::kStatePools) {
      library.check(library.api().pool_size(session.handle(), static_cast<std::int64_t>(pool),
                                            &observed.before.pool_sizes[pool]));
    }
    for (const auto& [name, tensor] : session.states()) observed.before.tensors[name] = tensor;
  }
  session.set_inputs(trial.inputs);
  session.run();
  observed.outputs = session.outputs();
  observed.states = session.states();
  return observed;
}

}  // namespace planish::verify
