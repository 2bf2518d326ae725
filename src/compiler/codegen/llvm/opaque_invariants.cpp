#include "compiler/codegen/llvm/opaque_invariants.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Instructions.h>

namespace planish::codegen {
namespace {

bool is_index_or_address(const llvm::Value& value) {
  return value.getType()->isPointerTy() || value.getType()->isIntegerTy(64);
}

/// Accesses that differ by a constant must keep their common base, so that they share its register.
llvm::Value* without_displacement(llvm::Value* value) {
  const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(value);
  return step && step->hasAllConstantIndices() ? without_displacement(step->getOperand(0)) : value;
}

/// Returns whether `value` takes many operations to compute from a free size. A size shows as a load of an i64, since a
/// task reads the sizes from its closure.
bool is_long_formula_of_sizes(llvm::Instruction& value) {
  constexpr std::size_t kFewestOperations = 10;
  llvm::SmallSetVector<llvm::Instruction*, 32> formula;
  formula.insert(&value);
  bool has_size = false;
  for (std::size_t next = 0; next < formula.size(); ++next) {
    llvm::Instruction* operation = formula[next];
    has_size |= llvm::isa<llvm::LoadInst>(operation) && operation->getType()->isIntegerTy(64);
    if (has_size && formula.size() >= kFewestOperations) return true;
    if (llvm::isa<llvm::LoadInst, llvm::PHINode>(operation)) continue;
    for (llvm::Value* operand : operation->operands()) {
      if (auto* source = llvm::dyn_cast<llvm::Instruction>(operand)) formula.insert(source);
    }
  }
  return false;
}

void collect_invariants(const llvm::Loop& loop, llvm::SetVector<llvm::Instruction*>& invariants) {
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& user : *block) {
      if (!llvm::isa<llvm::GetElementPtrInst, llvm::BinaryOperator>(user) || !is_index_or_address(user)) continue;
      for (llvm::Value* operand : user.operands()) {
        auto* value = llvm::dyn_cast<llvm::Instruction>(without_displacement(operand));
        if (value && !loop.contains(value)) invariants.insert(value);
      }
    }
  }
}

}  // namespace

void make_invariants_opaque(llvm::Function& function) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  llvm::SetVector<llvm::Instruction*> invariants;
  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    if (loop->isInnermost()) collect_invariants(*loop, invariants);
  }
  invariants.remove_if([](llvm::Instruction* value) { return !is_long_formula_of_sizes(*value); });
  for (llvm::Instruction* value : invariants) {
    // A freeze costs no instruction, and scalar evolution does not look through it.
    auto* opaque = new llvm::FreezeInst(value, "", std::next(value->getIterator()));
    value->replaceUsesWithIf(opaque, [&](const llvm::Use& use) { return use.getUser() != opaque; });
  }
}

}  // namespace planish::codegen
