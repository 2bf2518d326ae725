// Reductions, running totals, softmax and the losses of classifiers.
#include <numbers>

#include "base/order.h"
#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {
namespace {

using Reducer = Value (*)(Value, const Extents&);

Value largest(Value x, const Extents& axes) { return reduce(Reduction::max, x, axes); }

Value log_sum_exp(Value x, const Extents& axes) {
  const Value peak = largest(x, axes);
  const Value shift = select(less(abs(peak), INFINITY), peak, 0);
  return log(sum(exp(x - shift), axes)) + shift;
}

/// The mean of integers is rounded towards zero, and is exact even where their sum does not fit their type.
Value exact_mean(Value x, const Extents& axes) {
  if (!is_integer(x.dtype())) return mean(x, axes);
  if (size_of(x.dtype()) < 8) return mean(cast(x, ElementType::i64), axes);
  // No type is wider, so the quotients and the remainders are summed apart.
  const Value count = sum(filled(x.graph(), x.dtype(), x.shape(), 1), axes);
  const Value remainders = sum(x - x / count * count, axes);
  const Value whole = sum(x / count, axes) + remainders / count;
  const Value rest = remainders - remainders / count * count;
  return select(less(whole, 0) & less(0, rest), whole + 1, select(less(0, whole) & less(rest, 0), whole - 1, whole));
}

/// With `needs_floats`, integers go through f64.
Importer reduction(Reducer reducer, bool needs_floats = false) {
  return in_f32([=](const Call& call) -> Items {
    const Value x = call.input(0);
    Extents axes = checked_axes(call.numbers("axes", 1).value_or(Extents()), x.rank());
    if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = axes_from(0, x);
    const Value y = cast(reducer(needs_floats ? as_floats(x) : x, axes), x.dtype());
    if (call.flag("keepdims", true)) return {y};
    Order kept = identity_order(x.rank());
    std::erase_if(kept, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
    return {reshape(y, permuted(x.shape(), kept))};
  });
}

Importer global_pool(Reducer reducer) {
  return in_f32([reducer](const Call& call) { return Items{reducer(call.input(0), axes_from(2, call.input(0)))}; });
}

Items global_lp_pool(const Call& call) {
  const Value x = call.input(0);
  const Value p = scalar_like(x, static_cast<double>(call.count("p", 2)));
  return {pow(sum(pow(abs(x), p), axes_from(2, x)), 1 / p)};
}

Items position_of_largest(const Call& call, Value x) {
  const int axis = call.axis(x.rank(), 0);
  Shape others = x.shape();
  others[axis] = 1;
  call.graph().require_at_most(min(product(others), 1), x.dim(axis), "an empty axis has no largest or least element");
  const Value found = call.flag("select_last_index")
                          ? size_as(call.graph(), x.dim(axis) - 1) - argmax(reverse(x, axis), axis)
                          : argmax(x, axis);
  return {call.flag("keepdims", true) ? found : without_axis(found, axis)};
}

/// Before opset 13, Softmax and its relatives treated all axes from `axis` on as one.
Importer along_axis(Reducer function) {
  return in_f32([function](const Call& call) {
    const Value x = call.input(0);
    if (call.opset() >= 13) return Items{function(x, {call.axis(x.rank(), -1)})};
    const int axis = call.axis(x.rank(), 1);
    const Value rows = reshape(x, joined({axes_of(x, 0, axis), {product(x.shape(), axis)}}));
    return Items{reshape(function(rows, {axis}), x.shape())};
  });
}

Value log_softmax(Value x, const Extents& axes) {
  const Value shifted = x - largest(x, axes);
  return shifted - log_of_exponentials(shifted, axes);
}

Value negative_log_likelihood(const Call& call, Value logs) {
  if (logs.rank() < 2) throw UserError("expected [batch, classes...], not {}", logs.type().str());
  const Value labels = cast(call.input(1, logs.rank() - 1), ElementType::i64);
  const Value is_ignored = call.has_attribute("ignore_index")
                               ? equal(labels, size_as(call.graph(), call.integer("ignore_index")))
                               : filled(call.graph(), ElementType::boolean, labels.shape(), 0);
  const Value classes = checked_ids(select(is_ignored, 0, labels), logs.dim(1));
  if (call.has_input(2))
    call.graph().require_equal(call.input(2, 1).dim(0), logs.dim(1), "each class needs one weight");
  const Value weights =
      select(is_ignored, 0, call.has_input(2) ? gather(call.input(2, 1), classes) : scalar_like(logs, 1));
  const Value losses = select(is_ignored, 0, -without_axis(take(logs, with_axis(classes, 1), 1), 1) * weights);
  const std::string how = call.choice("reduction", {"mean", "sum", "none"});
  if (how == "none") return losses;
  const Value total = as_scalar(sum(losses, axes_from(0, losses)));
  return how == "sum" ? total : total / as_scalar(sum(weights, axes_from(0, weights)));
}

Items softmax_cross_entropy(const Call& call) {
  const Value logs = log_softmax(call.input(0), {checked_axis(1, call.input(0).rank())});
  return {negative_log_likelihood(call, logs), logs};
}

Value hardmax(Value x, const Extents& axes) {
  const int axis = static_cast<int>(axes[0]);
  return cast(equal(argmax(x, axis), positions_along(x.graph(), x.dim(axis), axis, x.rank())), x.dtype());
}

Value cumulative_log_sum_exp(Value x, int axis) {
  const Value steps = move_axis(x, axis, 0);
  const auto accumulate = [&](Region& region, const Dim& number, const Values& total) {
    const Value a = total[0];
    const Value b = pick(region(steps), 0, number);
    // Subtracting equal infinities would give NaN, so equal operands take log(2) directly.
    const Value next = maximum(a, b) + select(equal(a, b), std::numbers::ln2, math("log1p", {exp(-abs(a - b))}));
    return Iteration{{next}, {next}};
  };
  const Value nothing = filled(x.graph(), x.dtype(), axes_of(steps, 1), -INFINITY);
  return move_axis(repeat(x.graph(), x.dim(axis), {nothing}, accumulate)[1], 0, axis);
}

Importer running(Value (*totals)(Value, int), double identity) {
  return in_f32([=](const Call& call) {
    Value x = call.input(0);
    const int axis = call.axis_input(1, x.rank(), 0);
    if (call.flag("reverse")) x = reverse(x, axis);
    if (call.flag("exclusive")) {
      // This shift is a concat, since a pad would have to gather the elements of a reversed axis.
      Shape first = x.shape();
      first[axis] = min(x.dim(axis), 1);
      x = concat({broadcast(scalar_like(x, identity), first), slice(x, axis, 0, x.dim(axis) - first[axis])}, axis);
    }
    x = totals(x, axis);
    return Items{call.flag("reverse") ? reverse(x, axis) : x};
  });
}

}  // namespace

Importers reductions_importers() {
  using Axes = const Extents&;
  return {
      {"ArgMax", [](const Call& call) { return position_of_largest(call, call.input(0)); }},
      {"ArgMin", [](const Call& call) { return position_of_largest(call, mirrored(call.input(0))); }},
      {"CumProd", running([](Value x, int axis) { return cumulative(Reduction::product, x, axis); }, 1)},
      {"CumSum", running([](Value x, int axis) { return cumulative(Reduction::sum, x, axis); }, 0)},
      {"GlobalAveragePool", global_pool(mean)},
      {"GlobalLpPool", in_f32(global_lp_pool)},
      {"GlobalMaxPool", global_pool(largest)},
      {"Hardmax", along_axis(hardmax)},
      {"LogCumSumExp", running(cumulative_log_sum_exp, -INFINITY)},
      {"LogSoftmax", along_axis(log_softmax)},
      {"NegativeLogLikelihoodLoss",
       in_f32([](const Call& call) { return Items{negative_log_likelihood(call, call.input(0))}; })},
      {"ReduceL1", reduction([](Value x, Axes axes) { return sum(abs(x), axes); })},
      {"ReduceL2", reduction([](Value x, Axes axes) { return sqrt(sum(x * x, axes)); }, true)},
      {"ReduceLogSum", reduction([](Value x, Axes axes) { return log(sum(x, axes)); }, true)},
      {"ReduceLogSumExp", reduction(log_sum_exp, true)},
      {"ReduceMax", reduction(largest)},
      {"ReduceMean", reduction(exact_mean)},
      {"ReduceMin", reduction([](Value x, Axes axes) { return mirrored(largest(mirrored(x), axes)); })},
      {"ReduceProd", reduction([](Value x, Axes axes) { return reduce(Reduction::product, x, axes); })},
      {"ReduceSum", reduction(sum)},
      {"ReduceSumSquare", reduction([](Value x, Axes axes) { return sum(x * x, axes); })},
      {"Softmax", along_axis(softmax)},
      {"SoftmaxCrossEntropyLoss", in_f32(softmax_cross_entropy)},
  };
}

}  // namespace planish::importer::onnx
