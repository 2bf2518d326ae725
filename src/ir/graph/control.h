// Sizes that depend on data, checks of data, branches and loops.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

using graph::Graph;
using graph::Value;
using Values = std::vector<Value>;

/// No tensor has more elements, so no size need be larger.
constexpr std::int64_t kLargestSize = std::int64_t{1} << 40;

extern const graph::OpDef kMeasure, kBranch, kRepeat;
/// A branch takes its first region unless this is 0.
constexpr graph::AttributeKey<Dim> kConditionAttr{"condition"};
/// The most iterations of a loop.
constexpr graph::AttributeKey<Dim> kLimitAttr{"limit"};
/// How many of a loop's values go from one iteration to the next.
constexpr graph::AttributeKey<std::int64_t> kCarriedAttr{"carried"};
/// The size that holds the number of the current iteration.
constexpr graph::AttributeKey<std::string> kIterationAttr{"iteration"};
/// The size that counts the iterations of a loop whose body may stop it.
constexpr graph::AttributeKey<std::string> kIterationCountAttr{"conditional"};

/// Returns the one integer in `x` as a size, clamped to `range`. That is a data-dependent size unless it follows from
/// the known sizes.
Dim measure(Value x, Interval range = {0, kLargestSize});
/// Fails the run with `message` unless every element is true.
void check(Value holds, const std::string& message);
/// The same for several conditions that broadcast together, in one kernel. The first that fails gives the message.
void check(const std::vector<std::pair<Value, std::string>>& conditions);
/// 0 <= index < end, for each of the i64 `indices`.
Value is_index_below(Value indices, const Dim& end);

/// The body of a branch or a loop while it is built.
class Region {
 public:
  explicit Region(const Graph& outer) : graph_(outer.new_region()) {}

  Graph& graph() const { return *graph_; }
  /// Makes a value of the outer graph usable in this one. A value that is known before the run is copied in, so that it
  /// still is; any other becomes an input.
  Value operator()(Value outer);

  /// The outer values that became inputs, which follow any others.
  const Values& captured() const { return captured_; }
  /// The outer value that an input stands for, if any.
  Value source_of(Value input) const;
  std::shared_ptr<Graph> finish(const Values& outputs);

 private:
  std::shared_ptr<Graph> graph_;
  std::map<Value, Value> known_;
  Values captured_;
};

/// Both regions are built already, and their results agree in type and rank. `condition` is a size that is 0 or 1.
///
/// The node's inputs are what the first region captured, then what the second did.
Values branch(Graph& graph, const Dim& condition, Region& then, const Values& then_results, Region& otherwise,
              const Values& other_results);

struct Iteration {
  Values carried;
  Values stacked = {};  ///< Each has one shape in all iterations, and comes back with a new first axis.
  Value proceed = {};   ///< A bool that says whether another may follow.
};
/// Builds one iteration. `repeat` may call it several times, until it has found the sizes that change between
/// iterations.
using LoopBody = std::function<Iteration(Region& region, const Dim& number, const Values& carried)>;

/// Runs `body` at most `limit` times. Returns the last carried values, then the stacked ones.
///
/// The node's inputs are the initial values, then what was captured. The region's outputs are the carried values, the
/// stacked ones and, if the node has kIterationCountAttr, whether to proceed.
Values repeat(Graph& graph, const Dim& limit, const Values& initial, const LoopBody& body);

/// The values of the sizes that a branch or a loop defines, read from the shapes of `returned`: what one of its regions
/// gives for the results from `first` on. The leading axis of a stacked result is skipped.
std::vector<std::pair<std::string, Dim>> size_assignments(const graph::Node& node, const Values& returned,
                                                          int first = 0);

}  // namespace planish::ops
