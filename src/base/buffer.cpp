#include "base/buffer.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "base/error.h"

namespace planish {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

}  // namespace

Buffer::Buffer(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : bytes_(bytes), owner_(std::move(owner)) {}

Buffer Buffer::allocate(std::size_t size) {
  // Rounding a larger size up to the alignment would wrap around.
  if (size > PTRDIFF_MAX) throw std::bad_alloc();
  // Faulting in a large buffer 4 kB at a time costs several times as much as filling it.
  const bool is_large = size >= 2 * kHugePage;
  const std::align_val_t alignment{is_large ? kHugePage : 64};
  const std::shared_ptr<void> memory(::operator new(size, alignment),
                                     [alignment](void* pointer) { ::operator delete(pointer, alignment); });
#ifdef MADV_HUGEPAGE
  if (is_large) ::madvise(memory.get(), size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  Buffer buffer({static_cast<const std::byte*>(memory.get()), size}, memory);
  buffer.writable_ = true;
  return buffer;
}

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  Buffer copy = allocate(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.mutable_data(), bytes.data(), bytes.size());
  return copy;
}

std::byte* Buffer::mutable_data() {
  PLANISH_CHECK(writable_);
  return const_cast<std::byte*>(bytes_.data());
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  PLANISH_CHECK(offset <= bytes_.size() && size <= bytes_.size() - offset);
  Buffer part = *this;
  part.bytes_ = bytes_.subspan(offset, size);
  return part;
}

}  // namespace planish
