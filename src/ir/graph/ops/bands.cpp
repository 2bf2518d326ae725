#include "ir/graph/bands.h"

#include "base/error.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_bands(const Node& node) {
  const std::vector<NamedValue>& results = node.regions.at(0)->outputs();
  TensorType whole = results.at(0).value.type();
  whole.shape.at(kBandAxis) = 0;
  for (const auto& [name, band] : results) {
    PLANISH_CHECK(band.stage() == ValueStage::run && band.node().op->kind != OpKind::view);
    whole.shape[kBandAxis] += band.dim(kBandAxis);
  }
  return {whole};
}

std::vector<HostTensor> bands_reference(const ReferenceCall& call) {
  const Node joined{.op = &kConcat, .attributes = {{kAxisAttr, kBandAxis}}, .types = call.node.types};
  return kConcat.reference({joined, interpret_region(*call.node.regions[0], call.inputs, call.sizes), call.sizes});
}

}  // namespace

const OpDef kBands{.name = "bands",
                   .kind = OpKind::control,
                   .earliest_stage = ValueStage::run,
                   .infer = infer_bands,
                   .reference = bands_reference};

Value bands(Graph& graph, Region& region, const Values& results) {
  return graph.add({&kBands, region.captured(), {}, {region.finish(results)}}).output();
}

}  // namespace planish::ops
