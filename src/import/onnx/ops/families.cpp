#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {

const Importers& importers() {
  static const Importers kImporters = [] {
    Importers all;
    for (const auto family : {attention_importers,
                              block_quantized_importers,
                              control_importers,
                              elementwise_importers,
                              indexing_importers,
                              microsoft_importers,
                              microsoft_attention_importers,
                              norms_importers,
                              ordering_importers,
                              packing_importers,
                              products_importers,
                              quantized_importers,
                              random_importers,
                              recurrent_importers,
                              reductions_importers,
                              resize_importers,
                              sampling_importers,
                              sequences_importers,
                              shapes_importers,
                              signal_importers,
                              slices_importers,
                              sources_importers,
                              windows_importers})
      all.merge(family());
    return all;
  }();
  return kImporters;
}

}  // namespace planish::importer::onnx
