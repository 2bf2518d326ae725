#include "compiler/codegen/elf_splice.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "io/bytes.h"

namespace planish::codegen {
namespace {

constexpr std::uint64_t kHugePage = std::uint64_t{2} << 20;

/// Applies `edit` to each of the `count` records that start at `offset`.
template <class Record, class Edit>
void edit_records(std::string& file, std::uint64_t offset, std::uint64_t count, const Edit& edit) {
  PLANISH_CHECK(offset + count * sizeof(Record) <= file.size());
  for (std::uint64_t i = 0; i < count; ++i) {
    char* place = &file[offset + i * sizeof(Record)];
    auto record = io::load<Record>(place);
    edit(record);
    std::memcpy(place, &record, sizeof record);
  }
}

}  // namespace

void splice_section(std::string linked, std::string_view name, std::uint64_t size, const io::Sink& sink,
                    const std::function<void()>& write_contents) {
  const auto header = io::load<Elf64_Ehdr>(linked.data());
  std::vector<Elf64_Shdr> sections;
  edit_records<Elf64_Shdr>(linked, header.e_shoff, header.e_shnum,
                           [&](const Elf64_Shdr& section) { sections.push_back(section); });
  const auto placeholder = std::ranges::find_if(sections, [&](const Elf64_Shdr& section) {
    return name == &linked[sections.at(header.e_shstrndx).sh_offset + section.sh_name];
  });
  PLANISH_CHECK(placeholder != sections.end() && placeholder->sh_size == placeholder_size(size));
  const std::uint64_t end = placeholder->sh_offset + placeholder->sh_size;
  const std::uint64_t growth = size - placeholder->sh_size;
  // Linux maps a file by huge pages only where the offset and the address agree within one.
  const bool suits_huge_pages = header.e_type == ET_DYN && size >= 4 * kHugePage;
  const std::uint64_t padding = suits_huge_pages ? (placeholder->sh_addr - placeholder->sh_offset) % kHugePage : 0;
  const auto shift = [&](std::uint64_t& offset) {
    offset += (offset >= placeholder->sh_offset ? padding : 0) + (offset >= end ? growth : 0);
  };

  for (const Elf64_Shdr& table : sections) {
    PLANISH_CHECK(table.sh_addr <= placeholder->sh_addr);
    if (table.sh_type != SHT_SYMTAB) continue;
    edit_records<Elf64_Sym>(linked, table.sh_offset, table.sh_size / sizeof(Elf64_Sym), [&](Elf64_Sym& symbol) {
      if (symbol.st_shndx == placeholder - sections.begin() && symbol.st_size > 0) symbol.st_size = size;
    });
  }
  edit_records<Elf64_Shdr>(linked, header.e_shoff, header.e_shnum, [&](Elf64_Shdr& section) {
    if (section.sh_name == placeholder->sh_name) section.sh_size = size;
    shift(section.sh_offset);
  });
  edit_records<Elf64_Phdr>(linked, header.e_phoff, header.e_phnum, [&](Elf64_Phdr& segment) {
    if (segment.p_type != PT_LOAD || segment.p_offset + segment.p_filesz != end) return;
    segment.p_filesz += growth;
    segment.p_memsz += growth;
    if (!suits_huge_pages) return;
    PLANISH_CHECK(segment.p_offset == placeholder->sh_offset);
    segment.p_offset += padding;
    segment.p_align = kHugePage;
  });
  edit_records<Elf64_Ehdr>(linked, 0, 1, [&](Elf64_Ehdr& start) { shift(start.e_shoff); });

  sink(io::as_bytes(linked).first(placeholder->sh_offset));
  sink(io::as_bytes(std::string(padding, '\0')));
  write_contents();
  sink(io::as_bytes(linked).subspan(end));
}

}  // namespace planish::codegen
