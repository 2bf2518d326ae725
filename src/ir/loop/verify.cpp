#include <unordered_map>

#include "base/error.h"
#include "ir/loop/stmt.h"

namespace planish::loop {
namespace {

/// Walks a block with its scopes. Checks each use of a name that it saw defined, and collects the others.
class ScopeChecker {
 public:
  void define(const std::string& name, Type type, bool is_mutable = false) {
    if (!variables_.emplace(name, ScopedVariable{type, is_mutable, threaded_depth_}).second) {
      throw InternalError("'{}' is defined twice", name);
    }
    defined_.push_back(name);
  }

  void check(const Block& block) {
    const std::size_t mark = defined_.size();
    for (const Stmt& statement : block) std::visit([&](const auto& node) { check(node); }, statement.node);
    forget_since(mark);
  }

  std::set<std::string> undefined;

 private:
  struct ScopedVariable {
    Type type;
    bool is_mutable;
    int threaded_depth;
  };

  void forget_since(std::size_t mark) {
    for (; defined_.size() > mark; defined_.pop_back()) variables_.erase(defined_.back());
  }

  void use(const std::string& name, Type type) {
    const auto found = variables_.find(name);
    if (found == variables_.end()) {
      undefined.insert(name);
    } else if (found->second.type != type) {
      throw InternalError("'{}' is {} but is used as {}", name, found->second.type.str(), type.str());
    } else if (found->second.is_mutable && found->second.threaded_depth != threaded_depth_) {
      throw InternalError("the mutable '{}' is shared between threads", name);
    }
  }

  void check(const PrimExpr& expr) {
    if (!expr) return;
    if (expr->op == Op::variable) use(expr->name, expr.type());
    std::set<std::string> symbols;
    expr->integer.collect_symbols(symbols);
    for (const std::string& symbol : symbols) use(symbol, {ElementType::i64});
    for (const PrimExpr& operand : expr->operands) check(operand);
  }

  void check(const Let& let) {
    check(let.value);
    define(let.name, let.value.type(), let.is_mutable);
  }

  void check(const Assign& assign) {
    check(assign.value);
    use(assign.name, assign.value.type());
    const auto found = variables_.find(assign.name);
    if (found != variables_.end() && !found->second.is_mutable) throw InternalError("'{}' is not mutable", assign.name);
  }

  void check(const Store& store) {
    for (const PrimExpr& operand : {store.pointer, store.index, store.value, store.mask}) check(operand);
    if (store.value.type() != Type{store.pointer.type().element, store.index.lanes()}) {
      throw InternalError("a {} is stored through {}", store.value.type().str(), store.pointer.str());
    }
  }

  void check(const Prefetch& prefetch) { check(prefetch.address); }
  void check(const Fence& fence) {
    for (const PrimExpr& held : fence.held) check(held);
  }

  void check(const For& loop) {
    check(loop.begin);
    check(loop.end);
    const std::size_t mark = defined_.size();
    const bool threaded = loop.binding == Binding::threads;
    if (threaded) {
      if (threaded_depth_++ > 0) throw InternalError("the threaded loop '{}' is inside another", loop.variable);
      use(kSession, Type::pointer_to(ElementType::u8));
      define(loop.worker, {ElementType::i64});
    }
    define(loop.variable, {ElementType::i64});
    check(loop.body);
    forget_since(mark);
    if (threaded) --threaded_depth_;
  }

  void check(const Launch& launch) {
    for (const Dim& extent : launch.extents) check(extent);
    const std::size_t mark = defined_.size();
    if (threaded_depth_++ > 0) throw InternalError("a launch is inside another, or in a threaded loop");
    use(kSession, Type::pointer_to(ElementType::u8));
    for (const std::string& name : launch.names) define(name, {ElementType::i64});
    for (const LocalArray& array : launch.arrays) define(array.name, Type::pointer_to(array.dtype));
    check(launch.body);
    forget_since(mark);
    --threaded_depth_;
  }

  void check(const Barrier& /*barrier*/) {}

  void check(const DeviceCall& call) {
    for (const PrimExpr& updated : call.updated) check(Assign{updated->name, updated});
    for (const PrimExpr& argument : call.arguments) check(argument);
  }

  void check(const If& branch) {
    check(branch.condition);
    PLANISH_CHECK(branch.condition.type() == Type{ElementType::boolean});
    check(branch.then);
    check(branch.otherwise);
  }

  void check(const Return& exit) {
    check(exit.status);
    PLANISH_CHECK(threaded_depth_ == 0 && exit.status.type() == Type{ElementType::i64});
  }

  std::unordered_map<std::string, ScopedVariable> variables_;
  std::vector<std::string> defined_;
  int threaded_depth_ = 0;
};

}  // namespace

void verify(const Function& function) {
  ScopeChecker checker;
  for (const Parameter& parameter : function.parameters) checker.define(parameter.name, parameter.type);
  checker.check(function.body);
  if (!checker.undefined.empty()) {
    throw InternalError("{} uses '{}' out of scope", function.name, *checker.undefined.begin());
  }
}

std::set<std::string> free_variables(const Block& block) {
  ScopeChecker checker;
  checker.check(block);
  return checker.undefined;
}

}  // namespace planish::loop
