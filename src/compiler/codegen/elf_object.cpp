#include "compiler/codegen/elf_object.h"

#include <elf.h>

namespace planish::codegen {
namespace {

constexpr std::uint64_t kLargeSectionFlag = 0x10000000;  // SHF_X86_64_LARGE

class StringTable {
 public:
  std::uint32_t add(const std::string& text) {
    const auto position = static_cast<std::uint32_t>(bytes.size());
    bytes.append(text).push_back('\0');
    return position;
  }

  std::string bytes = std::string(1, '\0');
};

std::uint64_t flags_of(const Section& section, Architecture architecture) {
  if (section.kind == Section::Kind::code) return SHF_ALLOC | SHF_EXECINSTR;
  const bool large = section.kind == Section::Kind::large_data && architecture == Architecture::x86_64;
  return SHF_ALLOC | (large ? kLargeSectionFlag : 0);
}

}  // namespace

// The file is the header, the table of sections, the symbols, the strings, and then the sections' contents.
void write_elf_object(const std::string& path, Architecture architecture, const std::vector<Section>& sections) {
  enum : std::uint8_t { kSymbols = 1, kStrings, kStackNote, kFirstGiven };
  StringTable strings;
  std::vector<Elf64_Shdr> headers(kFirstGiven);
  std::vector<Elf64_Sym> symbols(1);
  for (const Section& section : sections) {
    const bool is_code = section.kind == Section::Kind::code;
    for (const std::string& name : section.symbols) {
      symbols.push_back(
          {.st_name = strings.add(name),
           .st_info = static_cast<unsigned char>(ELF64_ST_INFO(STB_GLOBAL, is_code ? STT_FUNC : STT_OBJECT)),
           .st_other = static_cast<unsigned char>(is_code ? STV_DEFAULT : STV_HIDDEN),
           .st_shndx = static_cast<Elf64_Section>(headers.size()),
           .st_size = section.size});
    }
    headers.push_back({.sh_name = strings.add(section.name),
                       .sh_type = SHT_PROGBITS,
                       .sh_flags = flags_of(section, architecture),
                       .sh_size = section.size,
                       .sh_addralign = section.alignment});
  }
  headers[kSymbols] = {.sh_name = strings.add(".symtab"),
                       .sh_type = SHT_SYMTAB,
                       .sh_size = symbols.size() * sizeof(Elf64_Sym),
                       .sh_link = kStrings,
                       .sh_info = 1,
                       .sh_addralign = 8,
                       .sh_entsize = sizeof(Elf64_Sym)};
  headers[kStackNote] = {.sh_name = strings.add(".note.GNU-stack"), .sh_type = SHT_PROGBITS, .sh_addralign = 1};
  headers[kStrings] = {.sh_name = strings.add(".strtab"), .sh_type = SHT_STRTAB, .sh_addralign = 1};
  headers[kStrings].sh_size = strings.bytes.size();
  std::uint64_t offset = sizeof(Elf64_Ehdr) + headers.size() * sizeof(Elf64_Shdr);
  for (Elf64_Shdr& header : std::span(headers).subspan(1)) {
    header.sh_offset = offset;
    offset += header.sh_size;
  }

  const Elf64_Ehdr header{
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_REL,
      .e_machine = static_cast<Elf64_Half>(architecture == Architecture::x86_64 ? EM_X86_64 : EM_AARCH64),
      .e_version = EV_CURRENT,
      .e_shoff = sizeof(Elf64_Ehdr),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = static_cast<Elf64_Half>(headers.size()),
      .e_shstrndx = kStrings,
  };
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header, 1)));
  file.write(std::as_bytes(std::span(headers)));
  file.write(std::as_bytes(std::span(symbols)));
  file.write(strings.bytes);
  for (const Section& section : sections) section.write(file);
  file.commit();
}

}  // namespace planish::codegen
