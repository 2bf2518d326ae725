#include "io/media/imagenet.h"

#include <vector>

namespace planish::io {
namespace {

constexpr std::string_view kClassList =
#include "imagenet_classes.inc"
    ;

std::vector<std::string_view> lines_without_comments(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    if (!text.starts_with('#')) lines.push_back(text.substr(0, end));
  }
  return lines;
}

}  // namespace

std::span<const std::string_view> imagenet_class_names() {
  static const std::vector<std::string_view> names = lines_without_comments(kClassList);
  return names;
}

}  // namespace planish::io
