// The update of a KV cache that the caller keeps, as an input and an output of the graph.
#pragma once

#include <array>

#include "ir/graph/op.h"

namespace planish::ops {

extern const graph::OpDef kUpdateCache;

enum class CacheUpdate : std::uint8_t {
  linear,    ///< Rows that would fall past the end are dropped.
  circular,  ///< Rows that would fall past the end wrap around to the start.
  append,    ///< As `linear`, but the positions after the rows are unused: zeros, unless the update is in place.
};
constexpr std::array<std::string_view, 3> enumerator_names(CacheUpdate /*mode*/) {
  return {"linear", "circular", "append"};
}
constexpr graph::AttributeKey<CacheUpdate> kCacheUpdateAttr{"mode"};

/// `cache`, filled up with zeros to `capacity` positions along `axis`, with `rows` written from `starts` on. That is
/// i64[1], or has a position for each index of the first axis.
///
/// If the caller gives the result the memory of `cache`, and the two have one shape, compiled code writes only the
/// rows.
graph::Value update_cache(graph::Value cache, graph::Value rows, graph::Value starts, int axis, const Dim& capacity,
                          CacheUpdate mode);

}  // namespace planish::ops
