// The attributes and inputs that an importer may leave unread, because they cannot change its results when it does.
#pragma once

#include <string>

namespace planish::importer::onnx {

/// `operation` is named as in Importers.
bool is_harmless(const std::string& operation, const std::string& attribute);
bool is_harmless(const std::string& operation, std::size_t input);

}  // namespace planish::importer::onnx
