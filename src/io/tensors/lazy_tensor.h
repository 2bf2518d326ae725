#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/tensor.h"
#include "io/source.h"

namespace planish::io {

/// Streamed pieces are about this large: small enough to stay in cache between the steps of a conversion.
inline constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

/// A tensor whose name, type and shape are known, and whose elements are read when asked for.
///
/// Readers make these, casts wrap them and writers drain them, so a conversion never holds a whole tensor.
class LazyTensor {
 public:
  /// Passes the elements to the sink in row-major order and host byte order, in pieces of whole blocks.
  using Producer = std::function<void(const Sink&)>;

  /// Each constructor checks the name and the shape, and names `place` in its errors. The name is `place.tensor`.
  LazyTensor(const Place& place, ElementType dtype, Extents shape, Producer produce);
  /// For elements that `data` holds just as a HostTensor would.
  LazyTensor(std::string name, ElementType dtype, Extents shape, Source data);
  LazyTensor(std::string name, const HostTensor& tensor);

  const std::string& name() const { return name_; }
  ElementType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  std::uint64_t byte_count() const { return byte_count_; }
  LazyTensor renamed(std::string name) const;

  /// Shares the file's mapping if the elements lie there dense, aligned and in host order.
  HostTensor load() const;
  /// True if the elements lie in memory or in a mapping, so that `load` has no file to read and nothing to decode.
  bool is_resident() const { return data_ && data_->is_resident(); }
  /// Writes the elements to `out`, and tells `filled` of each piece of that.
  void copy_to(std::byte* out, const Sink& filled = [](Bytes) {}) const;
  /// Pieces may have any alignment.
  void stream(const Sink& sink) const;

 private:
  std::string name_;
  ElementType dtype_;
  Extents shape_;
  std::uint64_t byte_count_;
  Producer produce_;
  std::optional<Source> data_;
};

/// As `byte_size`, for a shape that a file declares: the error is typed and has a place, and the rank is limited.
std::uint64_t checked_byte_size(ElementType dtype, const Extents& shape, const Place& place);

/// Applies `transform(in, out)` to each piece. `dtype` may differ from the tensor's; pieces hold whole blocks of both.
/// `in` is aligned for the old type, and `out` has room for just as many elements of the new.
LazyTensor transformed(LazyTensor tensor, ElementType dtype, std::function<void(Bytes in, std::byte* out)> transform);

}  // namespace planish::io
