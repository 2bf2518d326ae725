#include "text/pretokenizer.h"

#include <algorithm>
#include <random>

#include "base/text.h"
#include "io/error.h"

namespace planish::text {

const io::Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source) {
  for (const io::Pretokenizer& known : io::known_pretokenizers()) {
    if (std::ranges::count(known.names, name) > 0) return known;
  }
  throw io::bad_file(
      io::Cause::unsupported, {source}, "unknown pre-tokenizer '{}'; the known ones are {}", name,
      join(io::known_pretokenizers(), ", ", [](const io::Pretokenizer& known) { return join(known.names); }));
}

std::string usual_pretokenizer(std::string_view architecture, const std::string& source) {
  const std::string_view usual = io::tokenizer_defaults(architecture).pretokenizer;
  if (!usual.empty()) return std::string(usual);
  throw io::bad_file(io::Cause::unsupported, {source},
                     "the file names no pre-tokenizer, and {} models use several; convert the original again",
                     architecture);
}

const std::vector<std::string>& probe_texts() {
  static const std::vector<std::string> kTexts = [] {
    constexpr int kCount = 48;
    constexpr int kPartsEach = 64;
    // Each part is of another kind to some pattern. None changes under NFC.
    const std::vector<std::string> parts = split(
        " % % %  %     %\n%\n%\r\n%\t%\u00a0%\u3000%a%word%Word%WORD%\u00e9%\u0416%\u0436%\u01c5%\u02b0%\u10d0%\u0628%"
        "\u0915\u093f%\u0e01%\u0e40%\u200d%\u4e2d\u6587%\u9fef%\u3042%\u30ab%\u3105%\ud55c%'%'s%'LL%'ve%'D%1%23%4567%"
        "\u00bd%\u0663%.%,%!?%/%(%|%$%`%_%-%<%\u2026%\u3002%\uff0c%\u201c%\u20ac%\U0001f600%\x01",
        '%');
    std::minstd_rand generator(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
    std::vector<std::string> texts(kCount);
    for (std::string& text : texts) {
      for (int i = 0; i < kPartsEach; ++i) text += parts[generator() % parts.size()];
    }
    return texts;
  }();
  return kTexts;
}

}  // namespace planish::text
