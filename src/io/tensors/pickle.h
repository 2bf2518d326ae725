#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "io/bytes.h"

namespace planish::io {

/// A Python pickle of any protocol, read as inert data: a call is recorded with its arguments, and never made.
class Pickle {
 public:
  /// Values point at each other, and may share parts or form cycles.
  struct Value {
    enum class Kind : std::uint8_t {
      none,
      boolean,
      integer,
      real,
      string,
      opaque,    ///< Bytes, or an integer beyond 64 bits.
      sequence,  ///< A tuple, list or set.
      dict,
      global,      ///< `text` is "module.name".
      call,        ///< `callee(*arguments)`.
      instance,    ///< The same, where `callee` is known to be a class.
      persistent,  ///< A reference to something outside the pickle, described by `arguments`.
    };
    Kind kind = Kind::none;
    std::int64_t integer = 0;
    double real = 0;
    std::string text;
    std::vector<const Value*> items;
    std::vector<std::pair<const Value*, const Value*>> entries;
    const Value* callee = nullptr;
    const Value* arguments = nullptr;
    const Value* state = nullptr;
  };

  /// Leaves `cursor` just past the pickle.
  explicit Pickle(Cursor& cursor);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }
  std::uint64_t byte_count() const { return byte_count_; }
  const std::deque<Value>& values() const { return values_; }

 private:
  std::deque<Value> values_;
  const Value* root_;
  std::uint64_t byte_count_;
};

}  // namespace planish::io
