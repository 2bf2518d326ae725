#pragma once

#include "compiler/kernels/program.h"
#include "compiler/passes/int8_plan.h"

namespace planish::compiler {

enum class Linkage : std::uint8_t { shared, object, archive };

struct Options {
  kernels::KernelOptions code{find_target("native")};
  std::string name = "model";        ///< A C identifier. The library exports NAME_api.
  bool separate_parameters = false;  ///< Keeps the weights in a file of their own.
  std::string annotations = "{}";    ///< A JSON object that the library's description carries along.
  std::set<std::string> libraries;   ///< Other people's, to hand operators to.
  Linkage linkage = Linkage::shared;
  bool system_library = false;  ///< The runtime can find it by name, once it is in the process.
  std::string attachment;       ///< Bytes that the library carries for its callers.

  std::vector<HostTensor> ranges;  ///< For int8, what `calibrate` measured.
  passes::Int8Plan int8 = {};

  /// Throws UserError for a name, a level, an error budget or a library that cannot be.
  void check() const;
};

/// f32, bf16 or int8. Throws UserError for any other.
ElementType parse_precision(std::string_view name);
std::string_view name_of_precision(ElementType precision);

}  // namespace planish::compiler
