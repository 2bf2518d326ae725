// The fixed settings of a node, such as a convolution's window. Each is read and written through a typed key, which is
// declared once beside its primitive:
//
//   constexpr AttributeKey<std::int64_t> kGroupsAttr{"groups"};
//   graph.add({&kConv, {x, weights}, {{kWindowAttr, window}, {kGroupsAttr, groups}}});
//   node.get(kGroupsAttr);
//
// A key's name is how printed IR and stored recipes spell it, so a released name never changes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "base/dim.h"
#include "base/tensor.h"
#include "ir/graph/window.h"

namespace planish::graph {

struct Routine;

/// Reads a weight when it is needed, so that a model is never in memory all at once.
class Loader {
 public:
  template <class Read>
    requires std::is_invocable_r_v<HostTensor, Read> && (!std::is_same_v<Read, Loader>)
  Loader(Read read)  // NOLINT(google-explicit-constructor): callers pass lambdas.
      : read_(std::make_shared<const std::function<HostTensor()>>(std::move(read))) {}

  HostTensor operator()() const { return (*read_)(); }
  /// Copies share this address, which is how a weight is recognised after the passes.
  const void* identity() const { return read_.get(); }

 private:
  std::shared_ptr<const std::function<HostTensor()>> read_;
};

/// An attribute as it is stored. Only code that treats all attributes alike, such as the printer, sees this form.
using AttributeValue = std::variant<std::int64_t, double, std::string, ElementType, Extents, Shape, Window, HostTensor,
                                    Loader, std::shared_ptr<const Routine>>;

/// An enum can be an attribute if `enumerator_names(Enum)`, in its namespace, lists its names in order from zero.
template <class T>
concept NamedEnum = requires(T value) { enumerator_names(value); };

/// `T` is an alternative of AttributeValue, a bool, a Dim or a NamedEnum.
template <class T>
struct AttributeKey {
  std::string_view name;
};

class Attributes {
 public:
  struct KeyedValue {
    template <class T>
    KeyedValue(AttributeKey<T> key, std::type_identity_t<T> given) : name(key.name), value(encode(std::move(given))) {}

    std::string_view name;
    AttributeValue value;
  };
  using Stored = std::map<std::string, AttributeValue, std::less<>>;

  Attributes();
  Attributes(std::initializer_list<KeyedValue> entries);
  /// From attributes that a file spells by name.
  static Attributes from_stored(Stored stored);
  // Out of line, since copying a variant is slow to compile.
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  template <class T>
  bool has(AttributeKey<T> key) const {
    return stored_.contains(key.name);
  }

  /// Returns a bool or an enum by value, and any other type by reference. The attribute must be present.
  template <class T>
  decltype(auto) get(AttributeKey<T> key) const {
    const AttributeValue& value = find(key.name);
    if constexpr (NamedEnum<T>) {
      return static_cast<T>(position_of(std::get<std::string>(value), enumerator_names(T())));
    } else if constexpr (std::is_same_v<T, bool>) {
      return std::get<std::int64_t>(value) != 0;
    } else if constexpr (std::is_same_v<T, Dim>) {
      return std::get<Shape>(value).at(0);
    } else {
      return std::get<T>(value);
    }
  }

  template <class T>
  void set(AttributeKey<T> key, std::type_identity_t<T> value) {
    store({key, std::move(value)});
  }

  /// Each attribute's name and stored value, in the order of the names.
  Stored::iterator begin() { return stored_.begin(); }
  Stored::iterator end() { return stored_.end(); }
  Stored::const_iterator begin() const { return stored_.begin(); }
  Stored::const_iterator end() const { return stored_.end(); }

 private:
  template <class T>
  static AttributeValue encode(T value) {
    if constexpr (NamedEnum<T>) {
      return std::string(enumerator_names(value).at(static_cast<std::size_t>(value)));
    } else if constexpr (std::is_same_v<T, bool>) {
      return std::int64_t{value};
    } else if constexpr (std::is_same_v<T, Dim>) {
      // Code that visits every size of a node then has only shapes and windows to look at.
      return Shape{std::move(value)};
    } else {
      return AttributeValue(std::in_place_type<T>, std::move(value));
    }
  }
  static std::size_t position_of(const std::string& name, std::span<const std::string_view> names);
  const AttributeValue& find(std::string_view name) const;
  void store(const KeyedValue& entry);

  Stored stored_;
};

// The keys that primitives of several families share. The others are beside their primitives.

/// The name that the model gives an input or a parameter.
constexpr AttributeKey<std::string> kNameAttr{"name"};
/// The result's element type and shape, where the operands do not decide them.
constexpr AttributeKey<ElementType> kElementTypeAttr{"dtype"};
constexpr AttributeKey<Shape> kShapeAttr{"shape"};
constexpr AttributeKey<std::int64_t> kAxisAttr{"axis"};
constexpr AttributeKey<Window> kWindowAttr{"window"};
/// The data-dependent sizes that get their values when the node runs.
constexpr AttributeKey<Shape> kDefinesAttr{"defines"};

std::string print(const AttributeValue& attribute);

}  // namespace planish::graph
