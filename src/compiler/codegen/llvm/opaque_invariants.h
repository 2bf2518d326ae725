#pragma once

#include <llvm/IR/Function.h>

namespace planish::codegen {

/// Hides from LLVM's scalar evolution how the long loop invariants of innermost loops were computed from free sizes.
/// Strength reduction would otherwise analyse each such formula and write it out again, which can take as long as all
/// the rest of code generation, only to keep its value in a register as before. Run this after the optimiser, which
/// would undo it.
void make_invariants_opaque(llvm::Function& function);

}  // namespace planish::codegen
