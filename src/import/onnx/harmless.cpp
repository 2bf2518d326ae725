// The attributes and inputs that an importer may leave unread, because they cannot change its results when it does.
#include "import/onnx/call.h"

namespace planish::importer::onnx {
namespace {

struct Harmless {
  std::set<std::string> attributes;
  std::set<std::size_t> inputs = {};
};

const Harmless& harmless_for(const std::string& operation) {
  static const std::map<std::string, Harmless> kHarmless{
      // Hints on how to compute: any value allows what we do.
      {"LinearAttention", {{"chunk_size"}}},
      {"TopK", {{"sorted"}}},

      // ONNX Runtime defines these operators, and its kernels compute nothing from these attributes.
      {"com.microsoft.EmbedLayerNormalization", {{"mask_index_type"}}},
      {"com.microsoft.RotaryEmbedding", {{"is_packed_batching", "scale"}}},

      // The importers read these wherever they matter. Each comment says when they do not matter, and so go unread.
      {"BatchNormalization", {{"momentum"}}},                   // Not in training.
      {"Cast", {{"round_mode", "saturate"}}},                   // To the type that it has.
      {"CastLike", {{"round_mode", "saturate"}}},               // To the type that it has.
      {"Dropout", {{"ratio", "seed"}, {1}}},                    // Not in training.
      {"Gemm", {{"beta"}}},                                     // Without C.
      {"If", {{"else_branch", "then_branch"}}},                 // The condition is known.
      {"MaxPool", {{"storage_order"}}},                         // Without the indices.
      {"Optional", {{"type"}}},                                 // With an input.
      {"Pad", {{"value"}, {2}}},                                // The mode is not "constant".
      {"Resize", {{}, {1}}},                                    // Nothing is cropped.
      {"SplitToSequence", {{"keepdims"}}},                      // With `split`.
      {"com.microsoft.Attention", {{"rotary_embedding_dim"}}},  // Without do_rotary.
      {"com.microsoft.FusedGemm",
       {{"activation_alpha", "activation_beta", "activation_gamma", "beta"}}},  // No such term.
      // Without do_rotary, a quantised cache, norms or the fourth output.
      {"com.microsoft.GroupQueryAttention",
       {{"k_norm_epsilon", "kv_cache_bit_width", "q_norm_epsilon", "qk_norm_epsilon", "qk_output",
         "rotary_interleaved"},
        {7, 8, 9, 12, 13}}},
  };
  static const Harmless kNothing;
  const auto found = kHarmless.find(operation);
  return found == kHarmless.end() ? kNothing : found->second;
}

}  // namespace

bool is_harmless(const std::string& operation, const std::string& attribute) {
  // ONNX leaves names with two underscores in front to tools, for their own notes.
  return attribute.starts_with("__") || harmless_for(operation).attributes.contains(attribute);
}

bool is_harmless(const std::string& operation, std::size_t input) {
  return harmless_for(operation).inputs.contains(input);
}

}  // namespace planish::importer::onnx
