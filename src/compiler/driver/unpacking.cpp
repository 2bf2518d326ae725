#include "compiler/driver/unpacking.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "compiler/kernels/gemm/balance.h"
#include "compiler/kernels/primitives.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;

namespace {

using graph::Node;
using graph::Strided;
using graph::Value;

// The recipe's format fixes the names of these attributes.
constexpr graph::AttributeKey<Shape> kSliceStarts{"starts"};
constexpr graph::AttributeKey<Extents> kSliceSteps{"steps"};
constexpr graph::AttributeKey<Shape> kPadBefore{"before"};
constexpr graph::AttributeKey<Shape> kPadAfter{"after"};

Extents extents_of(Value value) { return evaluate(value.shape(), {}); }

bool keeps_elements_in_place(const Node& node) {
  const bool widens =
      node.op == &ops::kCast && is_half(node.inputs[0].dtype()) && node.types[0].dtype == ElementType::f32;
  return widens || node.op == &ops::kReshape || node.op == &ops::kBounded;
}

/// Where the elements of `x` lie in the result of `reader`. Nothing if some are lost or changed.
std::optional<Strided> place_in_result(Value x, const Node& reader) {
  const Strided result = Strided::dense(extents_of(reader.output()));
  Strided place = result;
  if (reader.op == &ops::kTranspose) {
    const Extents& order = reader.get(ops::kOrderAttr);
    for (std::size_t axis = 0; axis < order.size(); ++axis) place.strides[order[axis]] = result.strides[axis];
    return place;
  }
  if (reader.op == &ops::kPad && reader.inputs[0] == x) {
    const Extents before = evaluate(reader.get(kPadBefore), {});
    const auto crops = [](const Extents& amounts) {
      return std::ranges::any_of(amounts, [](auto n) { return n < 0; });
    };
    if (crops(before) || crops(evaluate(reader.get(kPadAfter), {}))) return std::nullopt;
    place.offset = result.at(before);
    return place;
  }
  if (reader.op != &ops::kConcat) return std::nullopt;
  const std::int64_t axis = reader.get(graph::kAxisAttr);
  for (auto part = reader.inputs.begin(); *part != x; ++part)
    place.offset += extents_of(*part)[axis] * result.strides[axis];
  return place;
}

/// Returns whether `readers` are slices that cut `x` along one axis, with no gap and no overlap.
bool partition(Value x, const std::vector<const Node*>& readers) {
  const Extents whole = extents_of(x);
  std::set<std::size_t> cut_axes;
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const Node* reader : readers) {
    if (reader->op != &ops::kSlice || reader->get(kSliceSteps) != Extents(whole.size(), 1)) return false;
    const Extents part = extents_of(reader->output());
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      if (part[axis] == whole[axis]) continue;
      cut_axes.insert(axis);
      ranges.emplace_back(reader->get(kSliceStarts)[axis].constant(), part[axis]);
    }
  }
  if (cut_axes.size() != 1 || ranges.size() != readers.size()) return false;
  std::ranges::sort(ranges);
  std::int64_t end = 0;
  for (const auto& [start, count] : ranges) {
    if (start != end) return false;
    end += count;
  }
  return end == whole[*cut_axes.begin()];
}

/// Walks from the packed tensor back to the weight, and gives each node a buffer that holds its result.
class UnpackingWriter {
 public:
  explicit UnpackingWriter(Value packed) { add_buffer(packed); }

  bool recover(Value x, std::vector<const Node*> readers) {
    const Strided dense = Strided::dense(extents_of(x));
    // Balancing factors are recovered from where they are stored, and the weights from their quotients.
    std::erase_if(readers, [&](const Node* reader) {
      return reader->op == &kernels::kBalancingFactors || (reader->op == &kernels::kBalanced && reader->inputs[1] == x);
    });
    if (partition(x, readers)) {
      add_buffer(x);
      for (const Node* slice : readers) {
        const Extents shape = extents_of(slice->output());
        const Strided part{dense.at(evaluate(slice->get(kSliceStarts), {})), dense.strides};
        add_copy(shape, slice->output(), Strided::dense(shape), x, part);
      }
      return true;
    }
    if (readers.size() != 1) return false;
    const Node& reader = *readers[0];
    if (keeps_elements_in_place(reader)) {
      buffers_[x] = buffers_.at(reader.output());
      return true;
    }
    if (reader.op == &kernels::kBalanced) {
      undo_balancing(reader);
      return true;
    }
    const std::optional<Strided> place = place_in_result(x, reader);
    if (!place) return false;
    add_buffer(x);
    add_copy(extents_of(x), reader.output(), *place, x, dense);
    return true;
  }

  Json finish() const { return copies_.empty() ? Json::object() : Json{{"buffers", sizes_}, {"copies", copies_}}; }

 private:
  void add_buffer(Value value) {
    buffers_[value] = sizes_.size();
    sizes_.push_back(element_count(extents_of(value)));
  }

  Json view(Value value, const Strided& place) const {
    return {{"buffer", buffers_.at(value)}, {"offset", place.offset}, {"strides", place.strides}};
  }

  void add_copy(const Extents& shape, Value from, const Strided& source, Value to, const Strided& target) {
    copies_.push_back({{"shape", shape}, {"from", view(from, source)}, {"to", view(to, target)}});
  }

  void undo_balancing(const Node& balanced) {
    const Value weights = balanced.inputs[0];
    const Value factors = balanced.inputs[1];
    const Extents shape = extents_of(weights);
    const kernels::BalanceLayout layout(shape[1], shape[2]);
    add_buffer(weights);
    add_copy(shape, balanced.output(), Strided::dense(shape), weights, Strided::dense(shape));
    copies_.back()["times"] = {view(factors, {0, {layout.size, 1, 0}}),
                               view(factors, {layout.column_factors, {layout.size, 0, 1}})};
  }

  std::map<Value, std::size_t> buffers_;
  Extents sizes_;
  Json copies_ = Json::array();
};

}  // namespace

Json describe_unpacking(Value packed, Value weight) {
  constexpr std::size_t kMostNodes = 64;
  if (is_quantized(weight.dtype())) return packed == weight ? Json::object() : Json();
  // The nodes on the paths from the weight to the packed tensor, each with its readers on those paths.
  std::map<Value, std::vector<const Node*>> readers{{weight, {}}};
  for (const Node* node : ancestors(std::vector{packed})) {
    for (const Value input : node->inputs) {
      if (!readers.contains(input)) continue;
      readers[input].push_back(node);
      readers.try_emplace(node->output());
    }
  }
  if (readers.size() > kMostNodes) return {};
  UnpackingWriter writer(packed);
  for (const auto& [value, nodes] : std::views::reverse(readers)) {
    if (element_count(extents_of(value)) == 0 || (value != packed && !writer.recover(value, nodes))) return {};
  }
  return writer.finish();
}

}  // namespace planish::compiler
