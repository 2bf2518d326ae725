#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/buffer.h"
#include "io/error.h"

namespace planish::io {

using Bytes = std::span<const std::byte>;
/// Receives data a piece at a time. A piece is valid only during the call.
using Sink = std::function<void(Bytes)>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Named bytes that can be read in any order and from any thread: a file, memory, an archive member, or part of one.
/// Every read is checked against the end, so a parser built on this cannot leave its input.
class Source {
 public:
  /// Where the bytes come from. Ranges have been checked.
  class Storage {
   public:
    virtual ~Storage() = default;
    virtual Buffer read(std::uint64_t offset, std::uint64_t size) const = 0;
    virtual void scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const;
    /// Fills `out`, and tells `filled` of each piece of it.
    virtual void copy(std::uint64_t offset, std::span<std::byte> out, const Sink& filled) const;
    virtual bool is_resident() const { return false; }
  };

  Source(std::string name, std::shared_ptr<const Storage> storage, std::uint64_t size);
  Source(std::string name, Buffer memory);
  /// Opens a file, and notes it in the InputLog. Reads give the contents that it has now, or throw if those have
  /// changed and could not be kept. A pipe or a small file is read into memory at once.
  static Source open(const std::string& path, bool map = true);

  const std::string& name() const { return *name_; }
  std::uint64_t size() const { return size_; }
  /// True if the bytes are mapped or in memory, so that `read` copies nothing.
  bool is_resident() const { return storage_->is_resident(); }
  Place place(std::string_view tensor = {}) const { return {name(), std::string(tensor)}; }

  /// Throws Cause::truncated, naming `tensor` and the number of missing bytes, if the range passes the end.
  Source slice(std::uint64_t offset, std::uint64_t size, std::string_view tensor = {}) const;
  /// Shares mapped or resident memory, and otherwise makes a copy.
  Buffer read() const { return storage_->read(offset_, size_); }
  /// The first `size` bytes, or all if there are fewer.
  Buffer head(std::uint64_t size) const;
  /// Passes on everything in pieces of exactly `piece` bytes, bar the last, and keeps none of them resident.
  void scan(std::size_t piece, const Sink& sink) const { storage_->scan(offset_, size_, piece, sink); }
  /// Reads everything into `out`, and tells `filled` of each piece of that.
  void copy_to(std::byte* out, const Sink& filled) const { storage_->copy(offset_, {out, size_}, filled); }

 private:
  std::shared_ptr<const std::string> name_;
  std::shared_ptr<const Storage> storage_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_;
};

/// The start of a regular file, which is not noted in the InputLog.
Buffer first_bytes(const std::string& path, std::size_t most);

/// Opens a file that the model at `model_path` names: a shard, or external data.
///
/// The file must lie in the model's folder. A symbolic link may lead within that folder, to the folder that the model's
/// own link leads to, or from a snapshot in a Hugging Face cache to a blob of that cache.
Source open_beside(const std::string& model_path, const std::string& relative_path, bool map, const Place& wanted_by);

/// Throws if `source` is what a failed download leaves: a Git LFS pointer or an HTML page.
void refuse_placeholder(const Source& source);

/// Throws an error that says what `source` is instead of `expected`: empty, a placeholder, or another well-known
/// format.
[[noreturn]] void refuse_unrecognised(const Source& source, std::string_view expected);

}  // namespace planish::io
