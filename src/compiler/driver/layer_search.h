// Finds the layers that int8 should leave wide, by compiling the model once with a switch on each layer.
#pragma once

#include "compiler/driver/trial.h"
#include "compiler/passes/int8.h"

namespace planish::compiler {

/// A layer is an operand with its products, or a table lookup. The operands are numbered first.
class LayerSearch {
 public:
  /// Ranks the layers by the error that each alone causes on `samples`, for the work that narrowing it saves.
  LayerSearch(const graph::Graph& source, const Options& options, const std::vector<Sample>& samples);

  /// Returns layers that must stay in f32 for the outputs to keep `min_cosine` on `samples`, in ascending order.
  std::vector<std::size_t> wide_layers(const std::vector<Sample>& samples, double min_cosine) const;

 private:
  using Switches = std::vector<std::uint8_t>;  ///< For each layer, 1 if it is in int8.

  void estimate_errors(const std::vector<Sample>& samples, double budget);
  std::vector<Outputs> run_in_f32(const std::vector<Sample>& samples) const;
  double least_cosine(const Switches& switches, const std::vector<Sample>& samples,
                      const std::vector<Outputs>& expected) const;

  std::optional<TrialModel> model_;
  std::vector<double> errors_;        ///< For each layer, one minus the cosine if it alone is in int8.
  std::vector<std::size_t> ranking_;  ///< The layer that suits int8 least comes first.
};

}  // namespace planish::compiler
