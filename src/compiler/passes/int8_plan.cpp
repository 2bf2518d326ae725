#include <cfloat>

#include "compiler/passes/int8.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/arithmetic.h"

namespace planish::passes {

using namespace graph;

namespace {

std::unique_ptr<OperandCoding> int8_coding(const Int8Layers& layers, bool is_calibrated) {
  return is_calibrated ? calibrated_int8_coding(layers.ranges, layers.weight_bits)
                       : dynamic_int8_coding(layers.weight_bits);
}

/// Codes each operand as the plan says. The caller leaves out the operands that stay in f32.
class PlannedCoding final : public OperandCoding {
 public:
  PlannedCoding(const Int8Layers& layers, const Int8Plan& plan)
      : plan_(plan), narrow_(int8_coding(layers, plan.is_calibrated)), dynamic_(int8_coding(layers, false)) {}

  Value encode(const LowPrecisionOperand& operand, Value source, const std::set<Value>& exclusive) override {
    return coding_of(operand).encode(operand, source, exclusive);
  }
  Value decode(const LowPrecisionOperand& operand, Value codes) override {
    return coding_of(operand).decode(operand, codes);
  }
  Value multiply(const LowPrecisionOperand& operand, const Node& product, Value codes, Value weights) override {
    return coding_of(operand).multiply(operand, product, codes, weights);
  }

 private:
  OperandCoding& coding_of(const LowPrecisionOperand& operand) {
    if (plan_.wide_operands.contains(operand.number)) return *wide_;
    return plan_.dynamic_operands.contains(operand.number) ? *dynamic_ : *narrow_;
  }

  const Int8Plan& plan_;
  std::unique_ptr<OperandCoding> narrow_;
  std::unique_ptr<OperandCoding> dynamic_;
  std::unique_ptr<OperandCoding> wide_ = bf16_coding();
};

Value switched(std::size_t number, Value narrow, Value wide) {
  const Value switches = wide.graph().inputs().back().value;
  return ops::select(ops::pick(switches, 0, static_cast<std::int64_t>(number)), narrow, wide);
}

class SwitchedCoding final : public OperandCoding {
 public:
  explicit SwitchedCoding(std::unique_ptr<OperandCoding> narrow) : narrow_(std::move(narrow)) {}

  Value encode(const LowPrecisionOperand& operand, Value source, const std::set<Value>& /*exclusive*/) override {
    sources_[operand.number] = source;
    return narrow_->encode(operand, source, {});
  }
  Value decode(const LowPrecisionOperand& operand, Value codes) override {
    return switched(operand.number, narrow_->decode(operand, codes), sources_.at(operand.number));
  }
  Value multiply(const LowPrecisionOperand& operand, const Node& product, Value codes, Value weights) override {
    const Value wide = viewed(sources_.at(operand.number), views_between(operand.source, product.inputs[0]));
    return switched(operand.number, narrow_->multiply(operand, product, codes, weights),
                    with_inputs(product, {wide, weights}));
  }

 private:
  std::unique_ptr<OperandCoding> narrow_;
  std::map<std::size_t, Value> sources_;
};

/// Each row of the table has its own scale.
Value look_up_in_int8(const Node& lookup, const std::vector<Value>& inputs) {
  const auto [levels, scale] = round_weights(inputs[0], {inputs[0].rank() - 1}, 8, 1);
  const Value codes = with_inputs(lookup, {ops::cast(levels, ElementType::i8), inputs[1]});
  return ops::cast(codes, ElementType::f32) * with_inputs(lookup, {scale, inputs[1]});
}

using LookupRule = std::function<Value(std::size_t number, const Node& old, const std::vector<Value>& inputs)>;

GraphPtr rewrite_lookups(const Graph& graph, const LookupRule& rule) {
  const std::vector<const Node*> lookups = find_table_lookups(graph);
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) {
    const auto found = std::ranges::find(lookups, &old);
    return found == lookups.end() ? Value() : rule(found - lookups.begin(), old, inputs);
  });
}

}  // namespace

std::vector<const Node*> find_table_lookups(const Graph& graph) {
  // A shorter row gains little beside its scale, and a smaller table is no burden.
  constexpr std::int64_t kShortestRow = 16;
  constexpr std::int64_t kSmallestTable = 4096;
  std::vector<const Node*> lookups = live_nodes(graph);
  std::erase_if(lookups, [](const Node* node) {
    if (node->op != &ops::kTake || node->stage != ValueStage::run) return true;
    const Value table = node->inputs[0];
    return table.stage() == ValueStage::run || table.dtype() != ElementType::f32 ||
           node->get(kAxisAttr) == table.rank() - 1 || node->inputs[1].dim(-1) != 1 ||
           !provably_at_most(kShortestRow, table.dim(-1)) || !provably_at_most(kSmallestTable, product(table.shape()));
  });
  return lookups;
}

bool has_finite_table(const Node& lookup) { return ops::is_within(lookup.inputs[0], -FLT_MAX, FLT_MAX); }

GraphPtr apply_int8_plan(const Graph& graph, const Int8Layers& layers, const Int8Plan& plan) {
  std::vector<LowPrecisionOperand> coded = layers.operands;
  std::erase_if(coded, [&](const LowPrecisionOperand& operand) {
    const auto wide = plan.wide_operands.find(operand.number);
    return wide != plan.wide_operands.end() && wide->second == ElementType::f32;
  });
  PlannedCoding coding(layers, plan);
  GraphPtr multiplied = multiply_in_low_precision(graph, coded, coding);
  if (plan.narrow_tables.empty()) return multiplied;
  return rewrite_lookups(*multiplied, [&](std::size_t number, const Node& old, const std::vector<Value>& inputs) {
    if (!plan.narrow_tables.contains(number)) return Value();
    return look_up_in_int8(old, {ops::bounded(inputs[0], -FLT_MAX, FLT_MAX), inputs[1]});
  });
}

GraphPtr switch_int8_layers(const Graph& graph, const Int8Layers& layers, bool is_calibrated) {
  SwitchedCoding coding(int8_coding(layers, is_calibrated));
  return rewrite_lookups(*multiply_in_low_precision(graph, layers.operands, coding),
                         [&](std::size_t number, const Node& old, const std::vector<Value>& inputs) {
                           return switched(layers.operands.size() + number, look_up_in_int8(old, inputs),
                                           with_inputs(old, inputs));
                         });
}

}  // namespace planish::passes
