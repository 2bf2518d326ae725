// What Jinja, Python's strings and dicts, and transformers offer to a template. Each throws UserError for a name that
// it does not know.
#pragma once

#include "text/jinja/value.h"

namespace planish::text::jinja {

TemplateValue apply_filter(const std::string& name, const TemplateValue& x, const Arguments& arguments);
bool apply_test(const std::string& name, const TemplateValue& x, const Arguments& arguments);
TemplateValue call_method(const std::string& name, const TemplateValue& x, const Arguments& arguments);
Dict global_functions();

/// `x.name` and `x[key]`. As in Jinja, the first prefers a method to an item of that name, and the second an item.
TemplateValue get_attribute(const TemplateValue& x, const std::string& name);
TemplateValue get_item(const TemplateValue& x, const TemplateValue& key);

bool is_string_method(const std::string& name);
TemplateValue call_string_method(const std::string& name, const std::string& text, const Arguments& arguments);
/// Python's `text.format(...)` and `text % values`.
TemplateValue format_with_braces(const std::string& text, const Arguments& arguments);
TemplateValue format_with_percents(std::string_view text, const TemplateValue& values);
/// The filter `escape`, which leaves markup as it is.
TemplateValue as_markup(const TemplateValue& x);

/// One level of indentation, given as a string or as a number of spaces.
std::string indentation(const TemplateValue& width);
/// The filter `tojson` as transformers defines it, which is Python's json.dumps.
TemplateValue to_json(const TemplateValue& x, const Arguments& arguments);

}  // namespace planish::text::jinja
