#include "compiler/codegen/parallel_emitter.h"

#include <utility>

#include "base/error.h"

namespace planish::codegen {
namespace {

/// LLVM takes about a tenth of a millisecond for a statement, and a few milliseconds to set itself up for a part.
constexpr std::size_t kFewestStatements = 1000;
/// Parts double in size after this many, since each holds a file descriptor during the link.
constexpr std::size_t kPartsOfOneSize = 16;

std::size_t count_statements(const loop::Block& block) {
  std::size_t count = block.size();
  for (const loop::Stmt& statement : block) {
    if (const auto* inner = std::get_if<loop::For>(&statement.node)) count += count_statements(inner->body);
    if (const auto* branch = std::get_if<loop::If>(&statement.node))
      count += count_statements(branch->then) + count_statements(branch->otherwise);
  }
  return count;
}

}  // namespace

ParallelEmitter::ParallelEmitter(std::string entry, const Target& target, std::set<std::string> portable)
    : entry_(std::move(entry)), target_(target), portable_(std::move(portable)) {}

bool ParallelEmitter::is_part_full() const {
  return statements_ >= kFewestStatements << (objects_.size() / kPartsOfOneSize);
}

void ParallelEmitter::add_early(const loop::Function& function) {
  waiting_.push_back(function);
  statements_ += count_statements(function.body);
  if (!is_part_full()) return;
  const loop::IrModule& module =
      modules_.emplace_back(loop::IrModule{.functions = std::exchange(waiting_, {}), .entry = entry_});
  start(module, {0, module.functions.size(), false});
}

void ParallelEmitter::add_rest(loop::IrModule module) {
  const loop::IrModule& whole = modules_.emplace_back(std::move(module));
  const std::size_t count = whole.functions.size();
  const std::size_t num_early = num_started_ + waiting_.size();
  PLANISH_CHECK(whole.entry == entry_ && num_early <= count);
  // Neighbours stay together, so the linked code is in the order in which it runs.
  for (std::size_t end = num_early + 1; end < count; ++end) {
    statements_ += count_statements(whole.functions[end - 1].body);
    if (is_part_full()) start(whole, {num_started_, end, false});
  }
  start(whole, {num_started_, count, true});
}

void ParallelEmitter::start(const loop::IrModule& module, ModulePart part) {
  num_started_ += part.end - part.first;
  statements_ = 0;
  tasks_.add([this, &module, part, &object = objects_.emplace_back()] {
    object = emit_part(module, part, target_, portable_);
  });
}

std::vector<std::string> ParallelEmitter::finish() {
  tasks_.finish();
  return {std::make_move_iterator(objects_.begin()), std::make_move_iterator(objects_.end())};
}

}  // namespace planish::codegen
