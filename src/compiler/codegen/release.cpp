#include "compiler/codegen/release.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>
#include <string_view>

namespace planish::codegen {

void release_memory() {
  malloc_trim(0);
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void*) {
        if (std::string_view(library->dlpi_name).find("/libLLVM") == std::string_view::npos) return 0;
        for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
          // Whole pages only: the first and the last may be shared with data.
          const auto page = static_cast<std::size_t>(getpagesize());
          const std::size_t start = library->dlpi_addr + segment.p_vaddr;
          const std::size_t first = (start + page - 1) / page * page;
          const std::size_t end = (start + segment.p_memsz) / page * page;
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
        }
        return 0;
      },
      nullptr);
}

}  // namespace planish::codegen
