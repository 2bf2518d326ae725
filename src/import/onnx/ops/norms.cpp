// Normalisation.
#include "ir/layers/norms.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"

namespace planish::importer::onnx {
namespace {

Value widened(Value x) { return is_half(x.dtype()) ? cast(x, ElementType::f32) : x; }

Value with_channels(const Call& call) {
  if (call.input(0).rank() < 2) throw UserError("expected [batch, channels...], not {}", call.input(0).type().str());
  return widened(call.input(0));
}

Value per_channel(const Call& call, std::size_t position, Value x, int axis) {
  return along(reshape(cast(call.input(position), x.dtype()), {x.dim(axis)}), axis, x.rank());
}

/// Before opset 14, asking for any statistic meant training.
bool is_training(const Call& call) {
  if (call.opset() >= 14) return call.flag("training_mode");
  return call.has_output(1) || call.has_output(2) || call.has_output(3) || call.has_output(4);
}

/// With spatial=0, each position of each channel may have statistics of its own.
Items batch_normalization_by_position(const Call& call) {
  if (is_training(call)) throw Unsupported("spatial=0 is not supported in training");
  const Value x = with_channels(call);
  const auto plane = [&](std::size_t position) {
    return reshape(cast(call.input(position), x.dtype()), axes_of(x, 1));
  };
  return {cast(layers::batch_norm(x, plane(1), plane(2), plane(3), plane(4), call.real("epsilon", 1e-5)),
               call.input(0).dtype())};
}

Items batch_normalization(const Call& call) {
  if (!call.flag("spatial", true) && call.input(1).rank() > 1) return batch_normalization_by_position(call);
  const bool is_image = call.input(0).rank() > 2;
  const Value x = is_image ? channels_last(with_channels(call)) : with_channels(call);
  const auto vector = [&](std::size_t position) { return reshape(cast(call.input(position), x.dtype()), {x.dim(-1)}); };
  Value centre = vector(3);
  Value variance = vector(4);
  Items results(1);
  if (is_training(call)) {
    Extents others = axes_from(0, x);
    others.pop_back();
    centre = flatten(mean(x, others));
    variance = flatten(mean((x - centre) * (x - centre), others));
    const double momentum = call.real("momentum", 0.9);
    results.emplace_back(cast(vector(3) * momentum + centre * (1 - momentum), call.input(3).dtype()));
    results.emplace_back(cast(vector(4) * momentum + variance * (1 - momentum), call.input(4).dtype()));
  }
  const Value y = layers::batch_norm(x, vector(1), vector(2), centre, variance, call.real("epsilon", 1e-5));
  results[0] = cast(is_image ? channels_first(y) : y, call.input(0).dtype());
  return results;
}

Items instance_normalization(const Call& call) {
  const Value x = with_channels(call);
  return {layers::normalize(x, axes_from(2, x), call.real("epsilon", 1e-5)).value * per_channel(call, 1, x, 1) +
          per_channel(call, 2, x, 1)};
}

Items group_normalization(const Call& call) {
  const Value x = as_precise_as(call, "stash_type", with_channels(call));
  const std::int64_t groups = call.count("num_groups");
  const Value grouped = reshape(x, {x.dim(0), groups, x.dim(1) / groups, product(x.shape(), 2)});
  Value y = layers::normalize(grouped, {2, 3}, call.real("epsilon", 1e-5)).value;
  // Opset 18 had a gain for each group.
  if (call.opset() >= 21) y = reshape(y, x.shape());
  return {cast(reshape(y * per_channel(call, 1, y, 1) + per_channel(call, 2, y, 1), x.shape()), call.input(0).dtype())};
}

/// The result in the type of `like`, then the mean and the inverse deviation in the type that stash_type names.
Items stashing_norm(const Call& call, Value bias, Value like, bool centred) {
  const Value x = as_precise_as(call, "stash_type", call.input(0));
  Items results = layer_norm(x, call.input(1), bias, call.axis(x.rank(), -1), call.real("epsilon", 1e-5), centred);
  results[0] = cast(results[0].tensor, like.dtype());
  if (const std::int64_t stash = call.integer("stash_type", 0); stash != 0) {
    for (const int i : {1, 2}) results[i] = cast(results[i].tensor, storage_type(stash));
  }
  return results;
}

Items layer_normalization(const Call& call) { return stashing_norm(call, call.optional(2), call.input(0), true); }

Items rms_normalization(const Call& call) {
  const Items results = stashing_norm(call, {}, call.input(1), false);
  return {results[0], results[2]};
}

Items lp_normalization(const Call& call) {
  const Value x = call.input(0);
  const Extents axes{call.axis(x.rank(), -1)};
  const std::int64_t p = call.one_of("p", {2, 1});
  const Value norm = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return {select(equal(norm, 0), 0, x / norm)};
}

Items mean_variance_normalization(const Call& call) {
  const Value x = call.input(0);
  // Before opset 9, the operator was an experiment with other attributes.
  const bool is_old = call.opset() < 9;
  const Extents axes = checked_axes(
      is_old && call.flag("across_channels") ? Extents{0, 1, 2, 3} : call.integers("axes", {0, 2, 3}), x.rank());
  const Value centred = x - mean(x, axes);
  if (is_old && !call.flag("normalize_variance", true)) return {centred};
  return {centred / (sqrt(mean(centred * centred, axes)) + call.real("epsilon", 1e-9))};
}

Items local_response_normalization(const Call& call) {
  const Value x = with_channels(call);
  const std::int64_t size = call.count("size");
  const Value squares = reshape(x * x, {x.dim(0), x.dim(1), product(x.shape(), 2)});
  const Value sums =
      reshape(pool(Reduction::sum, squares, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}}), x.shape());
  const Value base = sums * (call.real("alpha", 1e-4) / static_cast<double>(size)) + call.real("bias", 1);
  return {x / pow(base, scalar_like(x, call.real("beta", 0.75)))};
}

}  // namespace

Value as_precise_as(const Call& call, const char* name, Value x) {
  constexpr std::int64_t kHalfType = 10;
  constexpr std::int64_t kDoubleType = 11;
  constexpr std::int64_t kBrainFloatType = 16;
  const std::int64_t type = call.one_of(name, {kFloatType, 0, kHalfType, kDoubleType, kBrainFloatType});
  return type == kDoubleType ? cast(x, ElementType::f64) : x;
}

Items layer_norm(Value x, Value gain, Value bias, int first, double epsilon, bool centred) {
  const Value wide = widened(x);
  const auto [unit, centre, scale] = layers::normalize(wide, axes_from(first, x), epsilon, centred);
  const Value y = unit * cast(gain, wide.dtype());
  return {cast(bias ? y + cast(bias, wide.dtype()) : y, x.dtype()), cast(centre, ElementType::f32),
          cast(scale, ElementType::f32)};
}

Importers norms_importers() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", in_f32(group_normalization)},
      {"InstanceNormalization", in_f32(instance_normalization)},
      {"LRN", in_f32(local_response_normalization)},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", in_f32(lp_normalization)},
      {"MeanVarianceNormalization", in_f32(mean_variance_normalization)},
      {"RMSNormalization", rms_normalization},
      // ONNX Runtime's optimiser writes this into the standard domain.
      {"SimplifiedLayerNormalization", rms_normalization},
  };
}

}  // namespace planish::importer::onnx
