#include "support/gpu_attention_cases.h"

#include <cmath>

#include "base/convert.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/update_cache.h"
#include "ir/layers/attention.h"
#include "ir/layers/rope.h"
#include "support/attention_cases.h"

namespace planish::test {
namespace {

using graph::kPagePositions;
using graph::Value;

struct PagedHeads {
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t depth;
  std::int64_t width;
  ElementType cache;
};

void set_last_input(Case& made, std::int64_t element, float number) {
  HostTensor& tensor = made.inputs.back().tensor;
  const HostTensor scalar = convert(HostTensor::of<float>(ElementType::f32, {}, {number}), tensor.dtype());
  std::copy_n(scalar.buffer().data(), size_of(tensor.dtype()),
              tensor.mutable_data() + element * size_of(tensor.dtype()));
}

/// Causal attention for the last `counts` positions of sequences of `lengths`. Pages are handed out last first, and the
/// key and the value that follow the first sequence are NaN.
ops::AttentionOperands paged_operands(Case& made, const PagedHeads& sizes, const Extents& lengths,
                                      const Extents& counts) {
  const std::int64_t blocks = ceil_div(std::ranges::max(lengths), kPagePositions);
  std::int64_t pages = 0;
  for (const std::int64_t length : lengths) pages += ceil_div(length, kPagePositions);
  Extents sequences;
  Extents ends;
  Extents table;
  for (std::int64_t sequence = 0, page = pages; sequence < std::ssize(lengths); ++sequence) {
    for (std::int64_t block = 0; block < blocks; ++block)
      table.push_back(block * kPagePositions < lengths[sequence] ? --page : -1);
    for (std::int64_t back = counts[sequence]; back-- > 0;) {
      sequences.push_back(sequence);
      ends.push_back(lengths[sequence] - back);
    }
  }
  const std::int64_t rows = std::ssize(ends);
  const std::int64_t stale_head = table[lengths[0] / kPagePositions] * sizes.kv_heads;
  const std::int64_t stale_offset = lengths[0] % kPagePositions;
  ops::AttentionOperands operands{made.input({1, sizes.heads, rows, sizes.depth})};
  operands.keys = made.input({pages, sizes.kv_heads, sizes.depth, kPagePositions}, sizes.cache);
  set_last_input(made, stale_head * sizes.depth * kPagePositions + stale_offset, NAN);
  operands.sequences = integer_input(made, {rows}, sequences);
  operands.block_table = integer_input(made, {std::ssize(lengths), blocks}, table);
  operands.end = integer_input(made, {1, rows}, ends);
  operands.values = made.input({pages, sizes.kv_heads, kPagePositions, sizes.width}, sizes.cache);
  set_last_input(made, (stale_head * kPagePositions + stale_offset) * sizes.width, NAN);
  return operands;
}

void output_scaled(Case& made, const ops::AttentionOperands& operands, double scale) {
  made.output(ops::attention(operands, [&](Value products, const ops::Capture&) { return products * scale; }));
}

void output_masked(Case& made, const ops::AttentionOperands& operands, Value mask) {
  made.output(ops::attention(operands, [&](Value x, const ops::Capture& capture) { return x + capture(mask); }));
}

void decoding(Case& made) {
  output_scaled(made, paged_operands(made, {2, 2, 128, 128, ElementType::f16}, {150}, {1}), 0.5);
  // Eleven parts, some of which see nothing.
  ops::AttentionOperands split = paged_operands(made, {3, 1, 20, 12, ElementType::f32}, {2590, 3}, {1, 1});
  split.begin = integer_input(made, {1, 2}, {301, 3});
  split.sinks = made.input({3});
  output_masked(made, split, made.input({split.most_keys()}));
  output_scaled(made, paged_operands(made, {8, 1, 64, 64, ElementType::bf16}, {5, 400}, {2, 1}), 0.5);
}

void prompts(Case& made) {
  ops::AttentionOperands large = paged_operands(made, {1, 1, 128, 128, ElementType::f16}, {90, 20}, {70, 3});
  // Queries far beyond the range of f16.
  large.queries = large.queries * 1e7;
  output_scaled(made, large, 5e-8);
  ops::AttentionOperands window = paged_operands(made, {3, 1, 24, 40, ElementType::f16}, {200}, {30});
  // Only the last ten queries see this value, in the second page of the four.
  set_last_input(made, (kPagePositions + 190 % kPagePositions) * 40 + 3, INFINITY);
  window.begin = window.end - 70;
  output_scaled(made, window, 2);
  ops::AttentionOperands dense{made.input({2, 1, 20, 64}), made.input({2, 1, 75, 64}, ElementType::f16),
                               made.input({2, 1, 75, 64}, ElementType::f16)};
  output_masked(made, dense, made.input({20, 75}));
}

/// Rows that see no key, only scores of minus infinity, only the lowest scores, a NaN and an infinity.
void undefined_rows(Case& made, ops::UndefinedRows kind) {
  for (const std::int64_t rows : {6, 9}) {
    ops::AttentionOperands operands = paged_operands(made, {1, 1, 4, 4, ElementType::f16}, {500}, {rows});
    Extents begins(rows, 0);
    begins[0] = 500;
    operands.begin = integer_input(made, {1, rows}, begins);
    operands.undefined_rows = kind;
    const Value bias = made.input({rows, 512});
    const std::span<float> biases = made.inputs.back().tensor.mutable_values<float>();
    std::ranges::fill(biases.subspan(512, 512), -INFINITY);
    std::ranges::fill(biases.subspan(1024, 512), std::numeric_limits<float>::lowest());
    biases[3 * 512 + 300] = NAN;
    biases[4 * 512 + 7] = INFINITY;
    output_masked(made, operands, bias);
  }
}

void free_heads(Case& made) {
  made.sizes = {{"depth", 9}, {"width", 270}};
  ops::AttentionOperands operands{made.input({1, 2, 2, Dim::symbol("depth")}),
                                  made.input({1, 1, 300, Dim::symbol("depth")}),
                                  made.input({1, 1, 300, Dim::symbol("width")}, ElementType::f16)};
  operands.begin = integer_input(made, {1, 2}, {5, 290});
  output_scaled(made, operands, 2);
}

void cached_layer(Case& made) {
  made.sizes = {{"n", 3}};
  const Dim count = Dim::symbol("n");
  const layers::SequenceRows rows = ops::sequence_rows(*made.graph, count);
  const Value all = made.input({count, 8 * 16});
  const auto heads = [&](std::int64_t first, std::int64_t number) {
    return ops::reshape(ops::slice(all, 1, first * 16, number * 16), {count, number, 16});
  };
  const layers::RopeTables tables{made.input({count, 1, 8}), made.input({count, 1, 8})};
  made.output(layers::cached_attention("layer", layers::rope(heads(0, 4), tables), layers::rope(heads(4, 2), tables),
                                       heads(6, 2), rows, {}));
}

void wide_rows(Case& made) {
  for (const std::int64_t length : {576, 4096, 9000}) {
    const Value x = made.input({3, length});
    made.output(x * made.weight({length}) / ops::sum(x * x, {1}));
  }
  made.output(ops::softmax(made.input({5, 1030}), {1}));
  made.output(ops::update_cache(made.input({2, 7, 16}, ElementType::f16), made.input({2, 3, 16}, ElementType::f16),
                                integer_input(made, {2}, {1, 6}), 1, 7, ops::CacheUpdate::circular));
}

std::function<Case(DeviceKind)> on_any_device(const std::function<void(Case&)>& build) {
  return [=](DeviceKind) {
    Case made(1);
    build(made);
    return made;
  };
}

}  // namespace

std::vector<GpuCase> attention_kernel_cases() {
  const auto undefined = [](ops::UndefinedRows kind) {
    return on_any_device([=](Case& made) { undefined_rows(made, kind); });
  };
  return {
      {"decoding_attention", on_any_device(decoding), 1e-5, {"split over positions"}},
      {"prompt_attention", on_any_device(prompts), 1e-5, {"attention, tiles of"}},
      {"nan_rows_of_attention", undefined(ops::UndefinedRows::nan)},
      {"zero_rows_of_attention", undefined(ops::UndefinedRows::zero)},
      {"free_heads_of_attention", on_any_device(free_heads), 1e-5, {"a block a row"}},
      {"cached_attention",
       on_any_device(cached_layer),
       1e-5,
       {"add + reshape + div + mul + sub + write_rows + write_rows"}},
      {"wide_rows", on_any_device(wide_rows), 1e-5, {"rows, teams of 256"}},
  };
}

}  // namespace planish::test
