#include "import/models/terms/placing.h"

#include <charconv>
#include <cstring>

#include "base/quantization.h"
#include "import/models/computed_tensor.h"
#include "import/models/hyperparameters.h"
#include "import/models/rows.h"
#include "import/models/terms/matrix_terms.h"
#include "io/bytes.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;

/// A stand-in for a matrix, each of whose rows starts with its own number. It is quantised, since families then take
/// its rows for outputs, and move them without looking at them. Its rows are short, and never of the true length, so no
/// family moves its columns.
LazyTensor numbered_rows(const std::string& name, Extents shape) {
  shape.back() = shape.back() == kSubblockLength ? 2 * kSubblockLength : kSubblockLength;
  return computed(name, ElementType::q8_0, shape, [](HostTensor& result) {
    const std::size_t row_bytes = byte_size(result.dtype(), {result.shape().back()});
    std::fill_n(result.mutable_data(), result.buffer().size(), std::byte{});
    for (std::size_t row = 0; row < result.buffer().size() / row_bytes; ++row)
      std::memcpy(result.mutable_data() + row * row_bytes, &row, sizeof row);
  });
}

Extents numbers_of_rows(const LazyTensor& numbered) {
  const HostTensor rows = read_through(numbered);
  const std::size_t row_bytes = byte_size(rows.dtype(), {rows.shape().back()});
  Extents numbers;
  for (std::size_t at = 0; at < rows.buffer().size(); at += row_bytes)
    numbers.push_back(io::load<std::int64_t>(rows.buffer().data() + at));
  return numbers;
}

/// One row that holds the numbers of its columns.
LazyTensor numbered_columns(const std::string& name, std::int64_t count) {
  return computed(name, ElementType::f32, {1, count}, [](HostTensor& result) {
    for (std::int64_t i = 0; i < result.size(); ++i) result.mutable_values<float>()[i] = static_cast<float>(i);
  });
}

/// A model's keys, with those that GGUF files may leave out but that a family's layout asks for.
io::Metadata layout_keys(const io::TensorFile& model) {
  io::TensorFile completed;
  for (const auto& entry : model.metadata) {
    if (!entry.first.starts_with("tokenizer.")) completed.metadata.push_back(entry);
  }
  const std::string architecture = io::Settings(model.metadata, model.name).string("general.architecture");
  const io::Settings keys(model.metadata, model.name, architecture + ".");
  const KeyWriter out(completed, architecture);
  const std::int64_t head_length = keys.has("attention.key_length")
                                       ? keys.count("attention.key_length")
                                       : keys.count("embedding_length") / keys.count("attention.head_count");
  for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    if (!keys.has(key)) out.count(key, head_length);
  }
  return completed.metadata;
}

/// The term of `name` that leaves an expert as it is.
LazyTensor neutral_term(const std::string& name, const Extents& shape, const io::TensorFile& model) {
  if (name.ends_with(kInputOrder)) return {name, HostTensor::of(ElementType::i64, shape, row_range(0, shape[0]))};
  if (name.ends_with(kDoraScale))
    throw io::bad_file(io::Cause::unsupported, {model.name, name}, "DoRA on only some experts cannot be applied");
  return filled(name, shape, is_adapter_term(name) ? 0 : 1);
}

}  // namespace

LazyTensor MatrixPlace::by_row(const LazyTensor& values) const {
  Extents result(shape.begin(), shape.end() - 1);
  const Extents own(values.shape().begin(), values.shape().begin() + std::ssize(result));
  result.insert(result.end(), values.shape().begin() + std::ssize(own), values.shape().end());
  const LazyTensor flat = reshaped(values, {element_count(own), element_count(values.shape()) / element_count(own)});
  return {io::Place{"", values.name()}, values.dtype(), result,
          [flat, order = rows](const io::Sink& sink) { with_rows(flat, order()).stream(sink); }};
}

LazyTensor MatrixPlace::by_column(const LazyTensor& values) const {
  return computed(values.name(), ElementType::f32, values.shape(), [values, order = columns](HostTensor& result) {
    const Extents from = order();
    const HostTensor given = read_through(values);
    float* out = result.mutable_values<float>().data();
    for (const float* row = given.values<float>().data(); row != std::to_address(given.values<float>().end());
         row += from.size()) {
      for (const std::int64_t column : from) *out++ = row[column];
    }
  });
}

CheckpointMap::CheckpointMap(const io::TensorFile& model, std::string checkpoint)
    : metadata_(layout_keys(model)),
      family_(find_family(io::Settings(metadata_, model.name).string("general.architecture"), model.name)),
      checkpoint_(std::move(checkpoint)) {}

io::Settings CheckpointMap::keys() const { return {metadata_, checkpoint_, fmt::format("{}.", family_.architecture)}; }

std::string CheckpointMap::name_of(const LazyTensor& tensor) const {
  TensorNames names(family_.architecture, format());
  return names.is_needed(tensor.name()) ? names.adopt(tensor, checkpoint_).name() : "";
}

std::vector<LazyTensor> CheckpointMap::parts_of(const LazyTensor& tensor) const {
  const std::string name = name_of(tensor);
  if (name.empty()) return {};
  const LazyTensor whole = TensorNames(family_.architecture, format()).in_gguf_layout(tensor.renamed(name), keys());
  return format().split ? format().split(whole, keys()) : std::vector{whole};
}

std::vector<MatrixPlace> CheckpointMap::places_of(const std::string& name, const Extents& shape) const {
  const LazyTensor rows = numbered_rows(name, shape);
  std::vector<MatrixPlace> places;
  for (const LazyTensor& part : parts_of(rows)) {
    if (part.dtype() != rows.dtype() || part.shape().size() != shape.size() ||
        part.shape().back() != rows.shape().back() || !part.name().ends_with(".weight"))
      throw io::bad_file(io::Cause::unsupported, {checkpoint_, name}, "the model does not use it as a matrix");
    LazyTensor columns = numbered_columns(part.name(), shape.back());
    if (format().to_gguf && shape.size() == 2) columns = format().to_gguf(columns, keys());
    PLANISH_CHECK(element_count(columns.shape()) == shape.back());
    MatrixPlace place{.matrix = matrix_of(part.name()),
                      .shape = part.shape(),
                      .rows = [part] { return numbers_of_rows(part); },
                      .columns =
                          [columns] {
                            const HostTensor numbers = read_through(columns);
                            return Extents(numbers.values<float>().begin(), numbers.values<float>().end());
                          }};
    place.shape.back() = shape.back();
    // The name of a single expert's matrix ends in its number.
    const char* const end = place.matrix.data() + place.matrix.size();
    if (std::from_chars(&place.matrix[place.matrix.rfind('.') + 1], end, place.expert).ptr == end)
      place.matrix = matrix_of(place.matrix) + "_exps";
    places.push_back(place);
  }
  return places;
}

void PlacedTerms::add(const MatrixPlace& place, std::string_view kind, const LazyTensor& term) {
  const std::string name = place.matrix + std::string(kind);
  if (!terms_[name].emplace(place.expert, term.renamed(name)).second)
    throw io::bad_file(io::Cause::bad_name, {"", term.name()}, "another tensor has the same place in the model");
}

std::vector<LazyTensor> PlacedTerms::finish(const io::TensorFile& model) const {
  std::vector<LazyTensor> result;
  for (const auto& [name, by_expert] : terms_) {
    const LazyTensor& first = by_expert.begin()->second;
    if (by_expert.size() == 1 && by_expert.contains(-1)) {
      result.push_back(first);
      continue;
    }
    const std::int64_t count = model.at(matrix_of(name) + ".weight").shape()[0];
    std::vector<LazyTensor> parts;
    for (std::int64_t expert = 0; expert < count; ++expert) {
      parts.push_back(by_expert.contains(expert) ? by_expert.at(expert) : neutral_term(name, first.shape(), model));
      if (parts.back().shape() != first.shape() || by_expert.contains(-1))
        throw io::bad_file(io::Cause::unsupported, {model.name, name}, "the experts of a layer must have one rank");
    }
    Extents shape = first.shape();
    shape.insert(shape.begin(), count);
    result.push_back(reshaped(stacked(parts), name.ends_with(".scale") ? Extents{count} : shape));
  }
  return result;
}

}  // namespace planish::importer::models
