#include "compiler/codegen/digest.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/TargetParser/Host.h>

namespace planish::codegen {

struct Digest::State : llvm::BLAKE3 {};

Digest::Digest() : state_(std::make_unique<State>()) {}
Digest::~Digest() = default;

void Digest::add(std::span<const std::byte> bytes) {
  state_->update(std::to_string(bytes.size()) + ":");
  state_->update(llvm::ArrayRef(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()));
}

std::string Digest::finish() { return llvm::toHex(state_->final<kLength / 2>(), true); }

std::string describe_backend() { return LLVM_VERSION_STRING " " + llvm::sys::getHostCPUName().str(); }

}  // namespace planish::codegen
