#include "ir/graph/attribute.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace planish::graph {

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes& other) = default;
Attributes::Attributes(Attributes&& other) noexcept = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<KeyedValue> entries) {
  for (const KeyedValue& entry : entries) store(entry);
}

Attributes Attributes::from_stored(Stored stored) {
  Attributes attributes;
  attributes.stored_ = std::move(stored);
  return attributes;
}

std::size_t Attributes::position_of(const std::string& name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  // Only a file can spell a name that the enum lacks.
  if (found == names.end()) throw UserError("an attribute is '{}', but must be one of {}", name, join(names));
  return found - names.begin();
}

const AttributeValue& Attributes::find(std::string_view name) const {
  const auto found = stored_.find(name);
  if (found == stored_.end()) throw InternalError("a node lacks the attribute '{}'", name);
  return found->second;
}

void Attributes::store(const KeyedValue& entry) { stored_.insert_or_assign(std::string(entry.name), entry.value); }

}  // namespace planish::graph
