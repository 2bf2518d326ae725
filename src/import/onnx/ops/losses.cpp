// Losses of classifiers.
#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {
namespace {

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

}  // namespace

Importers losses_importers() {
  return {
      {"NegativeLogLikelihoodLoss",
       in_f32([](const Call& call) { return Items{negative_log_likelihood(call, call.input(0))}; })},
      {"SoftmaxCrossEntropyLoss", in_f32(softmax_cross_entropy)},
  };
}

}  // namespace planish::importer::onnx
