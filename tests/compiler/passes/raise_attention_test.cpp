#include "compiler/passes/passes.h"
#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using graph::Value;

namespace {

graph::GraphPtr raised(const graph::Graph& graph) { return passes::raise_attention(graph, false); }

Value products_of(Value queries, Value keys) {
  return ops::matmul(queries, ops::move_axis(keys, keys.rank() - 1, keys.rank() - 2));
}

}  // namespace

TEST(RaiseAttention, ElementwiseNodesBecomeTheModifier) {
  Case made(1);
  const Value x = made.input({2, 3, 5, 4});
  const Value mask = made.input({2, 1, 1, 5}) * 9;
  made.output(ops::matmul(ops::softmax(products_of(x, x) / 2 + mask, {3}), x));
  EXPECT_TRUE(rewrites(raised, made, R"(
    %in0: f32[2,3,5,4] = input
    %in1: f32[2,1,1,5] = input
    %0: f32[2,1,1,5] = mul(%in1, 9)
    %1: f32[2,3,4,5] = transpose(%in0, order=[0,1,3,2])
    %2: f32[2,3,5,5] = matmul(%in0, %1)
    %3: f32[2,3,5,5] = div(%2, 2)
    %4: f32[2,3,5,5] = add(%3, %0)
    %5: f32[2,3,5,1] = reduce(%4, kind=max)
    %6: f32[2,3,5,5] = sub(%4, %5)
    %7: f32[2,3,5,5] = exp(%6)
    %8: f32[2,3,5,1] = reduce(%7, kind=sum)
    %9: f32[2,3,5,5] = div(%7, %8)
    %10: f32[2,3,5,4] = matmul(%9, %in0)
    output out0 = %10
  )",
                       R"(
    %in0: f32[2,3,5,4] = input
    %in1: f32[2,1,1,5] = input
    %0: f32[2,1,1,5] = mul(%in1, 9)
    %1: f32[2,3,5,4] = attention(%in0, %in0, %in0, %0) {
      %products: f32[2,3,5,5] = input
      %captured0: f32[2,1,1,5] = input
      %2: f32[2,3,5,5] = div(%products, 2)
      %3: f32[2,3,5,5] = add(%2, %captured0)
      yield %3
    }
    output out0 = %1
  )",
                       1e-6));
}

TEST(RaiseAttention, AScaleOnQueriesThatAreCutOutMovesToTheScores) {
  Case made(7);
  const Value all = made.input({1, 2, 5, 8});
  const Value keys = ops::slice(all, 3, 4, 4);
  made.output(ops::matmul(ops::softmax(products_of(ops::slice(all, 3, 0, 4) * 0.5, keys), {3}), keys));
  EXPECT_TRUE(rewrites(raised, made, R"(
    %in0: f32[1,2,5,8] = input
    %0: f32[1,2,5,4] = slice(%in0, starts=[0,0,0,4], steps=[1,1,1,1])
    %1: f32[1,2,5,4] = slice(%in0, starts=[0,0,0,0], steps=[1,1,1,1])
    %2: f32[1,2,5,4] = mul(%1, 0.5)
    %3: f32[1,2,4,5] = transpose(%0, order=[0,1,3,2])
    %4: f32[1,2,5,5] = matmul(%2, %3)
    %5: f32[1,2,5,1] = reduce(%4, kind=max)
    %6: f32[1,2,5,5] = sub(%4, %5)
    %7: f32[1,2,5,5] = exp(%6)
    %8: f32[1,2,5,1] = reduce(%7, kind=sum)
    %9: f32[1,2,5,5] = div(%7, %8)
    %10: f32[1,2,5,4] = matmul(%9, %0)
    output out0 = %10
  )",
                       R"(
    %in0: f32[1,2,5,8] = input
    %0: f32[1,2,5,4] = slice(%in0, starts=[0,0,0,4], steps=[1,1,1,1])
    %1: f32[1,2,5,4] = slice(%in0, starts=[0,0,0,0], steps=[1,1,1,1])
    %2: f32[1,2,5,4] = attention(%1, %0, %0) {
      %products: f32[1,2,5,5] = input
      %3: f32[1,2,5,5] = mul(%products, 0.5)
      yield %3
    }
    output out0 = %2
  )",
                       1e-6));
}

TEST(RaiseAttention, ADecodeStepCopiesNeitherThePastNorRepeatedHeads) {
  Case made(2);
  const Value queries = made.input({1, 6, 1, 4});
  const auto cached = [&] {
    const Value past = made.input({1, 2, 7, 4});
    const Value all = ops::concat({past, made.input({1, 2, 1, 4})}, 2);
    return ops::reshape(ops::broadcast(ops::with_axis(all, 2), {1, 2, 3, 8, 4}), {1, 6, 8, 4});
  };
  const Value weights = ops::softmax(ops::matmul(queries, ops::transpose(cached(), {0, 1, 3, 2}) * 0.5), {3});
  made.output(ops::matmul(ops::select(ops::is_nan(weights), 0, weights), cached()));
  EXPECT_TRUE(rewrites(raised, made, R"(
    %in0: f32[1,6,1,4] = input
    %in1: f32[1,2,7,4] = input
    %in2: f32[1,2,1,4] = input
    %in3: f32[1,2,7,4] = input
    %in4: f32[1,2,1,4] = input
    %0: f32[1,2,8,4] = concat(%in1, %in2, axis=2)
    %1: f32[1,2,1,8,4] = reshape(%0)
    %2: f32[1,2,3,8,4] = broadcast(%1)
    %3: f32[1,6,8,4] = reshape(%2)
    %4: f32[1,6,4,8] = transpose(%3, order=[0,1,3,2])
    %5: f32[1,6,4,8] = mul(%4, 0.5)
    %6: f32[1,6,1,8] = matmul(%in0, %5)
    %7: f32[1,6,1,1] = reduce(%6, kind=max)
    %8: f32[1,6,1,8] = sub(%6, %7)
    %9: f32[1,6,1,8] = exp(%8)
    %10: f32[1,6,1,1] = reduce(%9, kind=sum)
    %11: f32[1,6,1,8] = div(%9, %10)
    %12: bool[1,6,1,8] = equal(%11, %11)
    @13: bool[] = constant(value={1})
    @14: bool[1,1,1,1] = reshape(@13)
    %15: bool[1,6,1,8] = xor(%12, @14)
    %16: f32[1,6,1,8] = select(%15, 0, %11)
    %17: f32[1,2,8,4] = concat(%in3, %in4, axis=2)
    %18: f32[1,2,1,8,4] = reshape(%17)
    %19: f32[1,2,3,8,4] = broadcast(%18)
    %20: f32[1,6,8,4] = reshape(%19)
    %21: f32[1,6,1,4] = matmul(%16, %20)
    output out0 = %21
  )",
                       R"(
    %in0: f32[1,6,1,4] = input
    %in1: f32[1,2,7,4] = input
    %in2: f32[1,2,1,4] = input
    %in3: f32[1,2,7,4] = input
    %in4: f32[1,2,1,4] = input
    %0: f32[1,6,1,4] = attention(%in0, %in2, %in4, %in1, %in3, undefined_rows=zero, with="past_keys past_values") {
      %products: f32[1,6,1,8] = input
      %1: f32[1,6,1,8] = mul(%products, 0.5)
      yield %1
    }
    output out0 = %0
  )",
                       1e-6));
}

TEST(RaiseAttention, MergedBatchAndHeadsComeApart) {
  Case made(3);
  const Value x = ops::reshape(made.input({2, 3, 5, 4}), {6, 5, 4});
  const Value scores = ops::reshape(products_of(x, x), {2, 3, 5, 5}) + made.input({2, 1, 5, 5});
  made.output(ops::matmul(ops::softmax(ops::reshape(scores, {6, 5, 5}), {2}), x));
  EXPECT_TRUE(rewrites(raised, made, R"(
    %in0: f32[2,3,5,4] = input
    %in1: f32[2,1,5,5] = input
    %0: f32[6,5,4] = reshape(%in0)
    %1: f32[6,4,5] = transpose(%0, order=[0,2,1])
    %2: f32[6,5,5] = matmul(%0, %1)
    %3: f32[2,3,5,5] = reshape(%2)
    %4: f32[2,3,5,5] = add(%3, %in1)
    %5: f32[6,5,5] = reshape(%4)
    %6: f32[6,5,1] = reduce(%5, kind=max)
    %7: f32[6,5,5] = sub(%5, %6)
    %8: f32[6,5,5] = exp(%7)
    %9: f32[6,5,1] = reduce(%8, kind=sum)
    %10: f32[6,5,5] = div(%8, %9)
    %11: f32[6,5,4] = matmul(%10, %0)
    output out0 = %11
  )",
                       R"(
    %in0: f32[2,3,5,4] = input
    %in1: f32[2,1,5,5] = input
    %0: f32[2,3,5,4] = attention(%in0, %in0, %in0, %in1) {
      %products: f32[2,3,5,5] = input
      %captured0: f32[2,1,5,5] = input
      %1: f32[6,5,5] = reshape(%products)
      %2: f32[2,3,5,5] = reshape(%1)
      %3: f32[2,3,5,5] = add(%2, %captured0)
      yield %3
    }
    %4: f32[6,5,4] = reshape(%0)
    output out0 = %4
  )",
                       1e-6));
}

TEST(RaiseAttention, WeightsThatAreRoundedToF16StayInF32UnlessTheCodeIsExact) {
  Case made(5);
  const Value x = made.input({1, 3, 5, 4});
  const Value rounded = ops::cast(ops::softmax(products_of(x, x), {3}), ElementType::f16);
  const Value weights = ops::cast(ops::reshape(rounded, {3, 5, 5}), ElementType::f32);
  made.output(ops::matmul(weights, ops::reshape(x, {3, 5, 4})));
  const std::string spelled_out = R"(
    %in0: f32[1,3,5,4] = input
    %0: f32[1,3,4,5] = transpose(%in0, order=[0,1,3,2])
    %1: f32[1,3,5,5] = matmul(%in0, %0)
    %2: f32[1,3,5,1] = reduce(%1, kind=max)
    %3: f32[1,3,5,5] = sub(%1, %2)
    %4: f32[1,3,5,5] = exp(%3)
    %5: f32[1,3,5,1] = reduce(%4, kind=sum)
    %6: f32[1,3,5,5] = div(%4, %5)
    %7: f16[1,3,5,5] = cast(%6)
    %8: f16[3,5,5] = reshape(%7)
    %9: f32[3,5,5] = cast(%8)
    %10: f32[3,5,4] = reshape(%in0)
    %11: f32[3,5,4] = matmul(%9, %10)
    output out0 = %11
  )";
  EXPECT_TRUE(rewrites(raised, made, spelled_out, R"(
    %in0: f32[1,3,5,4] = input
    %0: f32[1,3,5,4] = attention(%in0, %in0, %in0) {
      %products: f32[1,3,5,5] = input
      yield %products
    }
    %1: f32[3,5,4] = reshape(%0)
    output out0 = %1
  )",
                       0x1p-11));
  EXPECT_TRUE(keeps([](const graph::Graph& graph) { return passes::raise_attention(graph, true); }, made, spelled_out));
}

TEST(RaiseAttention, LeavesWhatIsNotOnlyAttention) {
  const std::vector<std::function<Value(Case&, Value x, Value products)>> spellings{
      [](Case&, Value x, Value products) { return ops::matmul(ops::softmax(products, {0}), x); },
      [](Case&, Value x, Value products) { return ops::matmul(ops::softmax(products, {1}) * x, x); },
      [](Case&, Value x, Value products) {
        const Value is_positive = ops::cast(ops::softmax(products, {1}), ElementType::boolean);
        return ops::matmul(ops::cast(is_positive, ElementType::f32), x);
      },
      [](Case&, Value, Value products) { return ops::matmul(ops::softmax(products, {1}), products); },
      [](Case&, Value x, Value products) {
        return ops::matmul(ops::softmax(products + ops::transpose(products, {1, 0}), {1}), x);
      },
      [](Case& made, Value x, Value products) {
        made.output(ops::softmax(products, {1}));
        return ops::matmul(made.graph->outputs()[0].value, x);
      },
  };
  for (const auto& spelling : spellings) {
    Case made(4);
    const Value x = made.input({4, 4});
    made.output(spelling(made, x, ops::matmul(x, x)));
    EXPECT_TRUE(keeps(raised, made, print(*made.graph)));
  }
}

}  // namespace planish::test
