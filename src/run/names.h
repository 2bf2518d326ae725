// Finding a model's inputs and outputs by name, in any list of things that have a `name`.
#pragma once

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace planish::run {

template <class List>
std::string quoted_names(const List& items) {
  return items.empty() ? "none" : join(items, ", ", [](const auto& item) { return fmt::format("'{}'", item.name); });
}

/// `kind` is "input" or "output". Throws UserError, which lists the names, if none is `name`.
template <class List>
std::size_t index_of(std::string_view kind, const List& items, std::string_view name) {
  const auto found = std::ranges::find_if(items, [&](const auto& item) { return item.name == name; });
  if (found == items.end())
    throw UserError("the model has no {} named '{}'; expected {}", kind, name, quoted_names(items));
  return found - items.begin();
}

}  // namespace planish::run
