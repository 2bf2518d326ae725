#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace planish {

/// A reference-counted range of bytes. Copies and slices share the memory and keep its owner alive.
class Buffer {
 public:
  Buffer() = default;
  /// Views memory that `owner` keeps alive. Such a buffer is read-only.
  Buffer(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  /// Writable, uninitialised, and aligned to 64 bytes.
  static Buffer allocate(std::size_t size);
  static Buffer copy_of(std::span<const std::byte> bytes);

  const std::byte* data() const { return bytes_.data(); }
  std::byte* mutable_data();
  std::size_t size() const { return bytes_.size(); }
  std::span<const std::byte> bytes() const { return bytes_; }
  Buffer slice(std::size_t offset, std::size_t size) const;

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  bool writable_ = false;
};

}  // namespace planish
