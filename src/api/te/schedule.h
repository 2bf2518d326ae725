#pragma once

#include "api/te/expression.h"

namespace planish::te {

enum class Mark : std::uint8_t { serial, unrolled, vectorized, parallel, bound };

/// A loop is bound to one of loop::Launch's axes, or to all threads of a block as one row.
constexpr int kFirstThreadAxis = 3;
constexpr int kAllThreads = 6;

/// A split or a fusion of loops: whole = outer * extent(inner) + inner.
struct Relation {
  enum class Kind : std::uint8_t { split_by_factor, split_into_parts, fusion };
  Kind kind;
  Axis whole;
  Axis outer;
  Axis inner;
  std::int64_t number = 0;

  /// The extents of `outer` and `inner`, when a loop of the extent `whole` is split.
  static std::pair<Dim, Dim> extents(Kind kind, std::int64_t number, const Dim& whole) {
    const Dim other = ceil_div(whole, number);
    return kind == Kind::split_by_factor ? std::pair(other, Dim(number)) : std::pair(Dim(number), other);
  }
};

}  // namespace planish::te

struct planish::detail::StagePlan {
  te::Mark mark_of(const te::Axis& loop) const;
  /// The loops that `is_legal` accepts, as "[i, j]", for messages.
  std::string choices(const std::function<bool(const te::Axis&)>& is_legal = {}) const;

  te::Tensor tensor;
  bool is_output = false;
  std::vector<te::Axis> loops;
  std::vector<te::Relation> relations;
  std::map<std::string, te::Mark> marks;  ///< By symbol.
  std::map<std::string, int> bindings;    ///< The launch axis of each bound loop, by its symbol.
  bool is_shared = false;
  bool is_inlined = false;
  std::optional<std::pair<te::Tensor, te::Axis>> computed_at;
};
