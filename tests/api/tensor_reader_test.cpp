// What is particular to open_tensors in C++ and in C. tests/io/test_open_tensors.py holds its values to the oracles.
#include "planish/tensor_reader.h"

#include <gtest/gtest.h>

#include <cmath>
#include <sstream>

#include "planish/io.h"
#include "planish/tensors.h"

namespace planish {
namespace {

std::string sample_gguf() {
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  std::ostringstream stream;
  save_gguf(to_stream(stream), {{"w", array(NDArray::view(values, {2, 3}))}},
            {{"general.architecture", "toy"},
             {"toy.block_count", array(7)},
             {"toy.scales", array({0.5F, 2.0F})},
             {"large", array(UINT64_MAX)},
             {"tokenizer.ggml.tokens", std::vector<std::string>{"a", std::string("b\0c", 3)}}});
  return stream.str();
}

using OpenFile = std::unique_ptr<planish_tensors, decltype(&planish_tensors_close)>;

OpenFile open_in_c(const std::string& bytes) {
  planish_tensors* file = nullptr;
  EXPECT_EQ(planish_tensors_open_bytes(bytes.data(), bytes.size(), nullptr, &file), PLANISH_OK);
  return {file, planish_tensors_close};
}

TEST(TensorReader, GivesTypedValuesAndErrors) {
  const std::string bytes = sample_gguf();
  const TensorReader file = open_tensors(std::as_bytes(std::span(bytes)));
  const HeaderValues settings = file.hyperparameters();
  EXPECT_EQ(settings.at("block_count").integer(), 7);
  EXPECT_EQ(settings.at("block_count").real(), 7);
  EXPECT_EQ(settings.at("scales").items().at(0).real(), 0.5);
  EXPECT_THROW(settings.at("scales").integer(), Error);
  EXPECT_EQ(file.find("w")->shape, (Extents{2, 3}));
  EXPECT_EQ(file.find("x"), nullptr);
  EXPECT_EQ(file.get("w", {.shape = Extents{-1, 3}}).ndarray().values<float>()[5], 6);
  try {
    file.get("w", {.shape = Extents{}});
    ADD_FAILURE() << "a matrix passed for a scalar";
  } catch (const FormatError& error) {
    EXPECT_EQ(name_of(error.cause()), "wrong_shape");
    EXPECT_EQ(error.tensor(), "w");
  }
  EXPECT_THROW(open_tensors(std::as_bytes(std::span(bytes)), {.progress = [](const Progress&) { return false; }}),
               Cancelled);
}

TEST(TensorsInC, TheHeaderIsPlainData) {
  const OpenFile file = open_in_c(sample_gguf());
  const planish_tensors_info& info = *planish_tensors_describe(file.get());
  EXPECT_EQ(info.version, 3);
  ASSERT_EQ(info.num_tensors, 1);
  EXPECT_STREQ(info.tensors[0]->type, "f32");
  EXPECT_EQ(info.tensors[0]->shape[1], 3);

  const planish_value* values = nullptr;
  std::size_t count = 0;
  ASSERT_EQ(planish_tensors_metadata(file.get(), &values, &count), PLANISH_OK);
  std::map<std::string, planish_value> by_key;
  for (const planish_value& value : std::span(values, count)) by_key[value.key] = value;
  EXPECT_STREQ(by_key.at("general.architecture").text, "toy");
  EXPECT_EQ(by_key.at("large").kind, PLANISH_VALUE_UNSIGNED);
  EXPECT_EQ(static_cast<std::uint64_t>(by_key.at("large").integer), UINT64_MAX);
  ASSERT_EQ(by_key.at("toy.scales").length, 2);
  EXPECT_EQ(by_key.at("toy.scales").items[1].real, 2);

  const planish_token* tokens = nullptr;
  ASSERT_EQ(planish_tensors_vocabulary(file.get(), &tokens, &count), PLANISH_OK);
  ASSERT_EQ(count, 2);
  EXPECT_EQ(std::string(tokens[1].text, tokens[1].length), std::string("b\0c", 3));
  EXPECT_TRUE(std::isnan(tokens[1].score));
}

TEST(TensorsInC, ATensorIsCheckedAndOutlivesItsFile) {
  OpenFile file = open_in_c(sample_gguf());
  const Extents shape{3, 2};
  const planish_tensor* tensor = nullptr;
  EXPECT_EQ(planish_tensors_get(file.get(), "w", 2, shape.data(), PLANISH_AS_VALUES, &tensor),
            PLANISH_INVALID_ARGUMENT);
  const planish_tensors_error& error = *planish_tensors_last_error();
  EXPECT_EQ(error.cause, PLANISH_CAUSE_WRONG_SHAPE);
  EXPECT_STREQ(error.cause_name, "wrong_shape");
  EXPECT_STREQ(error.path, "the file's bytes");
  EXPECT_STREQ(error.tensor, "w");
  ASSERT_EQ(planish_tensors_get(file.get(), "w", PLANISH_ANY_RANK, nullptr, PLANISH_AS_STORED, &tensor), PLANISH_OK);
  file.reset();
  EXPECT_EQ(tensor->shape[0], 2);
  EXPECT_EQ(static_cast<const float*>(tensor->data)[5], 6);
  planish_tensors_release(tensor);
}

TEST(TensorsInC, MistakesAndCancellationAreStatuses) {
  const std::string bytes = sample_gguf();
  planish_tensors* file = nullptr;
  planish_tensors_options options = PLANISH_TENSORS_DEFAULTS;
  const auto open = [&] { return planish_tensors_open_bytes(bytes.data(), bytes.size(), &options, &file); };
  options.progress = [](void*, const planish_progress* event) { return event->stage == PLANISH_DONE ? 1 : 0; };
  EXPECT_EQ(open(), PLANISH_CANCELLED);
  options.progress = [](void*, const planish_progress*) -> int { throw Error("from the callback"); };
  EXPECT_EQ(open(), PLANISH_INVALID_ARGUMENT);
  EXPECT_STREQ(planish_tensors_last_error()->message, "from the callback");
  options = {};
  EXPECT_EQ(open(), PLANISH_INVALID_ARGUMENT);
  EXPECT_EQ(planish_tensors_open("", nullptr, &file), PLANISH_INVALID_ARGUMENT);
  EXPECT_EQ(planish_tensors_last_error()->cause, PLANISH_CAUSE_MISSING_FILE);
  EXPECT_EQ(planish_tensors_open(nullptr, nullptr, &file), PLANISH_INVALID_ARGUMENT);
  EXPECT_STREQ(planish_tensors_last_error()->message, "path is NULL");
  EXPECT_EQ(planish_tensors_last_error()->cause, PLANISH_CAUSE_NONE);
  EXPECT_EQ(file, nullptr);
}

}  // namespace
}  // namespace planish
