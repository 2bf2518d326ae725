#pragma once

#include "io/tensors/formats.h"

// What each container implements. read.cpp and write.cpp hold the tables that choose among them.
namespace planish::io {

struct Input {
  Source source;
  std::string path;  ///< Empty for memory, which has no neighbouring files.
  const ReadOptions& options;

  /// A file with this input's name and no tensors yet.
  TensorFile new_file(std::string container) const;
};

/// Where a writer's bytes, progress and notes go.
struct Output {
  std::string name;
  Sink sink;
  const WriteOptions& options;
  ProgressMeter& meter;
  std::vector<std::string>& notes;

  void write(std::string_view header) const { sink(as_bytes(header)); }
  void write(const LazyTensor& tensor) const { metered(tensor, sink); }
  /// Streams the tensor into `encoder` and reports the progress, for a writer that must encode the elements on their
  /// way.
  void metered(const LazyTensor& tensor, const Sink& encoder) const;
  void note_dropped_metadata(const std::vector<std::string>& keys, std::string_view reason) const;
};

/// Opens another part of a split model, whose `path` was made from the input's own and not read from a file.
Source open_part(const Input& input, const std::string& path);

/// Recognises and reads one file. Indexes are refused where `allow_index` is false, so that they cannot loop.
TensorFile read_any(const Input& input, bool allow_index);

bool looks_like_npy(Bytes head);
TensorFile read_npy(const Input& input);
/// `type` is as NumPy spells it: "<f4".
std::string npy_header(std::string_view type, const Extents& shape);
bool npy_can_hold(ElementType dtype);
void write_npy(const TensorFile& file, const Output& output);

class ZipArchive;
TensorFile read_npz(const Input& input, const ZipArchive& archive);
void write_npz(const TensorFile& file, const Output& output);

bool looks_like_safetensors(Bytes head);
TensorFile read_safetensors(const Input& input);
bool safetensors_can_hold(ElementType dtype);
void write_safetensors(const TensorFile& file, const Output& output);

bool looks_like_shard_index(Bytes head);
TensorFile read_shard_index(const Input& input);
/// Returns false, having written nothing, if one shard would hold everything.
bool save_shards(const std::string& path, const TensorFile& file, const Output& output);

bool looks_like_gguf(Bytes head);
TensorFile read_gguf(const Input& input);
bool gguf_can_hold(ElementType dtype);
void write_gguf(const TensorFile& file, const Output& output);

bool looks_like_ggml(Bytes head);
TensorFile read_ggml(const Input& input);

bool looks_like_tvm_params(Bytes head);
TensorFile read_tvm_params(const Input& input);
bool tvm_params_can_hold(ElementType dtype);
void write_tvm_params(const TensorFile& file, const Output& output);

bool looks_like_parameter_file(Bytes head);
TensorFile read_parameter_file(const Input& input);

bool looks_like_torch_zip(const ZipArchive& archive);
TensorFile read_torch_zip(const Input& input, const ZipArchive& archive);
bool looks_like_torch_legacy(Bytes head);
TensorFile read_torch_legacy(const Input& input);

TensorFile read_onnx_initializers(const Input& input);
TensorFile read_onnx_tensor_file(const Input& input);

}  // namespace planish::io
