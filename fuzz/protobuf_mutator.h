#pragma once

#include <cstddef>
#include <cstdint>

namespace planish::fuzz {

/// As LLVMFuzzerCustomMutator. It mostly changes one field and mends the lengths around it, since a change of size
/// would otherwise never get past the wire format.
std::size_t mutate_protobuf(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed);

}  // namespace planish::fuzz
