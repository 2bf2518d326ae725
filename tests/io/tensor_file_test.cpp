#include <gtest/gtest.h>

#include "io/tensors/formats.h"
#include "scratch_folder.h"

namespace planish::io {
namespace {

const std::vector<NamedTensor> kTensors{{"bias", HostTensor::of<std::int8_t>(ElementType::i8, {3}, {7, 8, 9})},
                                        {"weight", HostTensor::of<float>(ElementType::f32, {2, 2}, {1, 2, 3, 4})}};

TensorFile sample_file() {
  TensorFile file;
  file.name = "sample";
  for (const auto& [name, tensor] : kTensors) file.add({name, tensor});
  return file;
}

template <class Work>
FormatError error_from(Work work) {
  try {
    work();
  } catch (const FormatError& error) {
    return error;
  }
  throw std::logic_error("expected a FormatError");
}

TEST(TensorFile, AtChecksTheNameAndShape) {
  const TensorFile file = sample_file();
  EXPECT_EQ(file.at("weight", {-1, 2}).load().values<float>()[3], 4);
  EXPECT_EQ(error_from([&] { file.at("wieght", {2, 2}); }).cause(), Cause::unknown_tensor);
  EXPECT_EQ(error_from([&] { file.at("weight", {4}); }).cause(), Cause::wrong_shape);
  const FormatError error = error_from([&] { file.at("weight", {2, 3}); });
  EXPECT_EQ(error.cause(), Cause::wrong_shape);
  EXPECT_EQ(error.path(), "sample");
  EXPECT_EQ(error.tensor(), "weight");
  EXPECT_STREQ(error.what(), "sample: tensor 'weight': wrong shape: expected [2,3], found [2,2]");
}

TEST(TensorFile, CausesAreTyped) {
  const auto cause_of = [](std::string_view bytes) {
    return error_from([&] { open_tensors(Buffer::copy_of(as_bytes(bytes)), "x"); }).cause();
  };
  EXPECT_EQ(cause_of("plain text"), Cause::bad_magic);
  EXPECT_EQ(cause_of("GGUF\x09\x01\x01\x01"), Cause::unknown_version);
  EXPECT_EQ(cause_of("GGUF"), Cause::truncated);
  EXPECT_EQ(cause_of("version https://git-lfs.github.com/spec/v1"), Cause::git_lfs_pointer);
  EXPECT_EQ(cause_of("<html>"), Cause::html_page);
  EXPECT_EQ(cause_of(R"({"weight_map": {"w": "shard"}})"), Cause::missing_shard);
  EXPECT_EQ(cause_of(R"({"weight_map": {"w": "../shard"}})"), Cause::unsafe_path);
  EXPECT_EQ(error_from([] { open_tensors("no such file"); }).cause(), Cause::missing_file);
  EXPECT_EQ(error_from([] { format_for("model.txt"); }).cause(), Cause::unknown_file_type);
  EXPECT_EQ(error_from([] { LazyTensor("\xff", HostTensor()); }).cause(), Cause::bad_name);
}

TEST(TensorFile, WhatWeWriteLoadsWithoutACopyAndOutlivesItsFile) {
  const test::ScratchFolder folder;
  for (const char* name : {"x.npz", "x.safetensors", "x.gguf"}) {
    save_tensors(folder / name, kTensors);
    const TensorFile unread = open_tensors(folder / name, {.map = false});
    HostTensor weight;
    {
      const TensorFile file = open_tensors(folder / name);
      weight = file.at("weight").load();
      EXPECT_EQ(file.at("weight").load().buffer().data(), weight.buffer().data()) << name;
    }
    save_tensors(folder / name, {});
    EXPECT_TRUE(load_tensors(folder / name).empty());
    EXPECT_EQ(weight.values<float>()[3], 4);
    EXPECT_EQ(unread.at("weight").load().values<float>()[3], 4);
  }
}

TEST(TensorFile, ACallbackCanCancelASave) {
  const test::ScratchFolder folder;
  const auto cancel = [](const Progress& progress) { return progress.tensors_done < 1; };
  EXPECT_THROW(save_tensors(folder / "x.npz", Format::npz, sample_file(), {.progress = cancel}), Cancelled);
  EXPECT_EQ(folder.entry_count(), 0);
}

}  // namespace
}  // namespace planish::io
