#include "compiler/parameters.h"

#include <cstring>

#include "base/random.h"
#include "graph/interpreter.h"
#include "target/target.h"

namespace planish::compiler {

Parameters::Parameters(const graph::Graph& graph, const std::vector<kernels::Program>& programs) {
  for (const kernels::Program& program : programs) {
    std::ranges::copy_if(program.weights, std::back_inserter(weights_),
                         [&](graph::Value weight) { return spans_.try_emplace(key_of(weight)).second; });
  }
  std::int64_t end = sizeof header_;
  std::vector<graph::Value> outputs;
  for (const graph::NamedValue& output : graph.outputs()) outputs.push_back(output.value);
  std::string recipes = print_computation(outputs);
  for (const graph::Value weight : weights_) {
    const auto bytes = static_cast<std::int64_t>(byte_size(weight.dtype(), evaluate(weight.shape(), {})));
    spans_[key_of(weight)] = {round_up(end, kCacheLineBytes), bytes};
    end = span_of(weight).offset + bytes;
    recipes += print_computation(std::vector{weight});
  }
  std::memcpy(header_.magic, PLANISH_PARAMETERS_MAGIC, sizeof header_.magic);
  header_.version = kPlanishParametersVersion;
  header_.layout = stable_hash(recipes);
  header_.size = end;
}

void Parameters::write(AtomicFile& file) const {
  file.write(std::as_bytes(std::span(&header_, 1)));
  std::int64_t end = sizeof header_;
  for (const graph::Value weight : weights_) {
    const planish_span span = span_of(weight);
    file.write(std::string(span.offset - end, '\0'));
    file.write(precompute(weight).buffer().bytes());
    end = span.offset + span.bytes;
  }
}

}  // namespace planish::compiler
