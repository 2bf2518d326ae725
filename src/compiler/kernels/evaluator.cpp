#include "compiler/kernels/evaluator.h"

#include "base/convert.h"
#include "compiler/kernels/activations.h"
#include "compiler/kernels/shuffled_load.h"
#include "compiler/kernels/vector_instructions.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Reduction;
using graph::Value;
using loop::PrimExpr;

namespace {

const std::string kLane = "$lane";

/// True if a symbol differs from lane to lane. The lane's number does, and so do positions that were read from memory.
bool is_vector(const std::string& symbol) { return symbol.starts_with(kLane); }

bool differs_by_lane(const Dim& index) {
  std::set<std::string> symbols;
  index.collect_symbols(symbols);
  return std::ranges::any_of(symbols, is_vector);
}

PrimExpr as_literal(Value scalar) {
  const HostTensor tensor = precompute(scalar);
  if (is_float(tensor.dtype()))
    return loop::literal({tensor.dtype()}, convert(tensor, ElementType::f64).values<double>()[0]);
  return loop::integer_literal({tensor.dtype()}, convert(tensor, ElementType::i64).values<std::int64_t>()[0]);
}

/// True for an iota that lies along one axis of `value`, whose other axes have extent 1.
bool is_iota_along_axis(Value value) {
  const Value source = value.is(ops::kReshape) ? value.node().inputs[0] : value;
  return source.is(ops::kIota) && std::ranges::count(value.shape(), Dim(1)) == value.rank() - 1;
}

}  // namespace

Dim Lanes::lane() const { return width == 1 ? Dim(0) : Dim::symbol(kLane, {0, width - 1}); }

PrimExpr Lanes::mask() const {
  if (provably_at_most(width, active)) return {};
  return loop::less(loop::ramp(loop::integer_literal({ElementType::i32}, 0), 1, width),
                    loop::cast(active, ElementType::i32));
}

void for_each_vector(loop::Builder& builder, const Dim& length, int width,
                     const std::function<void(const Dim&, const Lanes&)>& body) {
  const Dim whole = length / width;
  builder.for_each("vector", whole, [&](const Dim& vector) { body(vector * width, {width, width}); });
  const Dim rest = length % width;
  builder.branch(loop::less(Dim(0), rest), [&] { body(whole * width, {width, rest}); });
}

void for_each_in_tasks(loop::Builder& builder, const Dim& count, std::int64_t per_task,
                       const loop::Builder::ThreadedBody& body) {
  builder.for_threads("task", ceil_div(count, per_task), [&](const Dim& task, const Dim& worker) {
    builder.for_range("row", task * per_task, min((task + 1) * per_task, count),
                      [&](const Dim& row) { body(row, worker); });
  });
}

Dim as_index(loop::Builder& builder, const PrimExpr& number) {
  const std::string name = builder.fresh_name(number.lanes() > 1 ? kLane : "position");
  builder.define(name, number);
  return Dim::symbol(name);
}

int reduction_width(const Kernel& kernel, const Dim& length) {
  constexpr int kChains = 4;
  const int wide = kChains * kernel.lanes();
  const bool pays = length % wide == 0 || kernel.typical(length) >= std::int64_t{kChains} * wide;
  return pays ? wide : kernel.lanes();
}

bool outgrows_l2(const Kernel& kernel) {
  const Value result = kernel.result();
  return 4 * kernel.typical(product(result.shape())) * size_of(result.dtype()) > kernel.target().l2_bytes;
}

std::vector<std::pair<PrimExpr, Dim>> epilogue_places(Kernel& kernel, const Shape& index) {
  const Value result = kernel.result();
  std::set<Value> operands;
  for (const graph::Node* node : kernel.group().nodes) {
    if (node->op->kind != graph::OpKind::elementwise) continue;
    std::ranges::copy_if(node->inputs, std::inserter(operands, operands.end()), [&](Value input) {
      return input.stage() == graph::ValueStage::run && input.shape() == result.shape() && !kernel.computes(input);
    });
  }
  std::vector<std::pair<PrimExpr, Dim>> places{{kernel.output().pointer, kernel.output().at(index)}};
  for (const Value operand : operands) places.push_back(kernel.locate(operand, index));
  return places;
}

void prefetch_epilogue(Kernel& kernel, const Shape& index, const Dim& count) {
  for (const auto& [pointer, offset] : epilogue_places(kernel, index)) {
    for (std::int64_t i = 0; i < count.bounds().high; i += kCacheLineBytes / size_of(pointer.type().element))
      kernel.builder().prefetch(loop::address(pointer, offset + i));
  }
}

PrimExpr Evaluator::number(const Dim& index) {
  if (!differs_by_lane(index)) return index;
  const std::optional<Dim> stride = index.stride_along(kLane);
  const Dim first = index.substitute(kLane, 0);
  if (stride && stride->is_constant() && !differs_by_lane(first))
    return loop::ramp(first, stride->constant(), lanes_.width);
  return loop::expand(index, [&](const std::string& name) {
    return name == kLane ? loop::ramp(Dim(0), 1, lanes_.width)
                         : loop::variable(name, {ElementType::i64, is_vector(name) ? lanes_.width : 1});
  });
}

Dim Evaluator::read_clamped(Value numbers, const Shape& at, const Dim& low, const Dim& high) {
  return index(loop::maximum(loop::minimum(read(numbers, at), high), low));
}

PrimExpr Evaluator::element_index(const Dim& position, bool force_vector) {
  const PrimExpr index = force_vector ? loop::splat(number(position), lanes_.width) : number(position);
  if (index.lanes() > 1 && (index->op != loop::Op::ramp || index->integer != 1)) ++scattered_accesses_;
  return index;
}

PrimExpr Evaluator::fetch(Value value, const Shape& index) {
  if (value.stage() == graph::ValueStage::constant && product(value.shape()) == 1 && value.dtype() != ElementType::c64)
    return as_literal(value);
  // Counting is faster than loading, above all where loads would wait behind a stream of stores.
  if (is_iota_along_axis(value)) {
    const PrimExpr counted = number(dot(index, dense_strides(value.shape())));
    if (counted.lanes() == 1 || counted->op == loop::Op::ramp) return counted;
  }
  const auto [pointer, position] = kernel_.locate(value, index);
  return load(pointer, position);
}

void Evaluator::store(const PrimExpr& pointer, const Dim& position, const PrimExpr& value) {
  builder_.store(pointer, element_index(position, true), value, lanes_.mask());
}

PrimExpr Evaluator::load(const PrimExpr& pointer, const Dim& position) {
  if (kernel_.target().has_gpu()) {
    const PrimExpr where = element_index(position, guard_.lanes() > 1);
    const PrimExpr tail = where.lanes() > 1 ? lanes_.mask() : PrimExpr();
    return loop::load(pointer, where, tail ? loop::both(guard_, tail) : guard_);
  }
  if (position.depends_on(kLane) && position.stride_along(kLane) != Dim(1) && guard_.known_truth() == true &&
      !differs_by_lane(position.substitute(kLane, 0))) {
    const auto position_of = [&](int lane) { return position.substitute(kLane, lane); };
    constexpr int kFewStretches = 4;
    if (const PrimExpr shuffled = load_by_shuffling(builder_, pointer, lanes_, position_of, kFewStretches))
      return shuffled;
    // Shuffling more stretches still beats a gather, but counts as one, since another order of the loops may beat both.
    if (const PrimExpr shuffled = load_by_shuffling(builder_, pointer, lanes_, position_of, 2 * kFewStretches)) {
      ++scattered_accesses_;
      return shuffled;
    }
  }
  PrimExpr where = element_index(position, guard_.lanes() > 1);
  const PrimExpr tail = where.lanes() > 1 ? lanes_.mask() : PrimExpr();
  if (where->op == loop::Op::ramp && where->integer == 1) {
    const PrimExpr first = where->operands[0];
    const std::int64_t bytes = size_of(pointer.type().element);
    for (std::int64_t line = 0; prefetch_bytes > 0 && line < where.lanes() * bytes; line += kCacheLineBytes)
      builder_.prefetch(loop::address(pointer, first + Dim((prefetch_bytes + line) / bytes)), true);
    // Some CPUs do not prefetch for loads under a mask.
    constexpr std::int64_t kAhead = 512;
    if (!kernel_.anchor() && guard_.lanes() > 1) builder_.prefetch(loop::address(pointer, first + Dim(kAhead)));
    // A row of padding may lie on an unmapped page, where a masked load is slow, and under qemu 7 faults.
    if (!row_guard_.known_truth()) where = loop::ramp(loop::select(row_guard_, first, Dim(0)), 1, where.lanes());
  }
  const PrimExpr mask = tail ? loop::both(guard_, tail) : guard_;
  if (differs_by_lane(position.substitute(kLane, 0))) return gather(kernel_.target(), builder_, pointer, where, mask);
  return loop::load(pointer, where, mask);
}

PrimExpr Evaluator::compute(const graph::Node& node, const Shape& index) {
  if (node.op->kind == graph::OpKind::view) return read(node.inputs[0], node.op->source_index(node, index));
  if (const PrimExpr activation = fast_activation(kernel_, *this, node, index)) return activation;
  if (node.op == &ops::kCast && node.types[0].dtype == ElementType::f16) {
    if (const PrimExpr halves = narrow_to_f16(kernel_.target(), read(node.inputs[0], index))) return halves;
  }
  // In low precision, epilogues are a large share of the time and their last bit does not matter, so they may be
  // cheaper.
  if (kernel_.options().precision == ElementType::f32 || kernel_.options().exact)
    return node.op->element(node, *this, index);
  if (node.op == &ops::kCast && node.types[0].dtype == ElementType::bf16 && kernel_.target().narrows_to_bf16()) {
    const PrimExpr wide = read(node.inputs[0], index);
    if (wide.type() == loop::Type{ElementType::f32, kernel_.lanes()}) return loop::narrow_to_bf16(wide);
  }
  if (node.op == &ops::kAdd && node.inputs[0].is(ops::kMul) && kernel_.computes(node.inputs[0]) &&
      !kernel_.substitutes.contains(node.inputs[0])) {
    const PrimExpr left = read(node.inputs[0].node().inputs[0], index);
    const PrimExpr right = read(node.inputs[0].node().inputs[1], index);
    return loop::multiply_add(left, right, read(node.inputs[1], index));
  }
  return node.op->element(node, *this, index);
}

PrimExpr Evaluator::evaluate(Value value, const Shape& index) {
  if (kernel_.substitutes.contains(value)) return kernel_.substitutes.at(value)(*this, index);
  return kernel_.computes(value) ? compute(value.node(), index) : fetch(value, index);
}

PrimExpr Evaluator::read(Value value, const Shape& position) {
  const Shape index = ops::broadcast_index(value.shape(), position);
  for (const auto& [known_index, known] : computed_[value]) {
    if (known_index == index) return known;
  }
  const PrimExpr result = builder_.let(evaluate(value, index));
  computed_[value].emplace_back(index, result);
  return result;
}

PrimExpr Evaluator::in_scope(const Lanes& lanes, const PrimExpr& guard,
                             const std::function<PrimExpr(Evaluator&)>& body) {
  Evaluator inner(kernel_, lanes, builder_);
  inner.guard_ = guard;
  inner.row_guard_ = row_guard_;
  const PrimExpr result = body(inner);
  scattered_accesses_ += inner.scattered_accesses_;
  return result;
}

PrimExpr Evaluator::read_or(Value value, const Shape& index, const PrimExpr& otherwise) {
  PrimExpr inside = loop::boolean(true);
  PrimExpr row_inside = row_guard_;
  for (int axis = 0; axis < value.rank(); ++axis) {
    PrimExpr test = loop::in_range(index[axis], value.dim(axis));
    if (!test.known_truth() && differs_by_lane(index[axis])) {
      test =
          loop::less(loop::cast(number(index[axis]), ElementType::u64), loop::cast(value.dim(axis), ElementType::u64));
    }
    inside = loop::both(inside, test);
    if (test.lanes() == 1) row_inside = loop::both(row_inside, test);
  }
  if (const auto truth = inside.known_truth()) return *truth ? read(value, index) : otherwise;
  inside = builder_.let(inside, "inside");
  const auto read_inside = [&](Evaluator& inner) {
    inner.row_guard_ = row_inside;
    return inner.read(value, index);
  };
  return loop::select(inside, in_scope(lanes_, loop::both(guard_, inside), read_inside), otherwise);
}

std::ptrdiff_t Evaluator::count_row_axes(const Shape& extents, const Term& term) {
  const Lanes lanes{kernel_.lanes(), kernel_.lanes()};
  std::ptrdiff_t count = std::ssize(extents) - 1;
  for (; count > 0; --count) {
    loop::Builder discarded;
    Evaluator probe(kernel_, lanes, discarded);
    const auto split = extents.begin() + count - 1;
    term(probe, joined(unflatten(Dim::symbol("row."), {extents.begin(), split}),
                       unflatten(Dim::symbol("column.") + lanes.lane(), {split, extents.end()})));
    if (probe.scattered_accesses() > 0) break;
  }
  return count;
}

PrimExpr Evaluator::reduce(Reduction kind, ElementType dtype, const Shape& extents, const Term& term) {
  // If the result is not a vector, the lanes are free to run along the last reduced axes.
  const bool across_lanes = lanes_.width == 1 && kind != Reduction::product && !kernel_.target().has_gpu();
  const auto split = across_lanes ? extents.begin() + count_row_axes(extents, term) : extents.end();
  const Shape column_axes(split, extents.end());
  const Dim length = product(column_axes);
  const int width = across_lanes ? reduction_width(kernel_, length) : lanes_.width;
  // Unaligned loads from L2 are slow without prefetching, which costs nothing beside the arithmetic of a maximum.
  const bool prefetches = across_lanes && kind == Reduction::max;
  const auto new_total = [&](int lanes) {
    return builder_.mutable_variable(identity_of(kind, {dtype, lanes}), "total");
  };
  const auto add_term = [&](const PrimExpr& total, const Shape& position, const Lanes& lanes) {
    PrimExpr next = in_scope(lanes, guard_, [&](Evaluator& inner) {
      if (prefetches) inner.prefetch_bytes = 16 * kCacheLineBytes;
      return term(inner, position);
    });
    if (const PrimExpr mask = across_lanes ? lanes.mask() : PrimExpr())
      next = loop::select(mask, next, identity_of(kind, total.type()));
    builder_.assign(total, combine(kind, total, next));
  };
  PrimExpr total = new_total(width);
  if (!across_lanes) {
    builder_.for_each_index("r", extents, [&](const Shape& position) { add_term(total, position, lanes_); });
    return total;
  }
  // A maximum may take its terms in any order, so a free length ends in single registers rather than under a wide mask.
  const int narrow = kind == Reduction::max && !length.is_constant() ? kernel_.lanes() : width;
  const PrimExpr rest = narrow < width ? new_total(narrow) : total;
  builder_.for_each_index("r", {extents.begin(), split}, [&](const Shape& row) {
    const auto add_part = [&](const PrimExpr& to, const Dim& start, const Dim& count) {
      for_each_vector(builder_, count, to.lanes(), [&](const Dim& first, const Lanes& lanes) {
        add_term(to, joined(row, unflatten(start + first + lanes.lane(), column_axes)), lanes);
      });
    };
    const Dim in_wide = narrow < width ? length / width * width : length;
    add_part(total, 0, in_wide);
    if (narrow < width) add_part(rest, in_wide, length % width);
  });
  if (kind == Reduction::sum) return loop::horizontal_add(total);
  if (narrow == width) return loop::horizontal_max(total);
  for (int first = 0; first < width; first += narrow)
    builder_.assign(rest, combine(kind, rest, loop::shuffle({total}, narrow, [&](int lane) { return first + lane; })));
  return loop::horizontal_max(rest);
}

void Evaluator::store_result(const Shape& index) {
  const PrimExpr value = read(kernel_.result(), index);
  const View& output = kernel_.output();
  store(output.pointer, output.at(index), value);
}

void Evaluator::assume(Value value, const Shape& index, const PrimExpr& elements) {
  computed_[value].emplace_back(ops::broadcast_index(value.shape(), index), elements);
}

void Evaluator::finish_anchor(Shape index, const PrimExpr& values, const Lanes& lanes) {
  lanes_ = lanes;
  index.back() += lanes.lane();
  assume(kernel_.anchor()->output(), index, values);
  store_result(index);
}

}  // namespace planish::kernels
