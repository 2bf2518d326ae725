#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace planish::codegen {

/// BLAKE3 of a list of byte strings. It lives here because LLVM has a fast one.
class Digest {
 public:
  Digest();
  Digest(const Digest&) = delete;
  Digest& operator=(const Digest&) = delete;
  ~Digest();

  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  static constexpr std::size_t kLength = 32;
  /// `kLength` hexadecimal digits.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// LLVM's version, and this machine's CPU as "native" means it.
std::string describe_backend();

}  // namespace planish::codegen
