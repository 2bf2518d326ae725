#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/tensors/tensor_file.h"

/// Opens and saves tensor files of every kind. All errors in a file are FormatError. See docs/formats.md.
namespace planish::io {

struct ReadOptions {
  bool map = true;           ///< Otherwise tensors are read into memory of their own.
  std::string architecture;  ///< Of a file older than GGUF. Inferred if empty.
};

/// Reads the header only, and recognises the format by content. `path` may be a pipe, any part of a split model,
/// a shard index, or a Hugging Face model folder.
TensorFile open_tensors(const std::string& path, const ReadOptions& options = {});
/// `name` is for messages. Tensors share `memory`.
TensorFile open_tensors(Buffer memory, const std::string& name, const ReadOptions& options = {});

std::vector<NamedTensor> load_tensors(const std::string& path, const ReadOptions& options = {});

enum class Format : std::uint8_t { npy, npz, safetensors, gguf, tvm_params };

/// By extension, in either case. Throws Cause::unknown_file_type with the extensions that would work.
Format format_for(const std::string& path);
std::string_view name_of(Format format);
using planish::name_of;
bool can_hold(Format format, ElementType dtype);

struct WriteOptions {
  bool compress = false;  ///< For npz.
  /// For safetensors saved to a path: above this, NAME-00001-of-0000N.safetensors and NAME.safetensors.index.json are
  /// written instead of NAME.safetensors. A tensor is never cut. 0 means no limit.
  std::uint64_t max_shard_bytes = 0;
  ProgressCallback progress;
};

/// Each returns notes for the user, which name the metadata that the format could not hold.
/// A type that it cannot hold is an error; `convert_for` in conversion.h widens those first.
std::vector<std::string> write_tensors(const Sink& sink, Format format, const TensorFile& file,
                                       const WriteOptions& options = {});
/// The file appears whole or not at all. `file` may have been opened from the same path, unless an InputLog has noted
/// it as an input. An earlier safetensors file or set of shards of that name is removed.
std::vector<std::string> save_tensors(const std::string& path, Format format, const TensorFile& file,
                                      const WriteOptions& options = {});

void save_tensors(const std::string& path, const std::vector<NamedTensor>& tensors);

}  // namespace planish::io
