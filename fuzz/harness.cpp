#include "fuzz/harness.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "io/tensors/compare.h"
#include "io/tensors/conversion.h"

namespace planish::fuzz {
namespace {

using namespace io;

// Holds the one neighbour that an index or external data can find.
class Folder {
 public:
  Folder() : path_(std::filesystem::temp_directory_path() / "planish-fuzz-XXXXXX") {
    PLANISH_CHECK(::mkdtemp(path_.data()) != nullptr);
    save_tensors(path_ + "/a.safetensors", {{"w", HostTensor::of<float>(ElementType::f32, {2, 2}, {1, 2, 3, 4})}});
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  std::string model_path() const { return path_ + "/model"; }

 private:
  std::string path_;
};

// A broadcast view or a sparse tensor may rightly be far larger than its file.
TensorFile load_small_tensors(const TensorFile& file) {
  TensorFile small = file.without_tensors();
  for (const LazyTensor& tensor : file.tensors()) {
    if (small.byte_count() + tensor.byte_count() < 65536) small.add({tensor.name(), tensor.load()});
  }
  return small;
}

void check_round_trip(const TensorFile& file, Format format) {
  const TensorFile converted = convert_for(format, file);
  std::string bytes;
  write_tensors([&](Bytes piece) { bytes += as_text(piece); }, format, converted);
  try {
    const TensorFile again = open_tensors(Buffer::copy_of(as_bytes(bytes)), "copy");
    for (const LazyTensor& tensor : converted.tensors())
      PLANISH_CHECK(compare(tensor, again.at(tensor.name())).mismatches == 0);
  } catch (const FormatError& error) {
    throw InternalError("cannot read what was just written: {}", error.what());
  }
}

}  // namespace

int exercise(const std::uint8_t* data, std::size_t size, std::initializer_list<bool (*)(Bytes)> recognisers) {
  static const Folder kFolder;
  const Bytes bytes = std::as_bytes(std::span(data, size));
  if (std::ranges::none_of(recognisers, [&](auto recognises) { return recognises(bytes); })) return -1;
  try {
    const TensorFile file = read_any({Source("input", Buffer(bytes, nullptr)), kFolder.model_path(), {}}, true);
    file.file_type();
    constexpr std::array kFormats{Format::npz, Format::safetensors, Format::gguf, Format::tvm_params};
    check_round_trip(load_small_tensors(file), kFormats[size % kFormats.size()]);
  } catch (const FormatError&) {
    return 0;
  }
  return 0;
}

}  // namespace planish::fuzz
