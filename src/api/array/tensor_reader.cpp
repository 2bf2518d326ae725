#include "planish/tensor_reader.h"

#include "api/array/loaded_files.h"
#include "api/array/node.h"
#include "io/tensors/contents.h"
#include "io/tensors/formats.h"

namespace planish {

struct detail::ReaderState {
  io::TensorFile file;
  std::vector<StoredTensor> tensors;  ///< One for each of the file's.
};

TensorReader open_tensors(const File& file, const OpenOptions& options) {
  const auto state = std::make_shared<detail::ReaderState>();
  {
    // The log ends before the callback runs, so that it does not take the callback's files for this one's.
    const InputLog inputs;
    const io::ReadOptions reading{options.mmap, options.arch};
    const auto* path = std::get_if<std::filesystem::path>(&file);
    state->file = path ? io::open_tensors(*path, reading)
                       : io::open_tensors(Buffer::copy_of(std::get<io::Bytes>(file)), "the file's bytes", reading);
    lazy::remember_loaded(inputs.files());
  }
  if (options.preload || options.progress) state->file.preload(options.progress);
  for (const io::LazyTensor& tensor : state->file.tensors()) {
    state->tensors.push_back({tensor.name(), std::string(name_of(tensor.dtype())),
                              to_public(io::value_type(tensor.dtype())), tensor.shape(), tensor.byte_count()});
  }
  return TensorReader(state);
}

const std::string& TensorReader::path() const { return state_->file.name; }
const std::string& TensorReader::container() const { return state_->file.container; }
std::optional<std::int64_t> TensorReader::version() const { return state_->file.version; }
std::string TensorReader::file_type() const { return state_->file.file_type(); }
std::string TensorReader::architecture() const { return io::architecture_of(state_->file); }
HeaderValues TensorReader::hyperparameters() const { return io::hyperparameters_of(state_->file); }
std::vector<VocabularyEntry> TensorReader::vocabulary() const { return io::vocabulary_of(state_->file); }
HeaderValues TensorReader::metadata() const { return io::metadata_of(state_->file); }
const std::vector<std::string>& TensorReader::notes() const { return state_->file.notes; }
const std::vector<StoredTensor>& TensorReader::tensors() const { return state_->tensors; }

const StoredTensor* TensorReader::find(std::string_view name) const {
  const io::LazyTensor* found = state_->file.find(name);
  return found ? &state_->tensors[found - state_->file.tensors().data()] : nullptr;
}

array TensorReader::get(std::string_view name, const GetOptions& options) const {
  const io::TensorFile& file = state_->file;
  const io::LazyTensor& stored = options.shape ? file.at(name, *options.shape) : file.at(name);
  const io::LazyTensor tensor = options.dequantize ? io::as_values(stored, file.name) : stored;
  const auto [dtype, shape] = io::array_form(tensor);
  // NumPy may write to an array's memory, so an array never shares the file's mapping.
  lazy::Memory memory = lazy::allocate(tensor.byte_count());
  tensor.copy_to(memory.get());
  return lazy::from_memory(to_public(dtype), shape, std::move(memory));
}

}  // namespace planish
