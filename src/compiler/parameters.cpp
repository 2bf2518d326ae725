#include "compiler/parameters.h"

#include <cstring>

#include "base/random.h"
#include "graph/interpreter.h"
#include "target/target.h"

namespace planish::compiler {

Parameters::Parameters(const graph::Graph& graph, std::vector<graph::Value> weights) : weights_(std::move(weights)) {
  std::int64_t end = sizeof header_;
  std::vector<graph::Value> outputs;
  for (const graph::NamedValue& output : graph.outputs()) outputs.push_back(output.value);
  std::string recipes = print_computation(outputs);
  for (const graph::Value weight : weights_) {
    const auto bytes = static_cast<std::int64_t>(byte_size(weight.dtype(), evaluate(weight.shape(), {})));
    spans_.push_back({round_up(end, kCacheLineBytes), bytes});
    end = spans_.back().offset + bytes;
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
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    file.write(std::string(spans_[i].offset - end, '\0'));
    file.write(precompute(weights_[i]).buffer().bytes());
    end = spans_[i].offset + spans_[i].bytes;
  }
}

}  // namespace planish::compiler
