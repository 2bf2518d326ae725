#include "compiler/passes/cache_in_words.h"

#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "ir/layers/attention.h"
#include "support/pass_check.h"
#include "verify/compare.h"

namespace planish::test {

using graph::Value;

namespace {

void attend_with_cache(Case& made, std::int64_t depth) {
  const Value queries = made.input({70, 2, depth});
  const Value keys = made.input({70, 1, depth});
  const Value values = made.input({70, 1, 5});
  made.output(
      layers::cached_attention("cache", queries, keys, values, ops::sequence_rows(*made.graph, 70), {.scale = 1}));
}

std::map<std::string, ElementType> states_of(const graph::Graph& graph) {
  std::map<std::string, ElementType> states;
  for (const graph::Node* node : live_nodes(graph)) {
    if (node->op == &ops::kState) states[ops::state_type(node->output()).name] = node->types[0].dtype;
  }
  return states;
}

}  // namespace

TEST(CacheInWords, GivesKeysAndValuesAScaleForEachPosition) {
  Case made(1);
  attend_with_cache(made, 4);
  const graph::GraphPtr rewritten = passes::cache_in_words(*made.graph);
  const std::map<std::string, ElementType> expected{{"cache.keys", ElementType::i16},
                                                    {"cache.keys_scales", ElementType::f32},
                                                    {"cache.values", ElementType::i16},
                                                    {"cache.values_scales", ElementType::f32}};
  EXPECT_EQ(states_of(*rewritten), expected);
  const std::vector inputs{made.inputs[0].tensor, made.inputs[1].tensor, made.inputs[2].tensor};
  EXPECT_LE(verify::compare({"y", interpret(*rewritten, inputs)[0]}, interpret(*made.graph, inputs)[0]).error, 2e-4);
}

TEST(CacheInWords, LeavesKeysThatDoNotComeInPairs) {
  Case made(2);
  attend_with_cache(made, 3);
  EXPECT_EQ(states_of(*passes::cache_in_words(*made.graph)), states_of(*made.graph));
}

}  // namespace planish::test
