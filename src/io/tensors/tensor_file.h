#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/progress.h"
#include "io/tensors/lazy_tensor.h"
#include "io/tensors/metadata.h"

namespace planish::io {

/// Named tensors and metadata: what every reader returns and every writer takes.
/// The files stay open or mapped while this, or a tensor loaded from it, lives. Const members are thread-safe.
class TensorFile {
 public:
  std::string name;                     ///< For messages; usually the path.
  std::string container;                ///< "npz", "gguf-split", "ggjt-v3"...
  std::optional<std::int64_t> version;  ///< The container's, if it states one.
  std::string declared_file_type;
  Metadata metadata;
  std::vector<std::string> notes;  ///< What the reader left out, or a conversion changed. Show these to the user.

  /// In the order of the file.
  const std::vector<LazyTensor>& tensors() const { return tensors_; }
  /// Throws if the name is taken.
  void add(LazyTensor tensor);
  /// The same name, container, version, metadata and notes.
  TensorFile without_tensors() const;

  const LazyTensor* find(std::string_view tensor) const;
  /// Throws Cause::unknown_tensor, with the nearest name.
  const LazyTensor& at(std::string_view tensor) const;
  /// Also throws Cause::wrong_shape unless the tensor has this shape. An extent of -1 matches any.
  const LazyTensor& at(std::string_view tensor, const Extents& expected_shape) const;
  /// Brings every tensor into memory, and reports all the stages. One that is mapped stays so, and is paged in.
  void preload(const ProgressCallback& progress);

  /// The mix of types that the file declares ("q4_k_m", "q4_1_with_f16"), or else the type that holds most elements.
  std::string file_type() const;
  std::uint64_t byte_count() const { return byte_count_; }

 private:
  std::vector<LazyTensor> tensors_;
  std::map<std::string, std::size_t, std::less<>> index_;
  std::uint64_t byte_count_ = 0;
};

}  // namespace planish::io
