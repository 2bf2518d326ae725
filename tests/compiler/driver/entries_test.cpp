// Several graphs in one library, over one set of weights and one session's state.
#include <nlohmann/json.hpp>

#include "compiler/driver/small_model.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/graph/sequences.h"

extern "C" int use_two_entries(const planish_api* api, const planish_model* model, planish_session* session);

namespace planish::test {
namespace {

/// The model that two_entries.c describes.
struct EncoderAndDecoder {
  static constexpr std::int64_t kWidth = 16;

  explicit EncoderAndDecoder(float factor = 2, bool shares_weights = true) {
    std::vector<float> matrix(kWidth * kWidth);
    for (std::int64_t i = 0; i < kWidth; ++i) matrix[i * kWidth + (i + 1) % kWidth] = factor;
    const auto read = [matrix] { return HostTensor::of(ElementType::f32, {kWidth, kWidth}, matrix); };
    const graph::Loader shared(read);
    const auto project = [&](graph::Graph& graph) {
      return ops::matmul(graph.add_input("x", {ElementType::f32, {Dim::symbol("n"), kWidth}}),
                         ops::parameter(graph, "w", ElementType::f32, {kWidth, kWidth},
                                        shares_weights ? shared : graph::Loader(read)));
    };
    const auto state = [](graph::Graph& graph, const char* name) {
      return ops::declare_state(graph, name, graph::StatePool::slots, {ElementType::f32, {kWidth}});
    };
    const graph::Value encoded = project(encoder);
    const graph::Value slot = encoder.add_input("slot", {ElementType::i64, {1}});
    ops::commit_state(ops::write_rows(state(encoder, "memory"), ops::sum(encoded, {0}), {slot}));

    const graph::Value projected = project(decoder);
    const ops::SequenceRows rows = ops::sequence_rows(decoder, projected.dim(0));
    const graph::Value slots = ops::gather(ops::sequence_slots(rows), rows.sequences);
    const graph::Value h = state(decoder, "h");
    const graph::Value next = ops::gather(h, slots) / 2 + projected + ops::gather(state(decoder, "memory"), slots);
    ops::commit_state(ops::write_rows(h, next, {slots}));
    ops::check(ops::less(next, 1000), "h is too large");
    decoder.add_output("h", next);
  }

  compiler::EntryGraphs entries() const { return compiler::EntryGraphs({{"encode", &encoder}, {"decode", &decoder}}); }

  graph::Graph encoder;
  graph::Graph decoder;
};

TEST(Entries, AnEncoderAndADecoderShareRecurrentStateInC) {
  const EncoderAndDecoder model;
  for (const char* target : {"native", "opencl"}) {
    const run::Library library(compiler::compile(model.entries(), {{find_target(target)}}).library);
    for (const std::uint32_t flags : {0U, std::uint32_t{PLANISH_SESSION_SEPARATE_BUFFERS}}) {
      const run::Session session(library, 2, flags);
      EXPECT_EQ(use_two_entries(&library.api(), library.model(), session.handle()), 0)
          << "that line of two_entries.c failed on " << target << ": " << library.api().last_error();
    }
  }
}

TEST(Entries, TheSanitisersSeeTheRuntimeServeThem) {
  const run::Library library(compiler::compile(EncoderAndDecoder().entries(), {}).library);
  const InstrumentedModel loaded(library);
  planish_api api = loaded.api;
  // Generated code reports a refusal to the library's own copy of the runtime.
  static const char* (*generated_error)() = nullptr;
  generated_error = library.api().last_error;
  api.last_error = [] {
    static std::string both;
    return (both = std::string(planish_rt_last_error()) + generated_error()).c_str();
  };
  planish_session* session = nullptr;
  ASSERT_EQ(api.session_create(loaded.model, nullptr, &session), PLANISH_OK);
  EXPECT_EQ(use_two_entries(&api, loaded.model, session), 0) << api.last_error();
  api.session_destroy(session);
}

TEST(Entries, IdenticalWeightsAndKernelsAreThereOnce) {
  const Case first = small_model();
  const compiler::Artifact one = compiler::compile(*first.graph, {});
  const compiler::Artifact two =
      compiler::compile(compiler::EntryGraphs({{"a", first.graph.get()}, {"b", first.graph.get()}}), {});
  const auto description = nlohmann::json::parse(two.description);
  EXPECT_EQ(description.at("weight_bytes"), nlohmann::json::parse(one.description).at("weight_bytes"));
  EXPECT_EQ(description.at("entries").at(1).at("steps").size(), one.steps.size());
  EXPECT_NE(two.header_text.find("Entry 1, \"b\""), std::string::npos);
  const run::Library library(two.library);
  run::Session session(library);
  session.select_entry("b");
  EXPECT_LT(error_of_run(session, first, first.inputs), 1e-5);

  const graph::GraphPtr optimized = compiler::optimize(*first.graph);
  compiler::EntryBodies bodies;
  for (const char* name : {"a", "b"})
    bodies.push_back({name, optimized.get(), compiler::lower_for_each_cpu(*optimized, compiler::Options().code)});
  const std::size_t kernels = bodies[0].programs[0].kernels.size();
  share_kernels(bodies);
  EXPECT_EQ(bodies[0].programs[0].kernels.size() + bodies[1].programs[0].kernels.size(), kernels);
}

TEST(Entries, TheRecipeCoversThemAll) {
  const compiler::Options separate{.separate_parameters = true};
  const auto description =
      nlohmann::ordered_json::parse(compiler::compile(EncoderAndDecoder().entries(), separate).description);
  const EncoderAndDecoder retrained(3);
  const compiler::Artifact expected = compiler::compile(retrained.entries(), separate);
  AtomicFile file(expected.files->path("packed"));
  EXPECT_THROW(compiler::pack(EncoderAndDecoder(3, false).entries(), description, file), UserError);
  EXPECT_THROW(compiler::pack(retrained.encoder, description, file), UserError);
  compiler::pack(retrained.entries(), description, file);
  file.commit();
  EXPECT_TRUE(
      std::ranges::equal(map_file(expected.files->path("packed")).bytes(), map_file(expected.parameters).bytes()));
}

TEST(Entries, MustAgreeOnAStateAndDifferInName) {
  const EncoderAndDecoder model;
  graph::Graph other;
  other.add_output("h", ops::declare_state(other, "h", graph::StatePool::slots, {ElementType::f32, {3}}));
  EXPECT_THROW(compiler::compile(compiler::EntryGraphs({{"a", &model.decoder}, {"b", &other}}), {}), UserError);
  EXPECT_THROW(compiler::compile(compiler::EntryGraphs({{"a", &model.decoder}, {"a_batch", &model.encoder}}), {}),
               UserError);
}

}  // namespace
}  // namespace planish::test
