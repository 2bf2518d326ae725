#pragma once

#include "compiler/kernels/storage.h"
#include "ir/loop/builder.h"

namespace planish::kernels {

/// A tensor in memory, as generated code sees it.
struct View {
  loop::PrimExpr pointer;
  Dim offset;
  Shape strides;

  Dim at(const Shape& index) const { return offset + dot(index, strides); }
  loop::PrimExpr address(const Shape& index) const { return loop::address(pointer, at(index)); }
};

class Evaluator;

/// One kernel under construction: what it computes, and its access to memory.
class Kernel {
 public:
  /// Emits an earlier step that copies a value to a dense buffer.
  using Materialize = std::function<void(graph::Value)>;

  /// Computes `result` into `place`. With an empty group, that is a copy.
  Kernel(const KernelOptions& options, Storage& storage, Materialize materialize, graph::Value result,
         const Placement& place, const passes::Group& group);

  const KernelOptions& options() const { return options_; }
  const Target& target() const { return options_.target; }
  int lanes() const { return target().float_lanes(); }
  loop::Builder& builder() { return builder_; }
  graph::Value result() const { return result_; }
  const View& output() const { return output_; }
  const passes::Group& group() const { return group_; }
  const graph::Node* anchor() const { return group_.anchor; }
  bool computes(graph::Value value) const { return fused_.contains(&value.node()); }
  std::int64_t typical(const Dim& size) const { return result_.graph().typical(size); }
  /// The number of rows to plan a product for. A free batch of 1 must not shrink the tile that larger batches get.
  std::int64_t plentiful(const Dim& rows) const;

  /// The tuner's value for a knob if that is among `others`, and otherwise `usual`.
  template <class T>
  T choose(Knob<T> knob, const std::type_identity_t<T>& usual, const std::vector<std::type_identity_t<T>>& others) {
    std::vector<int> codes{knob_code(usual)};
    for (const T& other : others) codes.push_back(knob_code(other));
    const std::size_t chosen = choose_among(knob.name, codes);
    return chosen == 0 ? usual : others[chosen - 1];
  }

  /// Finds an element of a stored value, or of a view of one.
  std::pair<loop::PrimExpr, Dim> locate(graph::Value value, const Shape& index);

  /// True if a pointer that this kernel takes is a multiple of loop::kWidestAccess on a GPU.
  bool is_aligned(const loop::PrimExpr& pointer) const;
  /// True if it points to weights.
  bool is_constant(const loop::PrimExpr& pointer) const;

  enum class Need : std::uint8_t { any_strides, contiguous_rows, dense };
  /// `value` with plain strides. Has it copied first if it is a view that cannot offer them.
  View operand(graph::Value value, Need need);

  /// Values that a generator has computed itself, and how to read them.
  std::map<graph::Value, std::function<loop::PrimExpr(Evaluator&, const Shape& index)>> substitutes;

  /// Memory for this call alone, aligned to a cache line. With `worker`, each thread has its own.
  loop::PrimExpr scratch(const Dim& count, const Dim& worker = 0, ElementType dtype = ElementType::f32);
  /// Scratch memory of each thread, for use in several loops. The returned function gives the address for a worker.
  std::function<loop::PrimExpr(const Dim&)> scratch_of_threads(const Dim& count, ElementType dtype = ElementType::f32);
  loop::PrimExpr scratch(const graph::TensorType& type) { return parameter_for(storage_.allocate(type).start); }
  loop::PrimExpr import(const graph::Import& import) { return parameter_for(storage_.import(import)); }
  /// At least `count` zeros, for reading in place of padding.
  loop::PrimExpr zeros(std::int64_t count, ElementType dtype = ElementType::f32);

  /// Returns the kernel's function, still unnamed, and sets the arguments of `step`.
  loop::Function finish(Step& step);

 private:
  std::string layer() const;
  /// Records the choice, and returns the position of the tuner's code, or 0 if that is not among `codes`.
  std::size_t choose_among(std::string_view knob, const std::vector<int>& codes);
  loop::PrimExpr parameter_for(const Address& address);
  const Address* address_of(const loop::PrimExpr& pointer) const;
  std::optional<View> strided_view(graph::Value value);

  const KernelOptions& options_;
  Storage& storage_;
  Materialize materialize_;
  graph::Value result_;
  std::set<const graph::Node*> fused_;
  const passes::Group& group_;
  loop::Builder builder_;
  std::vector<std::pair<Address, loop::PrimExpr>> parameters_;
  View output_;
  std::vector<KnobChoice> knobs_;
};

/// The base of the classes that write a part of a kernel's body.
class KernelWriter {
 protected:
  explicit KernelWriter(Kernel& kernel) : kernel_(kernel), builder_(kernel.builder()), lanes_(kernel.lanes()) {}

  Kernel& kernel_;
  loop::Builder& builder_;
  int lanes_;  ///< Of a CPU's vector of f32.
};

}  // namespace planish::kernels
