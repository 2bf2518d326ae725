#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "io/source.h"

namespace planish::io {

static_assert(std::endian::native == std::endian::little, "Tensors are shared with little-endian files as they are.");

/// Reads and writes at any alignment.
template <class T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}
template <class T>
void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <class T>
T byte_swapped(T value) {
  auto bytes = std::bit_cast<std::array<std::byte, sizeof(T)>>(value);
  std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

/// Adds a little-endian number to a header under construction.
template <class T>
void append(std::string& header, std::type_identity_t<T> value) {
  header.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Bytes from `offset` up to the next multiple of `alignment`.
constexpr std::uint64_t padding(std::uint64_t offset, std::uint64_t alignment) {
  return (alignment - offset % alignment) % alignment;
}

/// Reads a header front to back. Passing the end throws Cause::truncated.
class Cursor {
 public:
  explicit Cursor(Source source, std::endian order = std::endian::little) : source_(std::move(source)), order_(order) {}

  template <class T>
  T read() {
    const T value = load<T>(text(sizeof(T)).data());
    return order_ == std::endian::native ? value : byte_swapped(value);
  }

  /// Valid until the next read.
  std::string_view text(std::uint64_t size) {
    if (size > window_.size()) refill(size);
    const std::string_view result = window_.substr(0, size);
    window_.remove_prefix(size);
    position_ += size;
    return result;
  }

  /// Steps over bytes without reading them.
  Source skip(std::uint64_t size, std::string_view tensor = {}) {
    Source part = source_.slice(position_, size, tensor);
    window_.remove_prefix(std::min<std::uint64_t>(size, window_.size()));
    position_ += size;
    return part;
  }

  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return source_.size() - position_; }
  const Source& source() const { return source_; }
  std::endian order() const { return order_; }
  void set_order(std::endian order) { order_ = order; }

 private:
  void refill(std::uint64_t size) {
    constexpr std::uint64_t kReadAhead = 4096;
    buffer_ = source_.slice(position_, std::max(size, std::min(kReadAhead, remaining()))).read();
    window_ = as_text(buffer_.bytes());
  }

  Source source_;
  std::endian order_;
  std::uint64_t position_ = 0;
  Buffer buffer_;
  std::string_view window_;  ///< The part of `buffer_` from `position_` on.
};

}  // namespace planish::io
