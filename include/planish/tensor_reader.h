// Opens a tensor file of any format, to look at its header and to fetch tensors by name. See docs/tensor-files.md.
#pragma once

#include "planish/array.h"
#include "planish/file_header.h"
#include "planish/format_error.h"
#include "planish/module.h"
#include "planish/progress.h"

#pragma GCC visibility push(default)
namespace planish {

namespace detail {
struct ReaderState;
}

struct OpenOptions {
  bool mmap = true;       ///< If false, the file is never mapped.
  std::string arch = {};  ///< The architecture of a file older than GGUF. If empty, it is inferred.
  bool preload = false;   ///< Loads every tensor now. Otherwise each is read when it is asked for.
  /// Follows that loading, and can cancel it. Giving a callback implies `preload`.
  ProgressCallback progress = {};
};

struct StoredTensor {
  std::string name;
  std::string type;  ///< As `planish inspect` prints it: "f16", "q4_k".
  Dtype dtype;       ///< Of its values: float32 for blocks and for floats of 8 bits or fewer.
  Extents shape;
  std::uint64_t nbytes;  ///< In the stored type.
};

struct GetOptions {
  std::optional<Extents> shape = {};  ///< The shape that the tensor must have. A size of -1 matches any.
  /// If false, a type that arrays lack comes as uint8, with the stored bytes of each row along the last axis.
  bool dequantize = true;
};

/// An open tensor file. Copies share it, and any number of threads may use them. A fault in the file is a FormatError.
class TensorReader {
 public:
  explicit TensorReader(std::shared_ptr<const detail::ReaderState> state) : state_(std::move(state)) {}

  /// The file that was opened, which for a folder is the one inside it.
  const std::string& path() const;
  /// "npz", "safetensors-sharded", "gguf", "ggjt-v3"...
  const std::string& container() const;
  /// The container's version, if it states one.
  std::optional<std::int64_t> version() const;
  /// The mix of types that the file declares, such as "q4_k_m", or else the type that holds most elements.
  std::string file_type() const;
  /// Empty unless the file is of the GGML family.
  std::string architecture() const;
  /// The metadata under the architecture's name, without that prefix: "block_count", "attention.head_count"...
  HeaderValues hyperparameters() const;
  /// In the order of the tokens' ids. Empty if the file has none.
  std::vector<VocabularyEntry> vocabulary() const;
  HeaderValues metadata() const;
  /// What the reader left out or found suspect, in words for the user.
  const std::vector<std::string>& notes() const;

  /// In the order of the file.
  const std::vector<StoredTensor>& tensors() const;
  /// Null if there is no tensor of that name.
  const StoredTensor* find(std::string_view name) const;
  /// Reads a tensor now, into memory of the array's own.
  array get(std::string_view name, const GetOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::ReaderState> state_;
};

/// A path may be a pipe, any part of a split model, a shard index or a Hugging Face model folder.
TensorReader open_tensors(const File& file, const OpenOptions& options = {});

}  // namespace planish
#pragma GCC visibility pop
