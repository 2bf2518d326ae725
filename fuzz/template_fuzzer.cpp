// Chat templates: parsing and rendering.
#include "base/error.h"
#include "text/jinja/template.h"

using namespace planish::text::jinja;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Dict kVariables{
      {"messages", List{Dict{{"role", "system"}, {"content", "  Be brief.\n"}},
                        Dict{{"role", "user"}, {"content", "Gr\u00fc\u00dfe \"\U0001f600\" \xff"}},
                        Dict{{"role", "assistant"}, {"content", "<think>\nhm\n</think>\n\nYes"}}}},
      {"add_generation_prompt", true},
      {"tools", nullptr},
      {"bos_token", "<s>"},
      {"eos_token", "</s>"}};
  // With so few steps, a timeout means that some work is not charged for.
  constexpr std::int64_t kSteps = kMostSteps / 200;
  try {
    render({reinterpret_cast<const char*>(data), size}, kVariables, kSteps);
  } catch (const planish::UserError&) {
    return 0;
  }
  return 0;
}
