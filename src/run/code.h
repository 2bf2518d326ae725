#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/buffer.h"
#include "planish/abi.h"

namespace planish::run {

/// An open shared library.
class SharedObject {
 public:
  /// `name` is for messages, if not the path.
  explicit SharedObject(const std::string& path, const std::string& name = {});
  /// Calls the function that a loop::IrModule exports.
  const void* entry_data(const std::string& entry) const;
  /// The address that those in the library's file count from.
  std::byte* base() const;

 private:
  std::string name_;
  std::unique_ptr<void, int (*)(void*)> handle_;
};

/// The interface of a compiled model, which keeps its library loaded.
using Code = std::shared_ptr<const planish_api>;

/// Each throws UserError unless it is given a whole library that Planish wrote for this architecture. What happens to
/// the file afterwards does not affect the code.
Code open_code(const std::string& path);
Code open_code(const Buffer& contents, const std::string& name);
Code open_code(std::span<const std::byte> bytes);

/// The file as it was when `open_code` opened it. Empty for other code.
Buffer file_of(const Code& code);

/// A cheap call that throws UserError if the weights' file has changed and its contents were lost (see kept_file.h).
std::function<void()> weights_check(const Code& code, const Buffer& parameters);

/// For a model that is in the process already.
Code hold_code(const planish_api* api);

}  // namespace planish::run
