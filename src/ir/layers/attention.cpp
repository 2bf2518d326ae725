#include "ir/layers/attention.h"

#include "ir/graph/language.h"

namespace planish::layers {

using graph::Value;

Value cached_attention(const std::string& /*name*/, Value queries, Value keys, Value values,
                       const SequenceRows& /*rows*/, const CachedAttentionOptions& options) {
  return ops::cached_attention(queries, keys, values,
                               {options.scale, options.soft_cap, options.window, options.alibi_slopes, options.cache});
}

}  // namespace planish::layers
