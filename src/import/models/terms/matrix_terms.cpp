#include "import/models/terms/matrix_terms.h"

#include "import/models/rows.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/stored_weights.h"

namespace planish::importer::models {

using graph::Value;
using io::LazyTensor;

MatrixTerms MatrixTerms::find(const io::TensorFile& model, const std::string& matrix, const Extents& shape) {
  const auto term = [&](std::string_view kind, ElementType dtype, const Extents& last) -> std::optional<LazyTensor> {
    const LazyTensor* found = model.find(matrix + std::string(kind));
    if (!found) return std::nullopt;
    Extents expected(shape.begin(), shape.end() - 2);
    expected.insert(expected.end(), last.begin(), last.end());
    if (found->dtype() == dtype && found->shape() == expected) return *found;
    throw io::bad_file(io::Cause::wrong_shape, {model.name, found->name()}, "it is {}; expected {}",
                       describe(found->dtype(), found->shape()), describe(dtype, expected));
  };
  const std::int64_t outputs = shape[shape.size() - 2];
  MatrixTerms terms{.input_order = term(kInputOrder, ElementType::i64, {shape.back()})};
  const LazyTensor* b = model.find(matrix + std::string(kLoraB));
  if (!b || b->shape().empty() || b->byte_count() == 0 || !model.find(matrix + std::string(kLoraA))) return terms;
  terms.lora_a = term(kLoraA, ElementType::f32, {b->shape().back(), shape.back()});
  terms.lora_b = term(kLoraB, ElementType::f32, {outputs, b->shape().back()});
  terms.dora_scale = term(kDoraScale, ElementType::f32, {outputs});
  return terms;
}

std::vector<std::string> MatrixTerms::names() const {
  std::vector<std::string> found;
  for (const std::optional<LazyTensor>* term : {&input_order, &lora_a, &lora_b, &dora_scale}) {
    if (*term) found.push_back((*term)->name());
  }
  return found;
}

MatrixTerms MatrixTerms::rows(const Extents& order) const {
  MatrixTerms moved = *this;
  if (lora_b) moved.lora_b = with_rows(*lora_b, order);
  if (dora_scale) moved.dora_scale = with_rows(*dora_scale, order);
  return moved;
}

Value MatrixTerms::ordered(Value x, const Loader& load, Value experts) const {
  if (!input_order) return x;
  const Value order = load(*input_order);
  return experts ? ops::take(x, ops::gather(order, experts), x.rank() - 1) : ops::gather(x, order, x.rank() - 1);
}

Value MatrixTerms::adapted(Value product, Value x, const Loader& load, Value experts) const {
  if (!lora_a || !lora_b) return product;
  const Value narrow = ops::matmul(x, ops::StoredWeights{load(*lora_a), experts});
  const Value sum = product + ops::matmul(narrow, ops::StoredWeights{load(*lora_b), experts});
  if (!dora_scale) return sum;
  return sum * (experts ? ops::gather(load(*dora_scale), experts) : load(*dora_scale));
}

Value MatrixTerms::adapted_rows(Value rows, Value positions, const Loader& load) const {
  if (input_order || dora_scale) {
    throw io::bad_file(io::Cause::unknown_tensor, {"", input_order ? input_order->name() : dora_scale->name()},
                       "a table has no use for it");
  }
  if (!lora_a || !lora_b) return rows;
  return rows + ops::matmul(ops::gather(load(*lora_b), positions), ops::StoredWeights{load(transposed(*lora_a))});
}

bool is_adapter_term(std::string_view name) {
  return name.ends_with(kLoraA) || name.ends_with(kLoraB) || name.ends_with(kDoraScale);
}

bool undoes_quantization(const io::TensorFile& model, const std::string& name) {
  const std::string matrix = matrix_of(name);
  const LazyTensor* weights = model.find(matrix + ".weight");
  if (!weights || !name.ends_with(".scale")) return weights && name.ends_with(kInputOrder);
  // A family may have scales of its own for the router's inputs, and for the experts' results.
  if (matrix.ends_with(".ffn_gate_inp")) return false;
  return !matrix.ends_with(".ffn_down_exps") || weights->dtype() == ElementType::nvfp4 ||
         weights->dtype() == ElementType::f8e4m3;
}

std::string matrix_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

const LazyTensor* find_matrix(const io::TensorFile& model, const std::string& matrix) {
  const LazyTensor* own = model.find(matrix + ".weight");
  return own || matrix != "output" ? own : model.find("token_embd.weight");
}

}  // namespace planish::importer::models
