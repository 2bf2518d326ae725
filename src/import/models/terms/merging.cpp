#include "import/models/terms/merging.h"

#include <set>

#include "base/parallel.h"
#include "import/models/computed_tensor.h"
#include "import/models/rows.h"
#include "import/models/terms/matrix_terms.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;

/// A matrix and its terms, once they have been read. An absent term is empty.
class RowMerger {
 public:
  RowMerger(const LazyTensor& weight, const std::optional<LazyTensor>& scale, const MatrixTerms& terms)
      : inputs_(weight.shape().back()),
        outputs_(weight.shape()[weight.shape().size() - 2]),
        weight_(read_through(weight)),
        scale_(read(scale)),
        order_(read(terms.input_order)),
        a_(read(terms.lora_a)),
        b_(read(terms.lora_b)),
        dora_scale_(read(terms.dora_scale)) {
    if (order_.size() == 0) return;
    const auto [least, most] = std::ranges::minmax(order_.values<std::int64_t>());
    if (least < 0 || most >= inputs_)
      throw io::bad_file(io::Cause::malformed, {"", weight.name()}, "its order of columns names one that it lacks");
  }

  void merge(std::int64_t row, float* out) const {
    const std::int64_t expert = row / outputs_;
    const std::size_t bytes = byte_size(weight_.dtype(), {inputs_});
    const HostTensor stored(weight_.dtype(), {inputs_}, weight_.buffer().slice(row * bytes, bytes));
    const HostTensor reals = io::cast({"row", stored}, ElementType::f32).load();
    const float* values = reals.values<float>().data();
    const float scale = scale_.size() > 0 ? scale_.values<float>()[expert] : 1;
    const std::int64_t* order = order_.size() > 0 ? &order_.values<std::int64_t>()[expert * inputs_] : nullptr;
    std::fill_n(out, inputs_, 0);
    // The small terms are summed first, so that the weight is rounded once.
    const std::int64_t rank = b_.size() > 0 ? b_.shape().back() : 0;
    for (std::int64_t k = 0; k < rank; ++k) {
      const float factor = b_.values<float>()[row * rank + k];
      const float* a = &a_.values<float>()[(expert * rank + k) * inputs_];
      for (std::int64_t i = 0; i < inputs_; ++i) out[i] += factor * a[i];
    }
    for (std::int64_t i = 0; i < inputs_; ++i) out[order ? order[i] : i] += values[i] * scale;
    if (dora_scale_.size() == 0) return;
    const float factor = dora_scale_.values<float>()[row];
    for (std::int64_t i = 0; i < inputs_; ++i) out[i] *= factor;
  }

 private:
  static HostTensor read(const std::optional<LazyTensor>& tensor) {
    return tensor ? read_through(*tensor) : HostTensor();
  }

  std::int64_t inputs_;
  std::int64_t outputs_;
  HostTensor weight_;
  HostTensor scale_;
  HostTensor order_;
  HostTensor a_;
  HostTensor b_;
  HostTensor dora_scale_;
};

/// The factor of a matrix or of each expert, if it has one. A router's ".scale" of another shape is its family's.
const LazyTensor* scale_of(const io::TensorFile& model, const std::string& matrix) {
  const Extents& shape = find_matrix(model, matrix)->shape();
  const LazyTensor* scale = model.find(matrix + ".scale");
  return scale && scale->shape() == Extents{shape.size() == 3 ? shape[0] : 1} ? scale : nullptr;
}

bool is_term(const LazyTensor& tensor) {
  return is_adapter_term(tensor.name()) || tensor.name().ends_with(kInputOrder);
}

}  // namespace

LazyTensor merged_matrix(const io::TensorFile& model, const std::string& matrix) {
  const LazyTensor& weight = *find_matrix(model, matrix);
  const Extents& shape = weight.shape();
  std::optional<LazyTensor> scale;
  if (const LazyTensor* found = scale_of(model, matrix)) scale = io::cast(*found, ElementType::f32, model.name);
  const auto produce = [weight, scale, terms = MatrixTerms::find(model, matrix, shape)](const io::Sink& sink) {
    constexpr std::int64_t kBatchLength = 1 << 22;
    const RowMerger merger(weight, scale, terms);
    const std::int64_t inputs = weight.shape().back();
    const std::int64_t rows = element_count(weight.shape()) / inputs;
    const std::int64_t batch = kBatchLength / inputs + 1;
    for (std::int64_t start = 0; start < rows; start += batch) {
      HostTensor piece(ElementType::f32, {std::min(batch, rows - start), inputs});
      float* const out = piece.mutable_values<float>().data();
      share_out(piece.shape()[0], batch / 16 + 1, [&](std::size_t first, std::size_t count) {
        for (std::size_t row = first; row < first + count; ++row)
          merger.merge(start + static_cast<std::int64_t>(row), out + row * inputs);
      });
      sink(piece.buffer().bytes());
    }
  };
  return {io::Place{model.name, matrix + ".weight"}, ElementType::f32, shape, produce};
}

io::TensorFile with_merged_matrices(const io::TensorFile& model, const std::set<std::string>& matrices) {
  if (matrices.empty()) return model;
  io::TensorFile result = model.without_tensors();
  for (const LazyTensor& tensor : model.tensors()) {
    const std::string matrix = matrix_of(tensor.name());
    const bool is_merged = matrices.contains(matrix);
    if (is_merged && tensor.name().ends_with(".weight")) {
      result.add(merged_matrix(model, matrix));
    } else if (is_merged && &tensor == scale_of(model, matrix)) {
      // Some families must have a scale for each expert.
      if (matrix.ends_with("_exps")) result.add(filled(tensor.name(), tensor.shape(), 1));
    } else if (!is_merged || !is_term(tensor)) {
      result.add(tensor);
    }
  }
  return result;
}

io::TensorFile with_merged_terms(const io::TensorFile& model) {
  std::set<std::string> matrices;
  for (const LazyTensor& tensor : model.tensors()) {
    if (is_term(tensor) && find_matrix(model, matrix_of(tensor.name()))) matrices.insert(matrix_of(tensor.name()));
  }
  if (matrices.empty()) return model;
  io::TensorFile result = with_merged_matrices(model, matrices);
  // A term of the embeddings, or of the output layer that is tied to them, is not the other's.
  if (!model.find("output.weight") && (matrices.contains("token_embd") || matrices.contains("output"))) {
    result.add(matrices.contains("output") ? merged_matrix(model, "output")
                                           : model.at("token_embd.weight").renamed("output.weight"));
  }
  result.notes.push_back(fmt::format(
      "merged an adapter or an order of columns into {} matrices, which are f32 unless another type is asked for",
      matrices.size()));
  return result;
}

}  // namespace planish::importer::models
