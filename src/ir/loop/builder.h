#pragma once

#include <functional>

#include "ir/loop/stmt.h"

namespace planish::loop {

/// Appends statements to a function's body, and simplifies as it goes: loops that run once or never, and branches that
/// are decided, leave no trace. Each name it makes holds a dot, so none can clash with a model's sizes.
class Builder {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(const Dim& index)>;
  using ThreadedBody = std::function<void(const Dim& index, const Dim& worker)>;

  Builder();

  /// Evaluates `value` once, here.
  PrimExpr let(const PrimExpr& value, std::string_view hint = "t");
  /// Evaluates an index once, here. The result is a new symbol with the same bounds.
  Dim let_index(const Dim& value, std::string_view hint = "i");
  /// Defines a name that the caller chose.
  void define(const std::string& name, const PrimExpr& value);
  PrimExpr mutable_variable(const PrimExpr& initial, std::string_view hint = "v");
  void assign(const PrimExpr& target, const PrimExpr& value);

  void store(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& value, const PrimExpr& mask = {});
  void prefetch(const PrimExpr& address, bool into_l1 = false);
  void fence(std::vector<PrimExpr> held = {});
  void return_status(const PrimExpr& status);

  void for_range(std::string_view hint, const Dim& begin, const Dim& end, const LoopBody& body);
  void for_each(std::string_view hint, const Dim& count, const LoopBody& body) { for_range(hint, 0, count, body); }
  /// Nested loops over every index of `shape`, in row-major order.
  void for_each_index(std::string_view hint, const Shape& shape, const std::function<void(const Shape&)>& body);
  void for_threads(std::string_view hint, const Dim& count, const ThreadedBody& body);
  void branch(const PrimExpr& condition, const Body& then, const Body& otherwise = {});

  /// `body` gets the position on each of the six axes.
  void launch(const Shape& extents, const std::function<void(const Shape& position)>& body, LaunchTraits traits = {});
  void launch(const Dim& blocks, std::int64_t threads,
              const std::function<void(const Dim& block, const Dim& thread)>& body, LaunchTraits traits = {});
  bool is_in_launch() const { return arrays_.has_value(); }
  /// Uninitialised, and in scope for the whole launch.
  PrimExpr array(ElementType dtype, std::int64_t count, LocalArray::Scope scope);
  void barrier(bool covers_all_memory = false);
  void call_on_device(DeviceCall call);

  /// Appends what another builder made.
  void splice(const Block& block);

  std::string fresh_name(std::string_view hint);
  Block finish();

 private:
  Block collect(const Body& body);
  template <class Node>
  void append(Node node) {
    open_blocks_.back().push_back({std::move(node)});
  }

  std::vector<Block> open_blocks_;
  std::optional<std::vector<LocalArray>> arrays_;  ///< Of the open launch.
  int num_names_ = 0;
};

}  // namespace planish::loop
