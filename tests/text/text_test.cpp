// What has no oracle. The Python tests beside this file check tokenizers and templates against their originals.
#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "text/jinja/template.h"
#include "text/reply_stream.h"
#include "text/sampler.h"

namespace planish::text {
namespace {

std::vector<float> logits_of(std::vector<float> probabilities) {
  for (float& each : probabilities) each = std::log(each);
  return probabilities;
}

GenerateOptions unfiltered() { return {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0, .seed = 1}; }

void expect_candidates(const GenerateOptions& options, const std::map<Token, double>& shares,
                       const Tokens& history = {}) {
  const auto candidates = Sampler(options).candidates(logits_of({0.1F, 0.4F, 0.2F, 0.3F}), history);
  double total = 0;
  for (const auto& [token, share] : shares) total += share;
  ASSERT_EQ(candidates.size(), shares.size());
  for (const auto& [token, probability] : candidates) EXPECT_NEAR(probability, shares.at(token) / total, 1e-6);
}

TEST(Sampler, EachOptionShapesTheChoice) {
  const auto with = [](auto GenerateOptions::* member, auto value) {
    GenerateOptions options = unfiltered();
    options.*member = value;
    return options;
  };
  expect_candidates(unfiltered(), {{0, 1}, {1, 4}, {2, 2}, {3, 3}});
  expect_candidates(with(&GenerateOptions::temperature, 0.5), {{0, 1}, {1, 16}, {2, 4}, {3, 9}});
  expect_candidates(with(&GenerateOptions::temperature, 0.0), {{1, 1}});
  expect_candidates(with(&GenerateOptions::top_k, 2), {{1, 4}, {3, 3}});
  expect_candidates(with(&GenerateOptions::top_p, 0.75), {{1, 4}, {2, 2}, {3, 3}});
  expect_candidates(with(&GenerateOptions::top_p, 0.0), {{1, 1}});
  expect_candidates(with(&GenerateOptions::min_p, 0.6), {{1, 4}, {3, 3}});
  GenerateOptions penalised = with(&GenerateOptions::repeat_penalty, 2.0);
  penalised.repeat_window = 2;
  expect_candidates(penalised, {{0, 10}, {1, 16}, {2, 20}, {3, 30}}, {3, 1, 1});
  penalised.top_k = 2;
  expect_candidates(penalised, {{2, 20}, {3, 30}}, {1});
}

TEST(Sampler, DrawsFollowTheProbabilities) {
  constexpr int kDraws = 10000;
  Sampler sampler(unfiltered());
  std::array<int, 3> counts{};
  for (int i = 0; i < kDraws; ++i) ++counts.at(sampler.sample(logits_of({0.7F, 0, 0.3F}), {}));
  EXPECT_NEAR(counts[0], 0.7 * kDraws, 200);
  EXPECT_EQ(counts[1], 0);
}

TEST(Sampler, FollowsTheSequenceOfAGgufFile) {
  const auto candidates = [](const std::string& sequence) {
    const io::Metadata keys{{"general.sampling.sequence", {sequence}},
                            {"general.sampling.temp", io::MetadataValue::number(ElementType::f32, 0.5F)},
                            {"general.sampling.top_p", io::MetadataValue::number(ElementType::f32, 0.75F)}};
    return Sampler({}, GenerationSettings::read(keys, "file")).candidates(logits_of({0.1F, 0.4F, 0.2F, 0.3F}), {});
  };
  EXPECT_EQ(candidates("temperature;top_p").size(), 2);
  const auto scaled_last = candidates("dry;top_p;temperature");
  ASSERT_EQ(scaled_last.size(), 3);
  EXPECT_NEAR(scaled_last[0].weight, 16.0 / 29, 1e-6);
  EXPECT_NEAR(candidates("top_p")[0].weight, 4.0 / 9, 1e-6);
  EXPECT_THROW(candidates("top_p;top_k"), UserError);
}

TEST(Sampler, RefusesNonsense) {
  EXPECT_THROW(Sampler({.temperature = -1}), UserError);
  EXPECT_THROW(Sampler({.top_p = NAN}), UserError);
  for (const double temperature : {0.0, 1.0})
    EXPECT_THROW(Sampler({.temperature = temperature, .top_k = 1}).sample(std::array{1.0F, 0.0F, NAN}, {}), UserError);
}

TEST(ReplyStream, NeverSplitsACharacter) {
  ReplyStream stream;
  EXPECT_EQ(stream.add("a\xf0\x9f"), "a");
  EXPECT_EQ(stream.add("\x98"), "");
  EXPECT_EQ(stream.add("\x80\xff!\xe2"), "\U0001f600\ufffd!");
  EXPECT_EQ(stream.finish(), "\ufffd");
}

TEST(ReplyStream, HoldsBackWhatMayBeAStop) {
  ReplyStream stream({"END", "\n\n"});
  EXPECT_EQ(stream.add("one E"), "one ");
  EXPECT_EQ(stream.add("Nd\n"), "ENd");
  EXPECT_EQ(stream.add("EEN"), "\nE");
  EXPECT_FALSE(stream.has_stopped());
  EXPECT_EQ(stream.add("D more"), "");
  EXPECT_TRUE(stream.has_stopped());
  EXPECT_EQ(stream.finish(), "");
}

TEST(Jinja, ABrokenOrEndlessTemplateIsAnError) {
  for (const std::string& source : std::vector<std::string>{
           "{{ 1 + }}", "{% if true %}", "{% endfor %}", "{{ 'open }}", "{# open", "{{ 1 | nonesuch }}", "{{ a.b.c }}",
           "{{ 1 // 0 }}", "{% include 'x' %}", "{{ 'a' * 99999999999 }}", "{{ range(99999999999) }}",
           "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "{{ " + std::string(100000, '(') + " }}"}) {
    EXPECT_THROW(jinja::render(source, {}), UserError) << source.substr(0, 60);
  }
}

TEST(Jinja, WhatCannotBeFollowedIsRefused) {
  for (const char* source : {"{{ 'ab'.encode() }}", "{{ '{:n}'.format(1) }}", "{{ '{} {}'.format(1) }}",
                             "{{ '%s %s' % 1 }}", "{{ [].append(1) }}", "{{ '10' | int(base=2) }}",
                             "{{ 99999999999999999999 }}", "{{ {} | dictsort(by='size') }}"}) {
    EXPECT_THROW(jinja::render(source, {}), UserError) << source;
  }
}

TEST(Jinja, WorkIsChargedWhereverItHides) {
  const auto repeated = [](std::string_view part, int times) {
    std::string text;
    while (times-- > 0) text += part;
    return text;
  };
  for (const std::string& source :
       std::vector<std::string>{// The middle of a chain of comparisons is evaluated twice.
                                "{{ " + repeated("0 <= (", 40) + "0" + repeated(") <= 1", 40) + " }}",
                                "{{ range(5000) | unique }}", "{{ [[1]] | tojson(indent='a' * 999999) }}",
                                "{{ ('a' * 999).strip('b' * 999 + 'a') }}", "{{ range(999) | join('a' * 9999) }}",
                                "{{ '{:9999999}'.format(1) }}", "{{ ('a' * 99999).rfind('b' + 'a' * 9999) }}"}) {
    try {
      jinja::render(source, {}, 100'000);
      ADD_FAILURE() << source;
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "line 1: rendering takes more than 100000 steps") << source;
    }
  }
}

TEST(Jinja, AMessageMayBeLongerThanAList) {
  const std::string message = std::string(jinja::kLongestList, 'a') + "\u00e9bc";
  EXPECT_EQ(jinja::render("{{ m | length }} {{ m[-3] }} {{ m[-4:-1] }} {{ m.find('b') }}", {{"m", message}}),
            "250003 \u00e9 a\u00e9b 250001");
}

TEST(Jinja, ALongMessageCanBeGoneThroughAsAList) {
  const std::string message = std::string((1 << 20) - 1, 'a') + "z";
  const char* source = "{% for part in m %}{% if part['type'] == 'image' %}I{% endif %}{% endfor %}{{ m | last }}";
  EXPECT_EQ(jinja::render(source, {{"m", message}}, jinja::kMostSteps, message.size()), "z");
}

}  // namespace
}  // namespace planish::text
