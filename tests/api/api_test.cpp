// The public C++ and C interfaces. Values are tested in depth from Python; these run under the sanitisers too.
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "planish/planish.h"
#include "planish/runtime.h"

namespace planish {
namespace {

class Api : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = std::filesystem::temp_directory_path() / "planish-api-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
    setenv("PLANISH_CACHE_DIR", folder_.c_str(), 1);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path folder_;
};

std::vector<float> elements(const NDArray& x) { return {x.values<float>().begin(), x.values<float>().end()}; }
std::vector<float> elements(const array& x) { return elements(astype(x, float32).ndarray()); }

Model scaled_by(const array& weights) {
  return compile([&](const std::vector<array>& in) { return ArrayList{{"y", in[0] * weights}}; }, {{"x", zeros({2})}});
}

}  // namespace

TEST_F(Api, WeightsByName) {
  const std::vector<float> x{1, 10};
  const std::vector<float> other{5, 6};
  const auto result = [&](const Module& module) { return elements(module({NDArray::view(x, {2})})[0]); };
  Model model = scaled_by(arange(2) + 2.0);
  EXPECT_EQ(elements(model.get_params().at("weight0")), (std::vector<float>{2, 3}));
  EXPECT_THROW(model.load_params({{"weight0", NDArray::view(other, {1, 2})}}), Error);
  EXPECT_EQ(result(model), (std::vector<float>{2, 30}));
  model.load_params({{"weight0", NDArray::view(other, {2})}});
  EXPECT_EQ(result(model), (std::vector<float>{5, 60}));

  model.export_library(folder_ / "m.so", {.params = folder_ / "m.params"});
  Module module = load_module(folder_ / "m.so");
  module.load_params(to_weights(load_file(folder_ / "m.params").arrays));
  EXPECT_EQ(result(module), (std::vector<float>{5, 60}));
  pack({{"weight0", NDArray::view(x, {2})}}, folder_ / "m.so", folder_ / "new.params");
  module.load_params(folder_ / "new.params");
  EXPECT_EQ(result(module), (std::vector<float>{1, 100}));
}

TEST_F(Api, Arrays) {
  const array x = reshape(arange(6), {2, 3});
  EXPECT_EQ((x + 0.5).dtype(), float32);
  EXPECT_EQ(elements(sum(x * 2 - 1, 1)), (std::vector<float>{3, 21}));
  EXPECT_EQ(elements(get_item(x, {Slice{.step = -1}, array({2, 0})})), (std::vector<float>{5, 3, 2, 0}));
  EXPECT_EQ(elements(set_item(x, {x > 2}, -1)), (std::vector<float>{0, 1, 2, -1, -1, -1}));
  EXPECT_EQ(elements(matmul(x, transpose(x))), (std::vector<float>{5, 14, 14, 50}));
  EXPECT_EQ(elements(cumsum(x, 1)), (std::vector<float>{0, 1, 3, 3, 7, 12}));
  EXPECT_EQ(argmax(x).item<int>(), 5);
  EXPECT_EQ(to_string(array(std::complex<float>(1, 2)) * 2), "array(2+4j, dtype=complex64)");
  EXPECT_EQ(elements(random::bernoulli(1.0, Extents{3})), (std::vector<float>{1, 1, 1}));
  EXPECT_THROW(get_item(x, {2}), IndexError);
  EXPECT_THROW(x + ones({2}), Error);
}

TEST_F(Api, LayersAndQuantizedProducts) {
  const array x = reshape(array({2.0F, -2.0F, 4.0F, 4.0F}), {1, 1, 2, 2});
  EXPECT_EQ(elements(fast::rms_norm(x, {}, 0)), (std::vector<float>{1, -1, 1, 1}));
  EXPECT_EQ(elements(fast::scaled_dot_product_attention(x, x, x, 0, {.mask = fast::CausalMask()})),
            (std::vector<float>{2, -2, 3, 1}));
  EXPECT_THROW(fast::rope(x, 4, {.base = 100}), Error);
  // The second product reads the packed copy that the first one made.
  const QuantizedArray w{full({1, 8}, 0x21212121, uint32), full({1, 1}, 2.0), full({1, 1}, -1.0)};
  for (const float value : {1.0F, 3.0F})
    EXPECT_EQ(elements(quantized_matmul(full({64}, value), w)), (std::vector<float>{128 * value}));
}

TEST_F(Api, SavingAndLoading) {
  std::ostringstream stream;
  save_gguf(to_stream(stream), {{"w", transpose(eye(2, 3, 1))}},
            {{"names", std::vector<std::string>{"a", "b"}}, {"n", array(7)}});
  const std::string bytes = stream.str();
  const ArrayFile file = load_file(std::as_bytes(std::span(bytes)));
  EXPECT_EQ(elements(file.arrays.at("w")), (std::vector<float>{0, 0, 1, 0, 0, 1}));
  EXPECT_EQ(std::get<array>(file.metadata.at("n")).item<int>(), 7);

  save(folder_ / "x", arange(3));
  EXPECT_EQ(elements(load(folder_ / "x.npy") * 2), (std::vector<float>{0, 2, 4}));
}

TEST_F(Api, ThreeParts) {
  scaled_by(array({2.0, 3.0}))
      .export_library(folder_ / "m.so", {.graph = folder_ / "m.json", .params = folder_ / "m.params"});
  Module module = load_module(folder_ / "m.so", {.graph = folder_ / "m.json"});
  const std::vector<float> x{1, 10};
  module.set_input("x", NDArray::view(x, {2}));
  EXPECT_THROW(module.run(), Error);
  module.load_params(folder_ / "m.params");
  module.run();
  EXPECT_EQ(elements(module.get_output("y")), (std::vector<float>{2, 30}));
  EXPECT_EQ(module.get_output(0).data, module.get_output("y").data);
  EXPECT_THROW(module.set_input(0, NDArray::empty({3})), Error);
  EXPECT_THROW(module({NDArray{nullptr, float32, {2}}}), Error);
}

TEST_F(Api, FindingLibrariesFromC) {
  scaled_by(ones({2})).export_library(folder_ / "m.so", {.name = "scale", .system_lib = true});
  EXPECT_EQ(planish_system_library("scale"), nullptr);
  EXPECT_NE(std::string(planish_runtime_last_error()).find("'scale'"), std::string::npos);
  EXPECT_EQ(planish_library_open_bytes("text", 4), nullptr);

  planish_library* library = planish_library_open((folder_ / "m.so").c_str());
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(planish_system_library("scale"), planish_library_api(library));
  EXPECT_EQ(planish_system_library_at(0), planish_library_api(library));
  EXPECT_EQ(planish_system_library_at(1), nullptr);
  const Module module = system_lib()["scale"];
  planish_library_close(library);
  EXPECT_EQ(elements(module({array({4.0, 5.0}).ndarray()})[0]), (std::vector<float>{4, 5}));
}

TEST_F(Api, AScheduleOfSeveralStages) {
  const te::Expr n = te::var("n");
  const te::Tensor a = te::placeholder({n, n});
  const te::Tensor product = contrib::cblas::matmul(a, a);
  const te::Tensor shifted =
      te::compute({n, n}, [&](const te::Expr& i, const te::Expr& j) { return product(i, j) + 1; });
  const te::Axis k = te::reduce_axis(0, n);
  const te::Tensor sums = te::compute({n}, [&](const te::Expr& j) { return te::sum(shifted(k, j), {k}); });

  const te::Schedule s = te::create_schedule({sums});
  const auto [j_outer, k_outer, j_inner, k_inner] = s[sums].tile(sums.axis()[0], k, 4, 3);
  s[sums].vectorize(j_inner);
  s[sums].unroll(k_inner);
  s[sums].parallel(j_outer);
  s[shifted].compute_at(s[sums], k_outer);
  EXPECT_THROW(s[sums].parallel(k_outer), Error);
  EXPECT_EQ(elements(call(te::build(s, {a, sums}), {ones({7, 7})})[0]), std::vector<float>(7, 56));
}

TEST_F(Api, Threads) {
  const Model model = scaled_by(array({2.0, 3.0}));
  model.export_library(folder_ / "m.so", {.params = folder_ / "m.params"});
  Module module = load_module(folder_ / "m.so", {.params = folder_ / "m.params"});
  const array shared = arange(2.0) + 1;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 50; ++i) {
        module.load_params(folder_ / "m.params");
        ASSERT_EQ(elements(module({(shared * i).ndarray()})[0]), (std::vector{2.0F * i, 6.0F * i}));
      }
    });
  }
}

}  // namespace planish
