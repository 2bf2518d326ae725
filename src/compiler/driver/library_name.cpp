#include "compiler/driver/library_name.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"

namespace planish::compiler {

void check_library_name(const std::string& path) {
  // The endings that promise no format are allowed too: none, a version as in .so.1, and those of a file in the making.
  constexpr auto kEndings =
      std::to_array<std::string_view>({".so", ".a", ".o", ".bin", ".out", ".tmp", ".new", ".part"});
  const std::string ending = std::filesystem::path(path).extension();
  if (std::ranges::count(kEndings, ending) > 0 || ending.find_first_not_of(".0123456789") == std::string::npos) return;
  throw UserError(
      "{}: Planish writes no {} file; end the name in .so for a shared library of Linux, or in .a or .o for a static "
      "library or an object of Linux or macOS",
      path, ending);
}

}  // namespace planish::compiler
