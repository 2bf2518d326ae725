#include "compiler/codegen/static_library.h"

#include <elf.h>

#include "base/file.h"
#include "base/random.h"
#include "io/bytes.h"

namespace planish::codegen {
namespace {

std::string member_header(std::string_view name, std::size_t size) {
  return fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", name, 0, 0, 0, 644, size);
}

std::string big_endian(std::uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

}  // namespace

std::string with_mergeable_runtime(std::string_view object, std::string_view runtime) {
  // The old prefix and the new have one length, so that names can be changed in place.
  constexpr std::string_view kPrefix = "planish_rt_";
  const std::string tag = fmt::format("pl{:08x}_", stable_hash(runtime) >> 32);
  std::string result(object);
  const auto header = io::load<Elf64_Ehdr>(object.data());
  const auto section = [&](std::size_t i) {
    return io::load<Elf64_Shdr>(&object[header.e_shoff + i * sizeof(Elf64_Shdr)]);
  };
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if (table.sh_type != SHT_SYMTAB) continue;
    for (std::size_t at = table.sh_offset; at < table.sh_offset + table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = io::load<Elf64_Sym>(&object[at]);
      const std::size_t name = section(table.sh_link).sh_offset + symbol.st_name;
      const bool is_runtimes = symbol.st_shndx == SHN_UNDEF || object == runtime;
      if (!is_runtimes || ELF64_ST_BIND(symbol.st_info) != STB_GLOBAL || !object.substr(name).starts_with(kPrefix))
        continue;
      result.replace(name, kPrefix.size(), tag);
      if (symbol.st_shndx == SHN_UNDEF) continue;
      result[at + offsetof(Elf64_Sym, st_info)] =
          static_cast<char>(ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info)));
    }
  }
  return result;
}

void write_archive(const std::string& path, const std::string& object_path, const std::string& symbol) {
  constexpr std::string_view kMagic = "!<arch>\n";
  const Buffer object = map_file(object_path);
  if (object.size() >= 10'000'000'000)
    throw UserError("an archive cannot hold 10 GB; write an object, or keep the parameters in a file of their own");
  // Members start at even offsets. The first is the index: a count, each symbol's member, and the names.
  const std::string names = symbol + std::string(2 - symbol.size() % 2, '\0');
  const std::string index_header = member_header("/", 8 + names.size());
  const std::size_t member = kMagic.size() + index_header.size() + 8 + names.size();
  AtomicFile file(path);
  file.write(std::string(kMagic) + index_header + big_endian(1) + big_endian(member) + names);
  file.write(member_header("model.o/", object.size()));
  file.write(object.bytes());
  file.write(std::string(object.size() % 2, '\n'));
  file.commit();
}

}  // namespace planish::codegen
