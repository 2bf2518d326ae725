// Weights whose types no array has, so that users give them in wider ones.
#pragma once

#include <map>

#include "io/tensors/lazy_tensor.h"

namespace planish::graph {

/// Returns `given` in a narrow type: "int4", "uint2" and the like, held as i8 or u8, or a float of at most 8 bits, such
/// as "f8e4m3". That may be given as floats, or as its bits in u8. Throws UserError for a value that the type does not
/// hold exactly.
io::LazyTensor narrowed(const io::LazyTensor& given, const std::string& type);
/// If `narrow_types` has the tensor's name, returns it `narrowed` and as a graph holds it, with a float's bits in u8.
io::LazyTensor as_stored(const io::LazyTensor& given, const std::map<std::string, std::string>& narrow_types);

}  // namespace planish::graph
