#include "io/tensors/tensor_file.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "io/read_limits.h"

namespace planish::io {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t cost = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], cost);
    }
  }
  return row.back();
}

/// Makes the system read the mapped pages of `bytes` into its cache.
void touch_pages(Bytes bytes) {
  constexpr std::size_t kSmallestPage = 4096;
  const volatile std::byte* data = bytes.data();
  for (std::size_t at = 0; at < bytes.size(); at += kSmallestPage) [[maybe_unused]]
    const std::byte first = data[at];
}

}  // namespace

void TensorFile::add(LazyTensor tensor) {
  kTensorCount.check(tensors_.size() + 1, {name});
  if (tensor.byte_count() > INT64_MAX - byte_count_) {
    throw bad_file(Cause::wrong_size, {name, tensor.name()}, "the tensors add up to more than 2^63 bytes");
  }
  if (!index_.emplace(tensor.name(), tensors_.size()).second) {
    throw bad_file(Cause::bad_name, {name, tensor.name()}, "two tensors have this name");
  }
  byte_count_ += tensor.byte_count();
  tensors_.push_back(std::move(tensor));
}

TensorFile TensorFile::without_tensors() const {
  TensorFile file;
  file.name = name;
  file.container = container;
  file.version = version;
  file.metadata = metadata;
  file.notes = notes;
  return file;
}

const LazyTensor* TensorFile::find(std::string_view tensor) const {
  const auto entry = index_.find(tensor);
  return entry == index_.end() ? nullptr : &tensors_[entry->second];
}

const LazyTensor& TensorFile::at(std::string_view tensor) const {
  if (const LazyTensor* found = find(tensor)) return *found;
  const Place place{name, std::string(tensor)};
  if (tensors_.empty()) throw bad_file(Cause::unknown_tensor, place, "unknown tensor; the file holds none");
  const auto nearest = std::ranges::min_element(tensors_, {}, [&](const LazyTensor& candidate) {
    constexpr std::size_t kCompared = 256;
    return edit_distance(std::string_view(candidate.name()).substr(0, kCompared), tensor.substr(0, kCompared));
  });
  throw bad_file(Cause::unknown_tensor, place, "unknown tensor; the nearest name is '{}'", nearest->name());
}

const LazyTensor& TensorFile::at(std::string_view tensor, const Extents& expected_shape) const {
  const LazyTensor& found = at(tensor);
  const auto matches = [](std::int64_t actual, std::int64_t expected) { return expected == -1 || actual == expected; };
  if (!std::ranges::equal(found.shape(), expected_shape, matches)) {
    throw bad_file(Cause::wrong_shape, {name, found.name()}, "wrong shape: expected [{}], found [{}]",
                   join(expected_shape, ","), join(found.shape(), ","));
  }
  return found;
}

void TensorFile::preload(const ProgressCallback& progress) {
  ProgressMeter meter(progress, tensors_.size(), byte_count_);
  meter.header_read();
  std::vector<std::optional<HostTensor>> copies(tensors_.size());
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!tensors_[i].is_resident()) copies[i].emplace(tensors_[i].dtype(), tensors_[i].shape());
  }
  meter.memory_reserved();
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    LazyTensor& tensor = tensors_[i];
    meter.start_tensor(tensor.name(), tensor.byte_count());
    if (std::optional<HostTensor>& copy = copies[i]) {
      tensor.copy_to(copy->mutable_data(), [&](Bytes piece) { meter.advance(piece.size()); });
      tensor = LazyTensor(tensor.name(), *copy);
    } else {
      tensor.stream([&](Bytes piece) {
        touch_pages(piece);
        meter.advance(piece.size());
      });
    }
    meter.end_tensor();
  }
  meter.finish();
}

std::string TensorFile::file_type() const {
  if (!declared_file_type.empty()) return declared_file_type;
  if (tensors_.empty()) return "none";
  std::map<ElementType, double> elements;
  for (const LazyTensor& tensor : tensors_) {
    elements[tensor.dtype()] += static_cast<double>(element_count(tensor.shape()));
  }
  return std::string(name_of(std::ranges::max_element(elements, {}, &decltype(elements)::value_type::second)->first));
}

}  // namespace planish::io
