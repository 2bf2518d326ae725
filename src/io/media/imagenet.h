#pragma once

#include <span>
#include <string_view>

namespace planish::io {

/// The 1000 classes of ImageNet-1k, in the order that classifiers use: 281 is "tabby, tabby cat".
std::span<const std::string_view> imagenet_class_names();

}  // namespace planish::io
