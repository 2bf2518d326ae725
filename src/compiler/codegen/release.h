#pragma once

namespace planish::codegen {

/// Gives back the memory that loading and running LLVM made resident. Its code is read in again when it is needed.
void release_memory();

}  // namespace planish::codegen
