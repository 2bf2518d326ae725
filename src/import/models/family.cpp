#include "import/models/family.h"

#include <algorithm>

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
  throw io::bad_file(io::Cause::unknown_architecture, {source}, "unknown architecture '{}'; the known ones are {}",
                     architecture, join(families(), ", ", &Family::architecture));
}

std::string expert_names(std::string_view module, std::string_view gate, std::string_view up, std::string_view down) {
  return fmt::format(
      " ffn_gate.*={0}.experts.*.{1} ffn_up.*={0}.experts.*.{2} ffn_down.*={0}.experts.*.{3} "
      "ffn_gate_up_exps={0}.experts.gate_up_proj ffn_down_exps={0}.experts.down_proj "
      "ffn_gate_exps={0}.switch_mlp.gate_proj ffn_up_exps={0}.switch_mlp.up_proj "
      "ffn_down_exps={0}.switch_mlp.down_proj ",
      module, gate, up, down);
}

bool lists(std::string_view words, std::string_view word) {
  return std::ranges::any_of(split(words, ' '), [&](std::string_view listed) {
    if (listed.starts_with('*')) return word.ends_with(listed.substr(1));
    if (listed.ends_with('*')) return word.starts_with(listed.substr(0, listed.size() - 1));
    return !listed.empty() && listed == word;
  });
}

void refuse_unknown_keys(const std::vector<std::string>& unknown, const std::string& source) {
  if (unknown.empty()) return;
  throw io::bad_file(io::Cause::unsupported, {source},
                     "unknown {} {}, which may change what the model computes; remove from the file what does not",
                     unknown.size() == 1 ? "key" : "keys", join(unknown));
}

}  // namespace planish::importer::models
