#pragma once

#include "planish/progress.h"
#include "python/tensors.h"

namespace planish::python {

inline bool is_callback(PyObject* object) { return object == Py_None || PyCallable_Check(object) != 0; }

struct ProgressLike : nb::object {
  NB_OBJECT_DEFAULT(ProgressLike, object, "collections.abc.Callable[[Progress], object]", is_callback)
  /// Empty for None. This object must outlive the result, which needs no GIL to be made, copied or called.
  ProgressCallback get() const;
};

/// Bytes that are not UTF-8, as where a vocabulary splits a character between tokens, survive as lone surrogates.
nb::str decoded(const std::string& text);

void bind_tensor_reader(nb::module_& package);

}  // namespace planish::python
