#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/file.h"
#include "compiler/driver/entries.h"
#include "io/source.h"
#include "runtime/core/program.h"

namespace planish::compiler {

/// The packed weights of a program, as they lie in its library or its parameter file: a header, then each in turn.
class Parameters {
 public:
  /// Only lays them out. What several programs read is there once. Without the `source` of the bodies, there
  /// is no recipe.
  Parameters(const EntryGraphs* source, const EntryBodies& bodies);
  /// The same for the weights of a recipe that was read.
  Parameters(std::vector<graph::Value> weights, std::uint64_t layout);

  planish_span span_of(graph::Value weight) const { return spans_.at(key_of(weight)); }
  planish_span span_at(std::size_t number) const { return places_.at(number); }
  std::uint64_t size() const { return header_.size; }
  /// A hash of the code and of how its weights are prepared, but not of their values.
  std::uint64_t layout() const { return header_.layout; }
  std::string layout_text() const { return fmt::format("{:016x}", layout()); }
  /// As JSON.
  const std::string& recipe() const { return recipe_; }

  /// Throws UserError unless `file` is a parameter file with this layout.
  void check(const Buffer& file) const;
  /// Makes `write` copy the weights from `file`, which must pass `check`.
  void adopt(Buffer file);

  /// Packs the first weights now, as many as fit in `bytes`, and holds each until `write` has passed it on.
  void pack_ahead(std::int64_t bytes);

  /// Gives the bytes of the weight with this number and place, or nothing if they must be computed.
  using Supplier = std::function<std::optional<Buffer>(std::size_t number, planish_span place)>;
  /// Prepares the weights one at a time, and ends with `trailer`.
  void write(const io::Sink& sink, std::string_view trailer, const Supplier& supplier = {}) const;
  void write(AtomicFile& file, std::string_view trailer = {}) const;

 private:
  /// Values are ordered only within a graph, and each region is one.
  using Key = std::pair<const graph::Node*, int>;
  static Key key_of(graph::Value weight) { return {&weight.node(), weight.result()}; }

  void lay_out();

  std::vector<graph::Value> weights_;
  std::vector<planish_span> places_;  ///< A recipe may store one value twice, if two regions read it.
  std::map<Key, planish_span> spans_;
  std::string recipe_;
  planish_parameters_header header_{};
  Buffer adopted_;
  mutable std::vector<std::optional<Buffer>> packed_ahead_;
};

}  // namespace planish::compiler
