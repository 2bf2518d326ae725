#include "compiler/driver/replay.h"

#include "ir/graph/attention.h"
#include "ir/graph/ops.h"
#include "ir/graph/sequences.h"
#include "ir/graph/update_cache.h"

namespace planish::compiler {
namespace {

/// Kernels clamp every position that they read at, so a bad input can harm only through what outlasts the run. That is
/// a cache that the caller keeps, or a page. Writing pages is safe where the sequence inputs alone give the places,
/// since the runtime makes those or has looked at them. Slots are written after the verdicts in any case.
bool needs_checks_first(const graph::Node* node) {
  if (node->op == &ops::kUpdateCache) return true;
  if (node->op != &ops::kWriteRows || ops::state_type(node->output()).pool == graph::StatePool::slots) return false;
  const std::vector<graph::Value> places(node->inputs.begin() + 2, node->inputs.end());
  return std::ranges::any_of(ancestors(places), [](const graph::Node* source) {
    return source->op == &ops::kInput || source->op == &ops::kState;
  });
}

/// The runtime moves a verdict's temporary, which therefore must serve nothing else.
bool has_own_temporary(const kernels::Program& program, const kernels::command::Measure& measure) {
  const int temporary = measure.from.buffer.index;
  return measure.from.is_temporary() && program.temporaries[temporary].bytes == size_of(ElementType::i64) &&
         std::ranges::count(program.outputs, temporary) == 0;
}

bool counts_pages(const Dim& size) {
  return size.depends_on(size_name_of(graph::StatePool::pages)) ||
         size.depends_on(size_name_of(graph::StatePool::window_pages));
}

bool spans_pages(graph::Value value) {
  return std::ranges::any_of(value.shape(),
                             [](const Dim& size) { return counts_pages(size) || size.depends_on(graph::kBlockCount); });
}

/// Views, lookups and paged attention reach only the pages and columns that they are sent to.
bool may_see_spare_pages(const graph::Node* node) {
  if (node->op == &ops::kSizes) return std::ranges::any_of(node->get(ops::kSizesAttr), counts_pages);
  if (node->op->kind == graph::OpKind::view) return false;
  if (node->op == &ops::kAttention && ops::attention_operands(*node).block_table) return false;
  const bool indexes_first = node->op == &ops::kTake || node->op == &ops::kWriteRows;
  return std::any_of(node->inputs.begin() + (indexes_first ? 1 : 0), node->inputs.end(), spans_pages);
}

std::set<int> temporaries_of(const kernels::Step& step) {
  std::set<int> temporaries;
  for (const kernels::Address& address : step.addresses) {
    if (address.is_temporary()) temporaries.insert(address.buffer.index);
  }
  return temporaries;
}

/// The steps whose results lead only to the `unread` temporaries. The program's commands are a straight line.
std::set<int> steps_only_for(const kernels::Program& program, std::set<int> unread, std::set<int> needed) {
  // A step writes its first address, and may write any temporary that no step before it has touched.
  std::map<int, int> first_steps;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    for (const int temporary : temporaries_of(program.steps[number])) first_steps.emplace(temporary, number);
  }
  std::set<int> steps;
  for (auto number = static_cast<int>(program.steps.size()); number-- > 0;) {
    const kernels::Step& step = program.steps[number];
    if (step.addresses.empty()) continue;
    const int result = step.addresses[0].is_temporary() ? step.addresses[0].buffer.index : -1;
    const std::set<int> touched = temporaries_of(step);
    const auto is_needed_result = [&](int temporary) {
      return needed.contains(temporary) && (temporary == result || first_steps.at(temporary) == number);
    };
    const bool is_needless = unread.contains(result) && std::ranges::none_of(touched, is_needed_result);
    if (is_needless) steps.insert(number);
    (is_needless ? unread : needed).insert(touched.begin(), touched.end());
  }
  return steps;
}

}  // namespace

std::set<std::string> launch_sizes(const kernels::Program& program) {
  std::set<std::string> names;
  for (const kernels::Step& step : program.steps) {
    names.insert(step.sizes.begin(), step.sizes.end());
    for (const kernels::Address& address : step.addresses) address.offset.collect_symbols(names);
  }
  for (const kernels::Temporary& temporary : program.temporaries) temporary.bytes.collect_symbols(names);
  return names;
}

std::vector<kernels::command::Measure> deferred_verdicts(const EntryBody& body) {
  namespace command = kernels::command;
  const kernels::Program& program = body.programs[0];
  std::set<std::string> used = launch_sizes(program);
  for (const graph::NamedValue& output : body.graph->outputs()) {
    for (const Dim& size : output.value.shape()) size.collect_symbols(used);
  }
  std::vector<command::Measure> verdicts;
  std::set<int> temporaries;
  for (const auto& [action] : program.commands) {
    if (std::holds_alternative<command::CallKernel>(action) || std::holds_alternative<command::Require>(action))
      continue;
    const auto* measure = std::get_if<command::Measure>(&action);
    if (!measure || used.contains(measure->size) || !has_own_temporary(program, *measure) ||
        !temporaries.insert(measure->from.buffer.index).second)
      return {};
    verdicts.push_back(*measure);
  }
  if (verdicts.empty() || std::ranges::any_of(live_nodes(*body.graph), needs_checks_first)) return {};
  return verdicts;
}

SettledChecks settled_checks(const EntryBody& body) {
  const kernels::Program& program = body.programs[0];
  const std::set<std::string> faults = ops::faults_of_unsound_rows(*body.graph);
  SettledChecks settled;
  std::set<int> unread;
  std::set<int> needed(program.outputs.begin(), program.outputs.end());
  for (const kernels::command::Measure& verdict : deferred_verdicts(body)) {
    std::set<int> readers;
    for (int i = 0; i < std::ssize(program.requirements); ++i) {
      if (program.requirements[i].non_negative.depends_on(verdict.size)) readers.insert(i);
    }
    const bool is_settled =
        std::ranges::all_of(readers, [&](int reader) { return faults.contains(program.requirements[reader].message); });
    if (is_settled) settled.requirements.merge(readers);
    (is_settled ? unread : needed).insert(verdict.from.buffer.index);
  }
  settled.steps = steps_only_for(program, std::move(unread), std::move(needed));
  return settled;
}

bool ignores_spare_pages(const graph::Graph& graph) {
  std::vector<graph::Value> results;
  for (const graph::NamedValue& output : graph.outputs()) results.push_back(output.value);
  if (std::ranges::any_of(results, spans_pages)) return false;
  for (const graph::Node& node : graph.nodes()) {
    if (node.op == &ops::kCommitState) results.push_back(node.inputs[0]);
  }
  return std::ranges::none_of(ancestors(results), may_see_spare_pages);
}

}  // namespace planish::compiler
