#include "import/models/family.h"

#include "base/text.h"
#include "family_files.h"

namespace planish::importer::models {

std::span<const Family> families() {
  static const std::vector<Family> kFamilies = [] {
    std::vector<Family> all;
    for (const auto describe : kFamilyFiles) std::ranges::move(describe(), std::back_inserter(all));
    return all;
  }();
  return kFamilies;
}

const Family& find_family(std::string_view architecture, const std::string& source) {
  const auto found = std::ranges::find(families(), architecture, &Family::architecture);
  if (found != families().end()) return *found;
  throw UserError("{}: unknown architecture '{}'; the known ones are {}", source, architecture,
                  join(families(), ", ", &Family::architecture));
}

}  // namespace planish::importer::models
