#include <algorithm>
#include <array>

#include "base/input_log.h"
#include "base/text.h"
#include "io/tensors/containers.h"
#include "io/tensors/shard_set.h"

namespace planish::io {
namespace {

struct Writer {
  Format format;
  std::string_view name;
  std::string_view extension;
  bool (*can_hold)(ElementType);
  void (*write)(const TensorFile&, const Output&);
  bool has_metadata;
};

constexpr auto kWriters = std::to_array<Writer>({
    {Format::npy, "npy", ".npy", npy_can_hold, write_npy, false},
    {Format::npz, "npz", ".npz", npy_can_hold, write_npz, false},
    {Format::safetensors, "safetensors", ".safetensors", safetensors_can_hold, write_safetensors, true},
    {Format::gguf, "GGUF", ".gguf", gguf_can_hold, write_gguf, true},
    {Format::tvm_params, "a TVM parameter blob", ".params", tvm_params_can_hold, write_tvm_params, false},
});

const Writer& writer_of(Format format) { return kWriters.at(static_cast<std::size_t>(format)); }

// Checks what any writer needs, then lets `write` fill an Output that has no sink yet.
template <class Write>
std::vector<std::string> run_writer(const std::string& name, const Writer& writer, const TensorFile& file,
                                    const WriteOptions& options, Write write) {
  for (const LazyTensor& tensor : file.tensors()) {
    if (!writer.can_hold(tensor.dtype())) {
      throw bad_file(Cause::unsupported, {name, tensor.name()}, "{} cannot hold {}; cast it or choose another format",
                     writer.name, name_of(tensor.dtype()));
    }
  }
  std::vector<std::string> notes;
  ProgressMeter meter(options.progress, file.tensors().size(), file.byte_count());
  Output output{name, {}, options, meter, notes};
  if (!writer.has_metadata) {
    std::vector<std::string> keys;
    for (const auto& [key, value] : file.metadata) keys.push_back(key);
    output.note_dropped_metadata(keys, fmt::format("{} has no place for it", writer.name));
  }
  write(output);
  meter.finish();
  return notes;
}

}  // namespace

void Output::metered(const LazyTensor& tensor, const Sink& encoder) const {
  meter.start_tensor(tensor.name(), tensor.byte_count());
  tensor.stream([&](Bytes piece) {
    encoder(piece);
    meter.advance(piece.size());
  });
  meter.end_tensor();
}

void Output::note_dropped_metadata(const std::vector<std::string>& keys, std::string_view reason) const {
  if (!keys.empty()) notes.push_back(fmt::format("dropped metadata, as {}: {}", reason, join(keys)));
}

Format format_for(const std::string& path) {
  for (const Writer& writer : kWriters) {
    if (lower_case(path).ends_with(writer.extension)) return writer.format;
  }
  throw bad_file(Cause::unknown_file_type, {path}, "unknown file type to write; end the name with one of {}",
                 join(kWriters, ", ", &Writer::extension));
}

std::string_view name_of(Format format) { return writer_of(format).name; }

bool can_hold(Format format, ElementType dtype) { return writer_of(format).can_hold(dtype); }

std::vector<std::string> write_tensors(const Sink& sink, Format format, const TensorFile& file,
                                       const WriteOptions& options) {
  const Writer& writer = writer_of(format);
  if (options.max_shard_bytes > 0) throw bad_file(Cause::unsupported, {}, "shards can only be saved to a path");
  return run_writer("", writer, file, options, [&](Output& output) {
    output.sink = sink;
    writer.write(file, output);
  });
}

std::vector<std::string> save_tensors(const std::string& path, Format format, const TensorFile& file,
                                      const WriteOptions& options) {
  const Writer& writer = writer_of(format);
  if (options.max_shard_bytes > 0 && format != Format::safetensors) {
    throw bad_file(Cause::unsupported, {path}, "only safetensors can be saved in shards");
  }
  return run_writer(path, writer, file, options, [&](Output& output) {
    try {
      if (options.max_shard_bytes > 0 && save_shards(path, file, output)) return;
      OutputFile target(path);
      const ShardSet earlier =
          format == Format::safetensors ? shards_replaced_by_one_file(path, output.notes) : ShardSet();
      if (!options.compress) target.reserve(file.byte_count());
      output.sink = [&](Bytes piece) { target.write(piece); };
      writer.write(file, output);
      target.flush();
      const HeldSignals until_the_shards_are_gone;
      target.commit();
      earlier.remove_index();
      earlier.remove_shards();
    } catch (const FileError& error) {
      throw bad_file(Cause::cannot_open, {error.path()}, "{}", error.reason());
    }
  });
}

void save_tensors(const std::string& path, const std::vector<NamedTensor>& tensors) {
  TensorFile file;
  file.name = path;
  for (const auto& [name, tensor] : tensors) file.add({name, tensor});
  save_tensors(path, format_for(path), file);
}

}  // namespace planish::io
