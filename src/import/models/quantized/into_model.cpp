#include "import/models/quantized/into_model.h"

#include "base/order.h"
#include "base/quantization.h"
#include "import/models/computed_tensor.h"
#include "import/models/hugging_face_tensors.h"
#include "import/models/rows.h"
#include "import/models/terms/matrix_terms.h"
#include "import/models/terms/merging.h"
#include "import/models/terms/placing.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;

bool is_all_zeros(const LazyTensor& tensor) {
  const HostTensor values = read_through(io::cast(tensor, ElementType::f32));
  return std::ranges::count(values.values<float>(), 0.0F) == values.size();
}

/// Undoes what quantising tools change beyond the weights' type.
io::TensorFile as_the_family_stores(const FolderWeights& weights, const ExpectedTensors& expected,
                                    const CheckpointMap& map) {
  io::TensorFile result = weights.tensors.without_tensors();
  for (const LazyTensor& tensor : weights.tensors.tensors()) {
    // AutoGPTQ gave each quantised layer a bias, whether the model has one or not.
    if (tensor.name().ends_with(".bias") && weights.were_quantized.contains(matrix_of(tensor.name()) + ".weight") &&
        !lists(expected.biased, stem_of(map.name_of(tensor))) && is_all_zeros(tensor))
      continue;
    const bool is_turned = map.format().is_transposed && weights.were_quantized.contains(tensor.name()) &&
                           !is_quantized(tensor.dtype()) && layer_of(map.name_of(tensor)) >= 0;
    result.add(is_turned ? transposed(tensor) : tensor);
  }
  return result;
}

/// The stored columns were sorted by `order`. The family then moved them, and moves the inputs alike.
LazyTensor order_at(const MatrixPlace& place, const Extents& order) {
  const Extents shape = place.shape.size() == 3 ? Extents{place.shape[0], place.shape[2]} : Extents{place.shape[1]};
  return computed(place.matrix, ElementType::i64, shape, [order, columns = place.columns](HostTensor& result) {
    const Extents moved = columns();
    const Extents inputs = permuted(inverse_order(moved), permuted(order, moved));
    for (std::int64_t i = 0; i < result.size(); ++i)
      result.mutable_values<std::int64_t>()[i] = inputs[i % inputs.size()];
  });
}

LazyTensor scale_at(const MatrixPlace& place, const LazyTensor& scale) {
  const std::int64_t count = place.shape.size() == 3 ? place.shape[0] : 1;
  const std::int64_t given = element_count(scale.shape());
  return with_rows(reshaped(scale, {given}), row_range(0, count, given == 1 ? 0 : 1));
}

LazyTensor times(const LazyTensor& a, const LazyTensor& b, const std::string& file) {
  if (b.shape() == Extents{1} && a.shape().size() == 1 && a.shape()[0] > 1)
    return times(a, with_rows(b, Extents(a.shape()[0], 0)), file);
  if (a.shape() != b.shape())
    throw io::bad_file(io::Cause::wrong_shape, {file, a.name()}, "expected {}", describe(b.dtype(), b.shape()));
  return computed(a.name(), ElementType::f32, a.shape(), [=](HostTensor& result) {
    const HostTensor first = read_through(io::cast(a, ElementType::f32));
    const HostTensor second = read_through(b);
    std::ranges::transform(first.values<float>(), second.values<float>(), result.mutable_values<float>().begin(),
                           std::multiplies());
  });
}

/// `model` with `terms`. A family may have a ".scale" of its own, and the graph gives tables neither a scale nor an
/// order.
io::TensorFile with_terms(const io::TensorFile& model, const std::vector<LazyTensor>& terms) {
  io::TensorFile added;
  for (const LazyTensor& term : terms) {
    const LazyTensor* own = model.find(term.name());
    added.add(own ? times(*own, term, model.name) : term);
  }
  io::TensorFile all = model.without_tensors();
  for (const LazyTensor& tensor : model.tensors()) {
    if (!added.find(tensor.name())) all.add(tensor);
  }
  std::set<std::string> merged;
  for (const LazyTensor& term : added.tensors()) {
    all.add(term);
    if (const std::string stem = stem_of(term.name()); stem.ends_with("_embd") || lists(kMatricesWithoutTerms, stem))
      merged.insert(matrix_of(term.name()));
  }
  return with_merged_matrices(all, merged);
}

std::optional<ElementType> gguf_type_like(ElementType dtype) {
  if (!is_affine(dtype)) return std::nullopt;
  const Quantization& type = *quantization_of(dtype);
  if (type.scale_type != ElementType::f16 || type.group < kSubblockLength) return std::nullopt;
  if (type.zero_point == ZeroPoint::fixed && type.bits == 8) return ElementType::q8_0;
  if (type.zero_point == ZeroPoint::fixed && type.bits == 4) return ElementType::q4_0;
  if (type.zero_point == ZeroPoint::offset && type.bits == 4) return ElementType::q4_1;
  return std::nullopt;
}

/// Each sub-block gets a copy of its group's scale and offset. Q8_0's codes are signed, and each byte of the others
/// pairs a code with the one half a block later.
void cut_into_gguf_blocks(ElementType from, io::Bytes in, std::byte* out) {
  const Quantization& type = *quantization_of(from);
  const int header = size_of(type.scale_type) + type.zero_point_bytes();
  const int code_bytes = kSubblockLength * type.bits / 8;
  for (; !in.empty(); in = in.subspan(info(from).block_bytes)) {
    for (int first = header; first < info(from).block_bytes; first += code_bytes) {
      out = std::ranges::copy(in.first(header), out).out;
      const io::Bytes codes = in.subspan(first, code_bytes);
      for (int i = 0; type.bits == 8 && i < code_bytes; ++i) *out++ = codes[i] ^ std::byte{0x80};
      for (int i = 0; type.bits == 4 && i < code_bytes / 2; ++i) {
        *out++ = (codes[i] & std::byte{0xf}) | codes[i + code_bytes / 2] << 4;
        *out++ = codes[i] >> 4 | (codes[i + code_bytes / 2] & std::byte{0xf0});
      }
    }
  }
}

}  // namespace

TensorNames import_folder_weights(const FolderWeights& weights, const ExpectedTensors& expected,
                                  io::TensorFile& model) {
  if (weights.were_quantized.empty()) return import_tensors(weights.tensors, expected, model);
  const CheckpointMap map(model, model.name);
  TensorNames names = import_tensors(as_the_family_stores(weights, expected, map), expected, model);
  PlacedTerms terms;
  const auto places_of = [&](const std::string& name) {
    std::vector<MatrixPlace> places = map.places_of(name, weights.tensors.at(name).shape());
    for (MatrixPlace& place : places) {
      // An output layer that stands for the embeddings too has taken their name.
      if (place.matrix == "output" && !model.find("output.weight")) place.matrix = "token_embd";
    }
    return places;
  };
  for (const auto& [name, scale] : weights.scales) {
    for (const MatrixPlace& place : places_of(name)) terms.add(place, ".scale", scale_at(place, scale));
  }
  for (const auto& [name, order] : weights.input_orders) {
    for (const MatrixPlace& place : places_of(name)) terms.add(place, kInputOrder, order_at(place, order));
  }
  model = with_terms(model, terms.finish(model));
  return names;
}

io::TensorFile with_gguf_blocks(const io::TensorFile& model) {
  if (std::ranges::none_of(model.tensors(), is_affine, &LazyTensor::dtype)) return model;
  io::TensorFile result = model.without_tensors();
  for (const LazyTensor& tensor : model.tensors()) {
    const std::optional<ElementType> dtype = gguf_type_like(tensor.dtype());
    result.add(dtype ? transformed(tensor, *dtype, std::bind_front(cut_into_gguf_blocks, tensor.dtype())) : tensor);
  }
  return result;
}

}  // namespace planish::importer::models
