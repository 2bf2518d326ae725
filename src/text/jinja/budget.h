// Templates come with models, so none may take unbounded time, memory or stack. Whatever grows or loops is charged
// here, and throws UserError once the rendering on this thread has used up its share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace planish::text::jinja {

inline constexpr std::size_t kLongestSource = 250'000;
inline constexpr std::size_t kLongestText = 10'000'000;
inline constexpr std::size_t kLongestList = 250'000;
inline constexpr std::int64_t kMostHeldBytes = 50'000'000;
inline constexpr std::int64_t kMostSteps = 10'000'000;
inline constexpr int kDeepest = 200;

/// Nothing is refused while there is none.
class Budget {
 public:
  /// `characters` is the length of a text that the template may go through as a list, for which it gets more of all.
  Budget(std::int64_t steps, std::size_t characters);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

std::size_t longest_list();

/// A step is about the work of one small allocation.
void spend(std::size_t steps);
/// For copying, comparing or searching so many bytes.
inline void spend_on(std::size_t bytes) { spend(1 + bytes / 32); }

void hold_bytes(std::size_t bytes);
void release_bytes(std::size_t bytes) noexcept;

/// One level of evaluation, while it lasts.
class Level {
 public:
  Level();
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level();
};

template <class T>
struct Charged {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  Charged() = default;
  template <class Other>
  Charged(const Charged<Other>& /*other*/) {}
  bool operator==(const Charged&) const = default;

  T* allocate(std::size_t count) {
    hold_bytes(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* items, std::size_t count) {
    release_bytes(count * sizeof(T));
    std::allocator<T>().deallocate(items, count);
  }
};

/// A string that is charged for, and never longer than kLongestText.
class Text {
 public:
  explicit Text(std::string text = {});
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() { release_bytes(text_.size()); }

  Text& operator+=(std::string_view more);
  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

}  // namespace planish::text::jinja
