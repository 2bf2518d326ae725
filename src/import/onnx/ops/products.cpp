// Products of matrices and tensors.
#include "base/order.h"
#include "import/onnx/ops/families.h"
#include "ir/graph/stored_weights.h"

namespace planish::importer::onnx {
namespace {

/// ONNX takes any value but 0 as true here, which `Call::flag` would refuse.
bool is_transposed(const Call& call, const char* name) { return call.integer(name, 0) != 0; }

/// An operand of Einsum. Letters are their own labels, and the axes of "..." count back from -1.
struct Labelled {
  Value x;
  Extents labels;

  bool has(std::int64_t label) const { return std::ranges::count(labels, label) > 0; }
  int axis_of(std::int64_t label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  /// The axes of these labels, in their order.
  Order axes(const Extents& wanted) const {
    Order order;
    for (const std::int64_t label : wanted) order.push_back(axis_of(label));
    return order;
  }
  Shape extents(const Extents& wanted) const { return permuted(x.shape(), axes(wanted)); }
  void drop(int axis, Value result) {
    x = without_axis(result, axis);
    labels.erase(labels.begin() + axis);
  }
};

Extents parse_term(std::string_view term, std::int64_t unnamed_axes) {
  Extents labels;
  for (; !term.empty(); term.remove_prefix(term.starts_with("...") ? 3 : 1)) {
    if (term.starts_with("...")) {
      for (std::int64_t label = -unnamed_axes; label < 0; ++label) labels.push_back(label);
    } else if (std::isalpha(static_cast<unsigned char>(term[0]))) {
      labels.push_back(term[0]);
    } else {
      throw UserError("the equation has '{}' where a letter or '...' belongs", term[0]);
    }
  }
  return labels;
}

/// Takes diagonals where a label repeats, and drops axes of extent 1, which broadcast.
Labelled simplified(Labelled operand) {
  for (int axis = operand.x.rank() - 1; axis >= 0; --axis) {
    const Value x = operand.x;
    const int first = operand.axis_of(operand.labels[axis]);
    if (x.dim(axis) == 1) {
      operand.drop(axis, x);
    } else if (first != axis) {
      x.graph().require_equal(x.dim(first), x.dim(axis), "axes with one letter must have one size");
      operand.drop(axis, take(x, positions_along(x.graph(), x.dim(first), first, x.rank()), axis));
    }
  }
  return operand;
}

Labelled summed(Labelled operand, const std::function<bool(std::int64_t)>& is_needed) {
  for (int axis = operand.x.rank() - 1; axis >= 0; --axis) {
    if (!is_needed(operand.labels[axis])) operand.drop(axis, sum(operand.x, {axis}));
  }
  return operand;
}

Labelled contracted(Labelled a, Labelled b, const std::multiset<std::int64_t>& needed) {
  a = summed(a, [&](std::int64_t label) { return needed.contains(label) || b.has(label); });
  b = summed(b, [&](std::int64_t label) { return needed.contains(label) || a.has(label); });
  Extents batch;
  Extents rows;
  Extents inner;
  Extents columns;
  for (const std::int64_t label : a.labels)
    (!b.has(label) ? rows : needed.contains(label) ? batch : inner).push_back(label);
  std::ranges::copy_if(b.labels, std::back_inserter(columns), [&](std::int64_t label) { return !a.has(label); });
  const auto in_turn = [&](const Extents& second, const Extents& third) {
    Extents labels = batch;
    for (const Extents* part : {&second, &third}) labels.insert(labels.end(), part->begin(), part->end());
    return labels;
  };
  const auto matrices = [&](const Labelled& operand, const Extents& down, const Extents& across) {
    return reshape(
        transpose(operand.x, operand.axes(in_turn(down, across))),
        joined({operand.extents(batch), {product(operand.extents(down)), product(operand.extents(across))}}));
  };
  const Value left = matrices(a, rows, inner);
  const Value y = matmul(left, matrices(b, inner, columns));
  return {reshape(y, joined({a.extents(batch), a.extents(rows), b.extents(columns)})), in_turn(rows, columns)};
}

Items einsum(const Call& call) {
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(call.items()))
    throw UserError("the equation '{}' is not for {} operands", equation, call.items().size());
  std::vector<Labelled> operands;
  std::map<std::int64_t, int> occurrences;
  std::map<std::int64_t, Dim> extents;
  for (const Value x : call.inputs()) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Extents labels = parse_term(term, x.rank() + 3 - std::ssize(term));
    if (std::ssize(labels) != x.rank()) throw UserError("'{}' does not fit {}", term, x.type().str());
    for (const std::int64_t label : labels) ++occurrences[label];
    const Labelled& operand = operands.emplace_back(simplified({x, labels}));
    for (int axis = 0; axis < operand.x.rank(); ++axis) {
      const Dim& size = operand.x.dim(axis);
      call.graph().require_equal(extents.emplace(operand.labels[axis], size).first->second, size,
                                 "axes with one letter must have one size");
    }
  }

  Extents output;
  for (const auto& [label, count] : occurrences) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  if (arrow != std::string::npos)
    output = parse_term(equation.substr(arrow + 2), occurrences.empty() ? 0 : -occurrences.begin()->first);
  for (const std::int64_t label : output) {
    if (!occurrences.contains(label) || std::ranges::count(output, label) > 1)
      throw UserError("the result's '{}' must occur once there, and in an operand", static_cast<char>(label));
  }

  Labelled result = operands[0];
  for (auto next = operands.begin() + 1; next != operands.end(); ++next) {
    std::multiset<std::int64_t> needed(output.begin(), output.end());
    for (auto later = next + 1; later != operands.end(); ++later)
      needed.insert(later->labels.begin(), later->labels.end());
    result = contracted(result, *next, needed);
  }
  result = summed(result, [&](std::int64_t label) { return std::ranges::count(output, label) > 0; });
  for (const std::int64_t label : output) {
    if (result.has(label)) continue;
    result.x = with_axis(result.x, result.x.rank());
    result.labels.push_back(label);
  }
  return {transpose(result.x, result.axes(output))};
}

/// By elimination with partial pivoting. The matrix is transposed, so that a pivot is sought along a row, and each step
/// drops that row. No columns are exchanged: each has the sign of its cofactor, or 0 once it has given a pivot.
Items determinant(const Call& call) {
  const Value x = call.input(0);
  const Shape batch = axes_of(x, 0, x.rank() - 2);
  const Dim& size = x.dim(-1);
  if (size == 0) return {filled(call.graph(), x.dtype(), batch, 1)};
  const auto eliminate = [&](Region& region, const Dim& /*number*/, const Values& carried) {
    const Value signs = carried[1];
    const Value row = slice(carried[0], 1, 0, 1);
    const Value rest = slice(carried[0], 1, 1, max(carried[0].dim(1) - 1, 0));
    const Value columns = positions_along(region.graph(), size, 2, 3);
    const Value best = argmax(select(equal(signs, 0), -1, abs(row)), 2);
    const Value pivot = take(row, best, 2);
    const Value factors = select(equal(pivot, 0), 0, row / pivot);
    return Iteration{{rest - take(rest, best, 2) * factors,
                      select(equal(columns, best), 0, select(less(best, columns), -signs, signs)),
                      carried[2] * (take(signs, best, 2) * pivot)}};
  };
  const Value is_odd = bit_and(positions_along(call.graph(), size, 2, 3), size_as(call.graph(), 1));
  const Values initial{swap_last_axes(reshape(x, {product(batch), size, size})),
                       broadcast(cast(1 - is_odd * 2, x.dtype()), {product(batch), 1, size}),
                       filled(call.graph(), x.dtype(), {product(batch), 1, 1}, 1)};
  return {reshape(repeat(call.graph(), size, initial, eliminate)[2], batch)};
}

/// Row m of `x` by each of the matrices that groups[m] chooses from `weights`, [matrices, K, N].
Value product_by_expert(Value x, Value weights, Value groups) {
  const bool is_stored = weights.stage() != graph::ValueStage::run && product(weights.shape()) != 0;
  if (is_stored && x.dtype() == ElementType::f32 && weights.dtype() == ElementType::f32 && x.dim(1) == weights.dim(1)) {
    const Value rows = broadcast(with_axis(x, 1), {groups.dim(0), groups.dim(1), x.dim(1)});
    return matmul(rows, StoredWeights{swap_last_axes(weights), broadcast(groups, axes_of(rows, 0, 2))});
  }
  // A sum of products rather than a matmul, so that the chosen matrices are read in place.
  return without_axis(sum(reshape(x, {x.dim(0), 1, x.dim(1), 1}) * gather(weights, groups), {2}), 2);
}

Items grouped_product(const Call& call) {
  const Value weights = is_transposed(call, "transB") ? swap_last_axes(call.input(1, 3)) : call.input(1, 3);
  const Value groups = checked_ids(call.input(2, 2), weights.dim(0));
  const Value y = product_by_expert(call.input(0, 2), weights, groups);
  if (call.has_input(3))
    call.graph().require_equal(call.input(3, 2).dim(0), weights.dim(0), "each group needs a row of the bias");
  return {call.has_input(3) ? y + gather(call.input(3, 2), groups) : y};
}

}  // namespace

Value numpy_matmul(Value a, Value b) {
  if (a.dtype() != b.dtype()) throw UserError("cannot multiply {} by {}", a.type().str(), b.type().str());
  if (a.rank() == 0 || b.rank() == 0) throw UserError("cannot multiply a scalar as a matrix");
  if (const Value weights = quantized_operand(b); weights && a.dim(-1) == b.dim(0))
    return matmul(a, StoredWeights{.matrix = weights, .is_exact = true});
  const Value y = matmul(with_rank(a, 2), b.rank() == 1 ? with_axis(b, 1) : b);
  Shape shape = y.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(y, shape);
}

Value swap_last_axes(Value x) { return x.rank() < 2 ? x : move_axis(x, x.rank() - 1, x.rank() - 2); }

Value gemm(const Call& call, Value a, Value b, Value c) {
  const auto scaled = [&](Value x, const char* name) {
    const double factor = call.real(name, 1);
    return is_float(x.dtype()) || factor == 1 ? x * factor : cast(x, ElementType::f64) * factor;
  };
  if (is_transposed(call, "transA")) a = swap_last_axes(a);
  const Value y = scaled(numpy_matmul(a, is_transposed(call, "transB") ? swap_last_axes(b) : b), "alpha");
  if (!c || call.real("beta", 1) == 0) return cast(y, a.dtype());
  c = scaled(c, "beta");
  return cast(c.dtype() == y.dtype() ? y + c : cast(y, ElementType::f64) + cast(c, ElementType::f64), a.dtype());
}

Importers products_importers() {
  return {
      {"Det", in_f32(determinant)},
      {"Einsum", in_f32(einsum)},
      {"Gemm",
       in_f32([](const Call& call) { return Items{gemm(call, call.input(0), call.input(1, 2), call.optional(2))}; })},
      {"GroupedMatMul", in_f32(grouped_product)},
      {"MatMul", in_f32([](const Call& call) { return Items{numpy_matmul(call.input(0), call.input(1))}; })},
  };
}

}  // namespace planish::importer::onnx
