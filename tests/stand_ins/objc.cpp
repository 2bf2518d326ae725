#include "stand_ins/objc.h"

#include <utility>

namespace stand_in {
namespace {

thread_local std::vector<std::vector<Object*>> pools;

Reply list_of(const char* kind, Object* const* items, std::int64_t count, Object* const* more = nullptr) {
  Object list{kind};
  for (std::int64_t i = 0; i < count; ++i) {
    list.held.push_back(retained(items[i]));
    if (more) list.held.push_back(retained(more[i]));
  }
  return autoreleased(make(list));
}

Methods all_methods() {
  using M = const Message&;
  Methods methods{
      {"retain", [](M m) -> Reply { return retained(&m.self); }},
      {"release", [](M m) -> Reply { return release_object(&m.self), Reply(); }},
      {"autorelease", [](M m) -> Reply { return autoreleased(&m.self); }},
      {"alloc", [](M m) -> Reply { return make({m.self.kind.substr(1)}); }},
      {"new", [](M m) -> Reply { return make({m.self.kind.substr(1)}); }},
      {"+NSString stringWithUTF8String:",
       [](M m) -> Reply { return autoreleased(make({.kind = "NSString", .text = m.pointer<char>(0)})); }},
      {"NSString UTF8String", [](M m) -> Reply { return m.self.text.c_str(); }},
      {"+NSNumber numberWithLongLong:",
       [](M m) -> Reply { return autoreleased(make({.kind = "NSNumber", .numbers = {m.words[0]}})); }},
      {"+NSArray arrayWithObjects:count:", [](M m) { return list_of("NSArray", m.pointer<Object*>(0), m.words[1]); }},
      {"NSArray count", [](M m) -> Reply { return std::ssize(m.self.held); }},
      {"NSArray objectAtIndex:", [](M m) -> Reply { return m.self.held.at(m.words[0]); }},
      // Each key is followed by its value.
      {"+NSDictionary dictionaryWithObjects:forKeys:count:",
       [](M m) { return list_of("NSDictionary", m.pointer<Object*>(1), m.words[2], m.pointer<Object*>(0)); }},
  };
  methods.merge(metal_methods());
  methods.merge(shader_methods());
  return methods;
}

}  // namespace

// Objects are never freed, so that a message to a dead one is seen.
Object* make(Object object) {
  count(object.kind, 1);
  return new Object(std::move(object));
}

Object* retained(Object* object) {
  require(object && object->references++ > 0, "a dead object is retained");
  return object;
}

void release_object(Object* object) {
  require(object->references > 0, "a dead " + object->kind + " is released");
  if (--object->references > 0) return;
  require(object->work.empty(), "commands were never run");
  count(object->kind, -1);
  if (object->kind == "MTLBuffer") release(object->memory);
  for (Object* held : object->held) release_object(held);
}

Object* autoreleased(Object* object) {
  require(!pools.empty(), "a " + object->kind + " is autoreleased with no pool");
  pools.back().push_back(object);
  return object;
}

Object& Message::object(int position, const std::string& kind) const {
  auto* given = pointer<Object>(position);
  require(given && given->references > 0 && given->kind == kind,
          fmt::format("argument {} should be a live {}", position, kind));
  return *given;
}

}  // namespace stand_in

using stand_in::Object;

// NOLINTBEGIN(misc-use-internal-linkage): the runtime finds them by name.
extern "C" {

const void* sel_registerName(const char* name) { return name; }

const void* objc_getClass(const char* name) {
  static auto* const kClasses = new std::map<std::string, Object>();
  const auto held = stand_in::lock();
  return &kClasses->try_emplace(name, Object{std::string("+") + name}).first->second;
}

std::size_t objc_autoreleasePoolPush() {
  stand_in::pools.emplace_back();
  return stand_in::pools.size();
}

void objc_autoreleasePoolPop(std::size_t pool) {
  const auto held = stand_in::lock();
  stand_in::require(pool == stand_in::pools.size(), "pools end out of order");
  for (Object* object : stand_in::pools.back()) release_object(object);
  stand_in::pools.pop_back();
}

/// It declares as many arguments as any method has. Those that a caller does not pass hold rubbish.
std::int64_t objc_msgSend(Object* self, const char* selector, std::int64_t a, std::int64_t b, std::int64_t c,
                          std::int64_t d, std::int64_t e, std::int64_t f, std::int64_t g, std::int64_t h,
                          std::int64_t i, std::int64_t j, std::int64_t k, std::int64_t l, double x, double y) {
  static const auto* const kMethods = new stand_in::Methods(stand_in::all_methods());
  if (!self) return 0;
  const auto held = stand_in::lock();
  const std::string name = self->kind + " " + selector;
  stand_in::log(name);
  stand_in::require(self->references > 0, name + " is sent to a dead object");
  const auto method = kMethods->find(kMethods->contains(name) ? name : selector);
  stand_in::require(method != kMethods->end(), "there is no method " + name);
  return method->second({*self, {a, b, c, d, e, f, g, h, i, j, k, l}, {x, y}}).word;
}
}
// NOLINTEND(misc-use-internal-linkage)
