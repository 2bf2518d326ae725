#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/buffer.h"
#include "planish/abi.h"

namespace planish::loader {

/// An open shared library.
class SharedObject {
 public:
  explicit SharedObject(const std::string& path);
  /// Calls the entry that a loop::Module exports.
  const void* entry_data(const std::string& entry) const;

 private:
  std::string path_;
  std::unique_ptr<void, int (*)(void*)> handle_;
};

/// The interface of a compiled model, which keeps its library loaded.
using Code = std::shared_ptr<const planish_api>;

/// Each throws UserError unless it is given a whole library that Planish wrote for this architecture.
Code open_code(const std::string& path);
Code open_code(std::span<const std::byte> bytes);

/// The file as it was when `open_code` opened it. Empty for other code.
Buffer file_of(const Code& code);

/// For a model that is in the process already.
Code hold_code(const planish_api* api);

}  // namespace planish::loader
