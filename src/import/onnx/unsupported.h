#pragma once

#include "base/error.h"

namespace planish::importer::onnx {

/// The model is malformed, or asks for what is not implemented. The node is refused even if it is in a branch that may
/// never run, whereas operands that do not fit fail only the runs that reach them.
class Unsupported : public UserError {
 public:
  using UserError::UserError;
};

}  // namespace planish::importer::onnx
