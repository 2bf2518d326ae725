#include "planish/io.h"

#include <unistd.h>

#include <ostream>

#include "api/array/loaded_files.h"
#include "api/array/node.h"
#include "base/input_log.h"
#include "base/kept_file.h"
#include "io/tensors/contents.h"
#include "io/tensors/formats.h"

namespace planish {

using namespace lazy;
using io::Format;

namespace {

array pending_read(const io::LazyTensor& stored, const std::string& file) {
  const io::LazyTensor tensor = io::as_values(stored, file);
  const auto read = [tensor](const LazyNode& /*node*/) {
    Memory memory = allocate(tensor.byte_count());
    tensor.copy_to(memory.get());
    return memory;
  };
  return make(to_public(tensor.dtype()), tensor.shape(), {}, {.compute = read});
}

/// True if a write by this program, such as `save` to an open file, could destroy arrays that are yet to be read from
/// `file`. That is possible only if the file is neither leased nor small enough to have been copied.
bool could_be_overwritten(const OpenedFile& file) {
  return !is_kept(file.stamp) && file.stamp.size > InputFile::kSmallBytes && ::access(file.path.c_str(), W_OK) == 0;
}

MetadataValue loaded(const io::MetadataValue& value) {
  if (const HostTensor* numbers = value.numbers()) {
    return from_memory(to_public(numbers->dtype()), numbers->shape(),
                       adopt(Buffer::copy_of(numbers->buffer().bytes())));
  }
  if (value.strings()) return *value.strings();
  return value.string() ? *value.string() : value.to_json();
}

io::MetadataValue storable(const std::string& key, const MetadataValue& value, Format format) {
  if (const auto* text = std::get_if<std::string>(&value)) return {*text};
  if (format == Format::safetensors) throw UserError("metadata '{}': safetensors holds only strings", key);
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) return {*texts};
  const auto& numbers = std::get<array>(value);
  if (is_half(numbers.dtype()) || numbers.dtype() == complex64) {
    throw UserError("metadata '{}': GGUF cannot hold {} there; cast it to float32", key, name_of(numbers.dtype()));
  }
  if (numbers.ndim() > 1 || numbers.size() == 0) {
    throw UserError("metadata '{}': GGUF holds a number or a list of at least one, not {}", key, describe(numbers));
  }
  return {to_tensor(numbers.ndarray())};
}

void write(const Destination& destination, Format format, std::string_view extension, const NamedArrays& arrays,
           const Metadata& metadata = {}, bool compress = false) {
  io::TensorFile file;
  for (const auto& [key, value] : metadata) file.metadata.emplace_back(key, storable(key, value, format));
  for (const auto& [name, x] : arrays) file.add({name, to_tensor(x.ndarray())});
  // A writer drops the metadata that its format cannot hold, with a note. A dry run turns such a note into an error.
  if (!metadata.empty()) {
    for (const std::string& note : write_tensors([](io::Bytes) {}, format, file.without_tensors()))
      throw UserError("cannot save without loss: {}", note);
  }
  if (const auto* path = std::get_if<std::filesystem::path>(&destination)) {
    const std::string name = path->string();
    save_tensors(name.ends_with(extension) ? name : name + std::string(extension), format, file,
                 {.compress = compress});
  } else {
    write_tensors(std::get<io::Sink>(destination), format, file, {.compress = compress});
  }
}

}  // namespace

ArrayFile load_file(const File& file) {
  const auto* path = std::get_if<std::filesystem::path>(&file);
  const InputLog inputs;
  const io::TensorFile opened =
      path ? io::open_tensors(*path) : io::open_tensors(Buffer::copy_of(std::get<io::Bytes>(file)), "the file's bytes");
  remember_loaded(inputs.files());
  const bool reads_now = std::ranges::any_of(inputs.files(), could_be_overwritten);
  ArrayFile result{.format = opened.container};
  for (const io::LazyTensor& tensor : opened.tensors()) {
    result.arrays.emplace(tensor.name(),
                          pending_read(reads_now ? io::LazyTensor(tensor.name(), tensor.load()) : tensor, opened.name));
  }
  for (const auto& [key, value] : opened.metadata) result.metadata.emplace(key, loaded(value));
  return result;
}

array load(const File& file) {
  const NamedArrays arrays = load_file(file).arrays;
  if (arrays.size() != 1) throw UserError("the file holds {} arrays, not one; use load_file", arrays.size());
  return arrays.begin()->second;
}

Destination to_stream(std::ostream& stream) {
  return [&stream](io::Bytes piece) {
    if (!(stream << io::as_text(piece))) throw UserError("cannot write to the stream");
  };
}

void save(const Destination& file, const array& x) { write(file, Format::npy, ".npy", {{"arr_0", x}}); }
void savez(const Destination& file, const NamedArrays& arrays) { write(file, Format::npz, ".npz", arrays); }
void savez_compressed(const Destination& file, const NamedArrays& arrays) {
  write(file, Format::npz, ".npz", arrays, {}, true);
}
void save_safetensors(const Destination& file, const NamedArrays& arrays, const Metadata& metadata) {
  write(file, Format::safetensors, ".safetensors", arrays, metadata);
}
void save_gguf(const Destination& file, const NamedArrays& arrays, const Metadata& metadata) {
  write(file, Format::gguf, ".gguf", arrays, metadata);
}
void save_tvm_params(const Destination& file, const NamedArrays& arrays) {
  write(file, Format::tvm_params, ".params", arrays);
}

}  // namespace planish
