// Pixels are compared with Pillow's in tests/cli/test_images.py.

#include "io/media/image.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "io/media/exif.h"
#include "io/media/imagenet.h"

namespace planish::io {
namespace {

using namespace std::string_view_literals;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

constexpr std::string_view kTurnedJpeg =
    "\xFF\xD8\xFF\xE1\x00\x22"
    "Exif\0\0"
    "MM\0*\0\0\0\x08"
    "\0\x01"
    "\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
    "\0\0\0\0"sv;

TEST(Image, IsRecognisedByContent) {
  EXPECT_TRUE(is_image(bytes_of(kTurnedJpeg)));
  EXPECT_TRUE(is_image(bytes_of("P6 1 1 255 rgb")));
  EXPECT_TRUE(is_image(bytes_of("RIFF....WEBPVP8L")));
  EXPECT_FALSE(is_image({}));
  EXPECT_FALSE(is_image(bytes_of("\x93NUMPY")));
  // Safetensors files whose header lengths spell "BM" and "P6".
  EXPECT_FALSE(is_image(bytes_of("BM\0\0\0\0\0\0{\"data\":{\"dtype\":\"F32\"}}"sv)));
  EXPECT_FALSE(is_image(bytes_of("P6\0\0\0\0\0\0{\"data\":{\"dtype\":\"F32\"}}"sv)));
}

TEST(Image, DamagedExifDataIsReadWithinBounds) {
  ASSERT_TRUE(exif_orientation(bytes_of(kTurnedJpeg)).transpose);
  constexpr std::size_t kValueOffset = 31;
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    // An allocation of the exact size, for AddressSanitizer to guard.
    std::vector<char> file(kTurnedJpeg.begin(), kTurnedJpeg.begin() + 1 + (random() % kValueOffset));
    EXPECT_FALSE(exif_orientation(std::as_bytes(std::span(file))).transpose);
    file[random() % file.size()] = static_cast<char>(random());
    exif_orientation(std::as_bytes(std::span(file)));
  }
}

TEST(Image, ExplainsARecipeThatCannotWork) {
  for (const ImageRecipe& recipe : {ImageRecipe{.crop_fraction = 0}, {.crop_fraction = 1.5}, {.std = {1, 0, 1}}}) {
    try {
      load_image("unread.png", 8, 8, recipe);
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find("must"), std::string_view::npos) << error.what();
    }
  }
}

TEST(ImageNet, NamesEveryClassInOrder) {
  const std::span<const std::string_view> names = imagenet_class_names();
  ASSERT_EQ(names.size(), 1000U);
  EXPECT_TRUE(names[0].starts_with("tench"));
  EXPECT_EQ(names[281], "tabby, tabby cat");
  EXPECT_TRUE(names[999].starts_with("toilet tissue"));
}

}  // namespace
}  // namespace planish::io
