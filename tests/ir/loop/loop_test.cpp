#include <gtest/gtest.h>

#include "base/error.h"
#include "ir/loop/builder.h"

namespace planish::loop {
namespace {

const PrimExpr kData = variable("data", Type::pointer_to(ElementType::f32));

Function function_of(Builder& builder) {
  return {"f", {{kSession, Type::pointer_to(ElementType::u8)}, {"data", kData.type()}, {"n", {}}}, builder.finish()};
}

}  // namespace

TEST(Loop, BuilderDropsWhatIsDecided) {
  Builder builder;
  builder.for_each("never", 0, [&](const Dim& i) { builder.store(kData, i, literal({ElementType::f32}, 1)); });
  builder.for_each("once", 1, [&](const Dim& row) {
    builder.for_each("i", 4, [&](const Dim& i) {
      builder.branch(in_range(i, 4),
                     [&] { builder.store(kData, ramp(row + i * 8, 1, 8), literal({ElementType::f32}, 2)); });
      builder.branch(less(i, Dim::symbol("n")), [&] { builder.return_status(i); });
    });
  });
  const Function function = function_of(builder);
  verify(function);
  EXPECT_EQ(print_definition(function), R"(($session: u8*, data: f32*, n: i64):
  for i.0 in [0, 4):
    data[ramp(8*i.0, 1, 8)] = f32x8(2)
    if less(i.0, n):
      return i.0
)");
}

TEST(Loop, VerifierRefusesANameOutOfScope) {
  Builder builder;
  Dim escaped;
  builder.for_each("i", 4, [&](const Dim& i) { escaped = i; });
  builder.store(kData, escaped, literal({ElementType::f32}, 0));
  EXPECT_THROW(verify(function_of(builder)), InternalError);
}

TEST(Loop, VerifierRefusesARegisterSharedBetweenThreads) {
  Builder builder;
  const PrimExpr sum = builder.mutable_variable(literal({ElementType::f32}, 0));
  builder.for_threads("i", 4, [&](const Dim& i, const Dim&) { builder.assign(sum, sum + load(kData, i)); });
  EXPECT_THROW(verify(function_of(builder)), InternalError);
}

TEST(Loop, TypesMustMatch) {
  EXPECT_THROW(literal({ElementType::f32}, 1) + literal({ElementType::f64}, 1), InternalError);
  Builder builder;
  builder.store(kData, Dim(0), literal({ElementType::i32}, 0));
  EXPECT_THROW(verify(function_of(builder)), InternalError);
}

}  // namespace planish::loop
