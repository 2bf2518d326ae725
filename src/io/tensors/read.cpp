#include <array>
#include <filesystem>

#include "base/input_log.h"
#include "base/text.h"
#include "io/tensors/containers.h"
#include "io/tensors/onnx_model.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

TensorFile read_zip(const Input& input) {
  const ZipArchive archive(input.source);
  return looks_like_torch_zip(archive) ? read_torch_zip(input, archive) : read_npz(input, archive);
}

struct FormatReader {
  bool (*recognises)(Bytes head);
  TensorFile (*read)(const Input&);
};

// Formats with a magic number come first, since the others can only be told by being plausible.
constexpr auto kReaders = std::to_array<FormatReader>({
    {looks_like_npy, read_npy},
    {looks_like_zip, read_zip},
    {looks_like_gguf, read_gguf},
    {looks_like_ggml, read_ggml},
    {looks_like_tvm_params, read_tvm_params},
    {looks_like_parameter_file, read_parameter_file},
    {looks_like_torch_legacy, read_torch_legacy},
    {looks_like_safetensors, read_safetensors},
    {looks_like_shard_index, read_shard_index},
    {looks_like_onnx_model, read_onnx_initializers},
    {looks_like_onnx_tensor, read_onnx_tensor_file},
});

std::string weights_in_folder(const std::filesystem::path& folder) {
  constexpr std::array kNames{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                              "pytorch_model.bin.index.json"};
  std::error_code error;
  for (const char* name : kNames) {
    if (exists(folder / name, error)) return folder / name;
  }
  throw bad_file(Cause::missing_file, {folder}, "cannot open: this is a folder, and it has none of {}", join(kNames));
}

}  // namespace

TensorFile Input::new_file(std::string container) const {
  TensorFile file;
  file.name = source.name();
  file.container = std::move(container);
  return file;
}

Source open_part(const Input& input, const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    throw bad_file(Cause::missing_shard, input.source.place(), "needs the file '{}', which is missing", path);
  }
  return Source::open(path, input.options.map);
}

TensorFile read_any(const Input& input, bool allow_index) {
  const Buffer head = input.source.head(4096);
  for (const FormatReader& reader : kReaders) {
    if (reader.recognises(head.bytes()) && (allow_index || reader.read != read_shard_index)) return reader.read(input);
  }
  refuse_unrecognised(input.source,
                      "npy, npz, safetensors, GGUF, GGML, PyTorch, ONNX, or parameters of TVM or Planish");
}

TensorFile open_tensors(const std::string& path, const ReadOptions& options) {
  std::error_code error;
  const std::string file = std::filesystem::is_directory(path, error) ? weights_in_folder(path) : path;
  const InputLog parts;
  TensorFile opened = read_any({Source::open(file, options.map), file, options}, true);
  parts.require_one_version();
  return opened;
}

TensorFile open_tensors(Buffer memory, const std::string& name, const ReadOptions& options) {
  return read_any({Source(name, std::move(memory)), "", options}, true);
}

std::vector<NamedTensor> load_tensors(const std::string& path, const ReadOptions& options) {
  const TensorFile file = open_tensors(path, options);
  std::vector<NamedTensor> loaded;
  for (const LazyTensor& tensor : file.tensors()) loaded.push_back({tensor.name(), tensor.load()});
  return loaded;
}

}  // namespace planish::io
