#include "compiler/kernels/kernel.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

namespace {

bool meets(const View& view, const Shape& shape, Kernel::Need need) {
  if (need != Kernel::Need::dense) return need == Kernel::Need::any_strides || view.strides.back() == 1;
  // The stride of an axis of extent 1 means nothing.
  return ops::broadcast_index(shape, view.strides) == ops::broadcast_index(shape, dense_strides(shape));
}

}  // namespace

Kernel::Kernel(const KernelOptions& options, Storage& storage, Materialize materialize, Value result,
               const Placement& place, const passes::Group& group)
    : options_(options),
      storage_(storage),
      materialize_(std::move(materialize)),
      result_(result),
      fused_(group.nodes.begin(), group.nodes.end()),
      group_(group),
      output_{parameter_for(place.start), 0, place.strides} {}

std::int64_t Kernel::plentiful(const Dim& rows) const {
  constexpr std::int64_t kFewestFreeRows = 48;

  if (rows.is_constant()) return typical(rows);
  const auto is_guessed = [&](const auto& size) { return size.second != 1 && rows.depends_on(size.first); };
  const std::uint64_t count = std::max(typical(rows), kFewestFreeRows);
  // The factors of a guess mean nothing, and real lengths are most often multiples of a power of two.
  return static_cast<std::int64_t>(
      std::ranges::any_of(result_.graph().typical_sizes(), is_guessed) ? std::bit_ceil(count) : count);
}

std::string Kernel::layer() const {
  const graph::Node& node = *anchor();
  return fmt::format("{} {}{}, {} nodes to {}", node.op->name,
                     join(node.inputs, " by ", [](Value input) { return input.type().str(); }),
                     node.has(graph::kWindowAttr) ? ", " + graph::print(node.get(graph::kWindowAttr)) : "",
                     group_.nodes.size(), name_of(result_.dtype()));
}

std::size_t Kernel::choose_among(std::string_view knob, const std::vector<int>& codes) {
  KnobChoice choice{std::string(knob), codes[0], {}};
  std::ranges::copy_if(codes, std::back_inserter(choice.values),
                       [&](int code) { return std::ranges::count(choice.values, code) == 0; });
  const auto tuned = options_.tuning.find(options_.tuning.contains(kEveryLayer) ? kEveryLayer : layer());
  if (tuned != options_.tuning.end() && tuned->second.contains(choice.name) &&
      std::ranges::count(codes, tuned->second.at(choice.name)) > 0)
    choice.chosen = tuned->second.at(choice.name);
  if (choice.values.size() > 1) knobs_.push_back(choice);
  return std::ranges::find(codes, choice.chosen) - codes.begin();
}

PrimExpr Kernel::parameter_for(const Address& address) {
  for (const auto& [known, pointer] : parameters_) {
    if (known.buffer.kind == address.buffer.kind && known.buffer.index == address.buffer.index &&
        known.offset == address.offset) {
      return pointer;
    }
  }
  const PrimExpr pointer =
      loop::variable(fmt::format("${}", parameters_.size()), loop::Type::pointer_to(address.dtype));
  parameters_.emplace_back(address, pointer);
  return pointer;
}

const Address* Kernel::address_of(const PrimExpr& pointer) const {
  for (const auto& [address, known] : parameters_) {
    if (pointer->op == loop::Op::variable && known->name == pointer->name) return &address;
  }
  return nullptr;
}

bool Kernel::is_aligned(const PrimExpr& pointer) const {
  const Address* address = address_of(pointer);
  return target().has_gpu() && address && address->offset * size_of(address->dtype) % loop::kWidestAccess == 0;
}

bool Kernel::is_constant(const PrimExpr& pointer) const {
  const Address* address = address_of(pointer);
  return target().has_gpu() && address && address->buffer.kind == BufferId::Kind::weight;
}

std::pair<PrimExpr, Dim> Kernel::locate(Value value, const Shape& index) {
  if (const Placement* place = storage_.find(value)) return {parameter_for(place->start), dot(index, place->strides)};
  const graph::Node& view = value.node();
  PLANISH_CHECK(view.op->kind == graph::OpKind::view);
  return locate(view.inputs[0], view.op->source_index(view, index));
}

std::optional<View> Kernel::strided_view(Value value) {
  Shape index;
  for (const Dim& extent : value.shape()) {
    const std::int64_t last =
        extent.is_constant() ? std::max<std::int64_t>(extent.constant() - 1, 0) : Interval::kHighest;
    index.push_back(Dim::symbol(fmt::format("axis.{}", index.size()), {0, last}));
  }
  const auto [pointer, position] = locate(value, index);
  View view{pointer, position, {}};
  for (const Dim& axis : index) {
    const std::optional<Dim> stride = position.stride_along(*axis.symbol_name());
    if (!stride) return std::nullopt;
    view.strides.push_back(*stride);
    view.offset = view.offset.substitute(*axis.symbol_name(), 0);
  }
  if (value.rank() > 0 && value.dim(-1) == 1) view.strides.back() = 1;
  return view;
}

View Kernel::operand(Value value, Need need) {
  std::optional<View> view = strided_view(value);
  if (!view || !meets(*view, value.shape(), need)) {
    materialize_(value);
    view = strided_view(value);
  }
  PLANISH_CHECK(view.has_value());
  return *view;
}

PrimExpr Kernel::scratch(const Dim& count, const Dim& worker, ElementType dtype) {
  if (worker.is_constant()) return scratch(graph::TensorType{dtype, {count}});
  return scratch_of_threads(count, dtype)(worker);
}

std::function<PrimExpr(const Dim&)> Kernel::scratch_of_threads(const Dim& count, ElementType dtype) {
  Dim pitch = round_up(count, kCacheLineBytes / size_of(dtype));
  PrimExpr all;
  if (count.is_constant()) {
    all = parameter_for(storage_.allocate_for_each_thread({dtype, {pitch}}));
    pitch = Dim::symbol(kThreadPitch) / size_of(dtype);
  } else {
    all = scratch(graph::TensorType{dtype, {Dim::symbol(kThreads), pitch}});
  }
  return [=, this](const Dim& worker) { return builder_.let(loop::address(all, worker * pitch), "scratch"); };
}

PrimExpr Kernel::zeros(std::int64_t count, ElementType dtype) {
  return locate(ops::filled(result_.graph(), dtype, {count}, 0), {0}).first;
}

loop::Function Kernel::finish(Step& step) {
  loop::Function function{.parameters = {{loop::kSession, loop::Type::pointer_to(ElementType::u8)}},
                          .body = builder_.finish()};
  if (!knobs_.empty()) step.layer = layer();
  step.knobs = knobs_;
  std::set<std::string> unbound = loop::free_variables(function.body);
  unbound.erase(loop::kSession);
  for (const auto& [address, pointer] : parameters_) {
    if (!unbound.erase(pointer->name)) continue;
    function.parameters.push_back({pointer->name, pointer.type(), is_aligned(pointer), is_constant(pointer)});
    step.addresses.push_back(address);
  }
  for (const std::string& size : unbound) {
    function.parameters.push_back({size, {ElementType::i64}});
    step.sizes.push_back(size);
  }
  return function;
}

}  // namespace planish::kernels
