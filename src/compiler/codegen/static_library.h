#pragma once

#include <string>
#include <string_view>

namespace planish::codegen {

/// The object with the runtime's symbols made weak, and renamed after the bytes of `runtime`. Models from one Planish
/// then share one copy of it in a program, and models from different ones each keep their own.
std::string with_mergeable_runtime(std::string_view object, std::string_view runtime);

/// Writes an archive whose one member is the object at `object_path`, which defines `symbol`.
void write_archive(const std::string& path, const std::string& object_path, const std::string& symbol);

}  // namespace planish::codegen
