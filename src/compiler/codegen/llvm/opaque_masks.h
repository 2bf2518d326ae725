#pragma once

#include <llvm/IR/Function.h>

#include "target/target.h"

namespace planish::codegen {

/// Works around a miscompilation in LLVM 19. For AVX2 it splits a masked load that is wider than a register, and if it
/// then finds one part's mask to be all false, it may load that part with no mask at all. This function hides from the
/// back end which lanes of such masks are always false. Run it after the optimiser, which should still see them.
void make_wide_masks_opaque(llvm::Function& function, const Target& target);

}  // namespace planish::codegen
