// Arrays in a GPU's memory, for the package planish_runtime.
#pragma once

#include "python/tensors.h"

namespace planish::python {

/// Whether it is a DeviceArray, or says through DLPack that it is on a GPU.
bool is_on_device(nb::handle tensor);
/// Shares its memory. `role` is for messages.
DeviceArray import_device_array(nb::handle tensor, std::string_view role);

void bind_devices(nb::module_& package);

}  // namespace planish::python
