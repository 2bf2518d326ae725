// Mappings that keep their contents, whatever happens to the file.
//
// A file is mapped under a read lease, so the kernel stops whoever opens it for writing or truncates it, and tells a
// thread of ours. That thread copies the file, puts the copy at the same addresses, and lets the writer go on. The
// thread lives only while such a mapping does, and waits for its signal without a handler.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/buffer.h"
#include "base/file_stamp.h"

namespace planish {

/// Maps the file that is open as `descriptor`, under a lease. If the file is open for writing, or this process is short
/// of descriptors, it returns `map_copy` instead. It returns an empty buffer if no lease can be had for another reason:
/// the file is another user's, or other machines can write to it.
Buffer map_leased(int descriptor, const FileStamp& stamp, const std::string& path);

/// Maps a private copy: in memory, or in $TMPDIR if it is very large. Throws FileError if the file is no longer as
/// `stamp` says.
Buffer map_copy(int descriptor, const FileStamp& stamp, const std::string& path);

/// A plain mapping, for a file that nothing will write to. Empty if the file system cannot map.
Buffer map_constant(int descriptor, std::size_t size);

/// Returns whether this version of a file is mapped under a lease, or from a copy.
bool is_kept(const FileStamp& stamp);

/// Returns whether `map_again` can take `pages`.
bool can_map_again(std::span<const std::byte> pages);

/// Maps whole pages of a kept mapping a second time, at `address`, in place of what is there. The pages keep their
/// contents as long as the result lives. The caller unmaps them afterwards.
std::shared_ptr<const void> map_again(std::span<const std::byte> pages, void* address);

/// Throws UserError if `address` is in a mapping whose contents were lost, and which now reads as zeros. That happens
/// if there is no room for the copy, or if this process is stopped for longer than the kernel lets a writer wait.
void require_kept(const void* address);
/// The same for every mapping that is still in use.
void require_all_kept();

}  // namespace planish
