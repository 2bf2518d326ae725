// Objective-C's runtime, with counted references and pools. A message that no method here takes ends the process.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stand_ins/device.h"

namespace stand_in {

struct Object {
  std::string kind;  ///< A class is "+NAME".
  int references = 1;
  std::string text;
  std::vector<std::int64_t> numbers;
  std::vector<Object*> held;  ///< Released with it.
  std::vector<Object*> used;  ///< Not retained.
  std::vector<std::function<void()>> work;
  char* memory = nullptr;
  std::shared_ptr<Program> program;
};

/// The caller releases it.
Object* make(Object object);
Object* retained(Object* object);
void release_object(Object* object);
Object* autoreleased(Object* object);

struct Message {
  Object& self;
  /// The integers and pointers among its arguments, as they lie in registers and then on the stack.
  std::array<std::int64_t, 12> words;
  std::array<double, 2> reals;

  template <class T>
  T* pointer(int position) const {
    return reinterpret_cast<T*>(words.at(position));  // NOLINT(performance-no-int-to-ptr)
  }
  /// Must be alive, and of this kind.
  Object& object(int position, const std::string& kind) const;
  bool flag(int position) const { return (words.at(position) & 0xff) != 0; }
};

struct Reply {
  Reply(std::int64_t number = 0) : word(number) {}
  Reply(const void* address) : word(reinterpret_cast<std::int64_t>(address)) {}
  std::int64_t word;
};

/// By "KIND SELECTOR".
using Methods = std::map<std::string, Reply (*)(const Message&)>;
Methods metal_methods();
Methods shader_methods();

}  // namespace stand_in
