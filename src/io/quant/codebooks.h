#pragma once

#include <span>
#include <vector>

#include "base/dtype.h"

namespace planish::io::quant {

/// The points that the IQ types index, flattened: 8 values each for IQ1 and IQ2, and 4 for IQ3.
struct Codebooks {
  std::vector<float> iq1, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
};

const Codebooks& codebooks();

/// The same points for a type that has a `PointGrid`, with the position in the type's codebook for each value.
std::span<const std::uint8_t> grid_digits(ElementType dtype);

}  // namespace planish::io::quant
