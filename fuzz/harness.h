#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "io/tensors/containers.h"

namespace planish::fuzz {

/// Opens the bytes, reads every small tensor, writes them in another format and checks that they read back the same.
/// The only exception allowed out of the library is FormatError. Returns what LLVMFuzzerTestOneInput should.
///
/// Inputs that none of `recognisers` accepts are kept out of the corpus, so each program stays on its own parser.
int exercise(const std::uint8_t* data, std::size_t size, std::initializer_list<bool (*)(io::Bytes)> recognisers);

}  // namespace planish::fuzz
