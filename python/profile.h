#pragma once

#include "python/tensors.h"

namespace planish::python {

void bind_profile(nb::module_& package);

}  // namespace planish::python
