// What Jinja, Python's strings and dicts, and transformers offer to a template. Each throws UserError for a name that
// it does not know.
#pragma once

#include "text/jinja/value.h"

namespace planish::text::jinja {

TemplateValue apply_filter(const std::string& name, const TemplateValue& x, const Arguments& arguments);
bool apply_test(const std::string& name, const TemplateValue& x, const Arguments& arguments);
TemplateValue call_method(const std::string& name, const TemplateValue& x, const Arguments& arguments);
Dict global_functions();

/// One level of indentation, given as a string or as a number of spaces.
std::string indentation(const TemplateValue& width);
/// The filter `tojson` as transformers defines it, which is Python's json.dumps.
TemplateValue to_json(const TemplateValue& x, const Arguments& arguments);

}  // namespace planish::text::jinja
