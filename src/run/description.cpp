#include "run/description.h"

#include <elf.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/file.h"

namespace planish::run {

using Json = nlohmann::ordered_json;

namespace {

constexpr std::string_view kArchiveMagic = "!<arch>\n";
constexpr std::string_view kMachOMagic = "\xcf\xfa\xed\xfe";

/// Bounds-checked access to an ELF file. The loader would instead die of SIGBUS on one that is cut short.
class ElfReader {
 public:
  ElfReader(Buffer file, std::string name) : name_(std::move(name)), file_(std::move(file)) {}

  /// Throws unless the bytes of every section are there.
  std::optional<Elf64_Shdr> find(std::string_view name) const {
    const auto header = read<Elf64_Ehdr>(0);
    if (header.e_type == ET_REL)
      throw UserError("{}: an object can only be linked; compile to a .so to load it", name_);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shstrndx >= header.e_shnum) return std::nullopt;
    const auto section_header = [&](std::size_t i) {
      return read<Elf64_Shdr>(header.e_shoff + i * sizeof(Elf64_Shdr));
    };
    const Elf64_Shdr names = section_header(header.e_shstrndx);
    std::optional<Elf64_Shdr> found;
    for (std::size_t i = 0; i < header.e_shnum; ++i) {
      const Elf64_Shdr entry = section_header(i);
      if (entry.sh_type == SHT_NOBITS) continue;
      bytes(entry.sh_offset, entry.sh_size);
      const std::string_view all_names = bytes(names.sh_offset, names.sh_size);
      if (until_null(all_names.substr(std::min<std::size_t>(entry.sh_name, all_names.size()))) == name) found = entry;
    }
    return found;
  }

  std::optional<std::string_view> section(std::string_view name) const {
    const std::optional<Elf64_Shdr> entry = find(name);
    return entry ? std::optional(until_null(bytes(entry->sh_offset, entry->sh_size))) : std::nullopt;
  }

 private:
  static std::string_view until_null(std::string_view text) { return text.substr(0, text.find('\0')); }

  std::string_view bytes(std::uint64_t offset, std::uint64_t size) const {
    if (offset > file_.size() || size > file_.size() - offset) {
      throw UserError("{}: the library is truncated or damaged; copy or compile it again", name_);
    }
    return {reinterpret_cast<const char*>(file_.data()) + offset, size};
  }

  template <class T>
  T read(std::uint64_t offset) const {
    T value;
    bytes(offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string name_;
  Buffer file_;
};

bool is_description(const Json& json) {
  const auto has = [&](const char* key, Json::value_t type) { return json.contains(key) && json[key].type() == type; };
  using enum Json::value_t;
  return has("format_version", number_unsigned) && has("name", string) && has("architecture", string) &&
         has("steps", array);
}

}  // namespace

Json read_description(const Buffer& file, const std::string& name) {
  std::optional<std::string_view> text({reinterpret_cast<const char*>(file.data()), file.size()});
  if (text->starts_with(kArchiveMagic))
    throw UserError("{}: an archive can only be linked; compile to a .so to load it", name);
  if (text->starts_with(kMachOMagic))
    throw UserError("{}: this is code for macOS, which can only be linked there", name);
  const bool is_library = text->starts_with(ELFMAG);
  if (is_library) text = ElfReader(file, name).section(kDescriptionSection);
  if (!text) throw UserError("{}: this is a program or library, but not one that `planish compile` wrote", name);
  Json description = Json::parse(*text, nullptr, false);
  if (description.contains("format_version") && description["format_version"] > kDescriptionVersion) {
    throw UserError("{}: a newer Planish wrote this file; upgrade to open it", name);
  }
  if (is_description(description)) return description;
  if (is_library) throw UserError("{}: the library is damaged; copy or compile it again", name);
  throw UserError("{}: this is neither a library nor a graph file that `planish compile` wrote", name);
}

Json read_description(const std::string& path) { return read_description(map_file(path), path); }

WeightsSection find_weights(const Buffer& library, const std::string& name) {
  const std::optional<Elf64_Shdr> entry = ElfReader(library, name).find(".lrodata");
  if (!entry || (entry->sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) != SHF_ALLOC) return {};
  return {library.bytes().subspan(entry->sh_offset, entry->sh_size), entry->sh_addr};
}

}  // namespace planish::run
