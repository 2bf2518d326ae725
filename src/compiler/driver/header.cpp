#include "compiler/driver/header.h"

// NOLINTNEXTLINE(modernize-avoid-c-arrays)
extern "C" const char planish_abi_header_begin[], planish_abi_header_end[];

namespace planish::compiler {
namespace {

/// Leaves nothing that could end the comment, start a trigraph or continue a line.
std::string for_comment(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '*' && c != '?' && c != '\\';
    safe += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return safe;
}

std::string list_tensors(const std::vector<graph::NamedValue>& tensors) {
  std::string text;
  int index = 0;
  for (const auto& [name, value] : tensors) {
    // A type holds only identifiers and arithmetic, in which no star meets a slash.
    text += fmt::format(" *   {}: \"{}\" {}\n", index++, for_comment(name), value.type().str());
  }
  return text;
}

std::string list_entries(const EntryBodies& bodies) {
  const std::vector<EntrySignature> entries = entry_signatures(bodies);
  std::string text;
  int index = 0;
  for (const auto& [name, body, inputs] : entries) {
    text += entries.size() > 1 ? fmt::format(" *\n * Entry {}, \"{}\"\n", index++, name) : " *\n";
    text +=
        fmt::format(" * Inputs:\n{} * Outputs:\n{}", list_tensors(inputs), list_tensors(bodies[body].graph->outputs()));
  }
  return text;
}

std::string declare_api_function(const std::string& name) {
  if (name != "planish") return fmt::format("const planish_api* {}_api(void);", name);
  return R"(const planish_api* planish_model_api(void) /* The symbol has the type's name. */
#ifdef __APPLE__
    __asm__("_planish_api");
#else
    __asm__("planish_api");
#endif)";
}

}  // namespace

std::string make_header(const EntryBodies& bodies, const std::string& name) {
  return fmt::format(R"(/* The model {name}, compiled by Planish {version}.
{entries} */
#ifndef PLANISH_MODEL_{name}_H
#define PLANISH_MODEL_{name}_H

{abi}
#ifdef __cplusplus
extern "C"
#endif
{declaration}

#endif
)",
                     fmt::arg("name", name), fmt::arg("declaration", declare_api_function(name)),
                     fmt::arg("version", PLANISH_VERSION), fmt::arg("entries", list_entries(bodies)),
                     fmt::arg("abi", std::string_view(planish_abi_header_begin, planish_abi_header_end)));
}

bool is_our_header(std::string_view start) {
  const std::string_view line = start.substr(0, start.find('\n'));
  return line.starts_with("/* The model ") && line.find(", compiled by Planish ") != std::string_view::npos;
}

}  // namespace planish::compiler
