// The decisions of kernel generators that the tuner may overrule. docs/tuning.md lists them for users.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace planish::kernels {

/// A decision whose values have the type `T`. Tuning records store it under `name`, as the `knob_code` of a value, so
/// neither may change after a release.
template <class T>
struct Knob {
  std::string_view name;
};

/// An integer, a bool or an enum is its own code. Other types overload this function.
template <class T>
int knob_code(const T& value) {
  return static_cast<int>(value);
}

enum class ConvAlgorithm : int {
  direct = 0,
  winograd_2x2 = 20,
  winograd_2x2_in_words = 23,
  winograd_3x3 = 30,
  winograd_4x4 = 40,
  winograd_4x4_from_1d = 41,    ///< The stored filter is transformed along one axis, and the kernel does the other.
  winograd_4x4_from_taps = 42,  ///< The stored filter is not transformed at all.
  winograd_4x4_in_words = 43,
};

struct TileShape;

/// The other knobs of a convolution depend on this one.
constexpr Knob<ConvAlgorithm> kAlgorithmKnob{"winograd"};
/// The rows and vectors of the microkernel.
constexpr Knob<TileShape> kTileKnob{"tile"};
/// If set, a matrix product keeps its weights in L2 and streams the rows past them, rather than the other way round.
constexpr Knob<bool> kWeightsStayKnob{"weights_stay"};
/// The size of a matrix product's block of rows.
constexpr Knob<int> kPercentOfL2Knob{"percent_of_l2"};
/// Into how many parts a matrix product splits K.
constexpr Knob<int> kSplitKKnob{"parts"};
/// If set, several threads may work on one block of Winograd patches.
constexpr Knob<bool> kSharesBlocksKnob{"shares_blocks"};
/// If set, those threads each transform the block's inputs for themselves, when the work divides evenly among them.
constexpr Knob<bool> kPrivateInputsKnob{"apart"};
/// The size of a block of Winograd patches.
constexpr Knob<int> kEighthsOfL2Knob{"eighths_of_l2"};
/// The query rows that attention takes at a time.
constexpr Knob<int> kQueryBlockKnob{"block"};
/// The output rows that a depthwise convolution takes at a time.
constexpr Knob<int> kDepthwiseRowsKnob{"rows"};

/// The code of each knob that is set, by the knob's name.
using KnobSettings = std::map<std::string, int>;
/// What the tuner found, by `Step::layer`.
using Tuning = std::map<std::string, KnobSettings>;
/// A key of Tuning whose settings hold for all layers.
inline const std::string kEveryLayer = "*";

template <class T>
KnobSettings::value_type setting(Knob<T> knob, const std::type_identity_t<T>& value) {
  return {std::string(knob.name), knob_code(value)};
}

/// What a generator chose for one knob, and what else would work, as codes.
struct KnobChoice {
  std::string name;
  int chosen;
  std::vector<int> values;  ///< The cost model's choice first, then the others from the most promising on.
};

}  // namespace planish::kernels
