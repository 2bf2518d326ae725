#include "run/notes.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "base/dim.h"
#include "runtime/core/program.h"

namespace planish::run {
namespace {

using Visit = std::function<void(const dl_phdr_info& object, const char* note, std::string_view contents)>;

std::span<const ElfW(Phdr)> segments(const dl_phdr_info& object) { return {object.dlpi_phdr, object.dlpi_phnum}; }

const char* start_of(const dl_phdr_info& object, const ElfW(Phdr) & segment) {
  return reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);  // NOLINT(performance-no-int-to-ptr)
}

void for_each_note(std::string_view owner, std::uint32_t type, const Visit& visit) {
  std::function search = [&](const dl_phdr_info& object) {
    for (const ElfW(Phdr) & segment : segments(object)) {
      if (segment.p_type != PT_NOTE) continue;
      const std::int64_t alignment = segment.p_align == 8 ? 8 : 4;
      for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
        const char* note = start_of(object, segment) + at;
        ElfW(Nhdr) header;
        std::memcpy(&header, note, sizeof header);
        const std::int64_t contents = round_up(std::int64_t{sizeof header} + header.n_namesz, alignment);
        at += round_up(contents + header.n_descsz, alignment);
        if (at > segment.p_memsz || header.n_type != type || header.n_namesz != owner.size() + 1) continue;
        if (std::string_view(note + sizeof header, owner.size()) != owner) continue;
        visit(object, note, {note + contents, header.n_descsz});
      }
    }
  };
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* closure) {
        (*static_cast<decltype(search)*>(closure))(*object);
        return 0;
      },
      &search);
}

}  // namespace

std::vector<const planish_api*> system_libraries() {
  std::vector<const planish_api*> found;
  for_each_note(PLANISH_NOTE_OWNER, kPlanishSystemLibraryNote,
                [&](const dl_phdr_info& /*object*/, const char* note, std::string_view contents) {
                  std::int32_t distance = 0;
                  contents.copy(reinterpret_cast<char*>(&distance), sizeof distance);
                  found.push_back(reinterpret_cast<const planish_api*>(note + distance));
                });
  return found;
}

std::string build_id(const void* address) {
  std::string found;
  for_each_note("GNU", NT_GNU_BUILD_ID, [&](const dl_phdr_info& object, const char* /*note*/, std::string_view id) {
    const auto holds_address = [&](const ElfW(Phdr) & segment) {
      const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - object.dlpi_addr - segment.p_vaddr;
      return segment.p_type == PT_LOAD && offset < segment.p_memsz;
    };
    if (std::ranges::any_of(segments(object), holds_address)) found = id;
  });
  return found;
}

}  // namespace planish::run
