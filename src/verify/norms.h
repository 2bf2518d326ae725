// The size by which the error of a paired product is judged.
#pragma once

#include <functional>

#include "base/tensor.h"

namespace planish::verify {

/// For each result of a product, the norm of the activations that it reads times the norm of its weights. Each weight
/// is first divided, and the activation that meets it multiplied, by the size of its row of the weights, so a large
/// feature with small weights does not loosen the bound. By Cauchy and Schwarz, that is never less than the sum of the
/// terms' magnitudes.
///
/// All tensors are f64. The last axis of `weights` holds the columns, and `multiply` is the product.
HostTensor products_of_norms(const HostTensor& activations, const HostTensor& weights,
                             const std::function<HostTensor(const HostTensor&, const HostTensor&)>& multiply);

}  // namespace planish::verify
