#include "compiler/codegen/gpu/outline.h"

#include "base/error.h"
#include "base/text.h"
#include "runtime/gpu/driver.h"

namespace planish::codegen {
namespace {

using loop::PrimExpr;

/// Adds the pointers that `block` stores through, and those that they were computed from.
void collect_written(const loop::Block& block, std::set<std::string>& written) {
  for (std::size_t i = block.size(); i-- > 0;) {
    std::visit(loop::Overloaded{
                   [&](const loop::Store& store) { written.insert(base_of(store.pointer)); },
                   [&](const loop::Let& let) {
                     if (written.contains(let.name)) written.insert(base_of(let.value));
                   },
                   [&](const loop::For& loop) { collect_written(loop.body, written); },
                   [&](const loop::If& branch) {
                     collect_written(branch.then, written);
                     collect_written(branch.otherwise, written);
                   },
                   [](const auto&) {},
               },
               block[i].node);
  }
}

/// `block` without the pointers of its stores, so that a pointer that is left is read or passed on.
loop::Block without_stored_pointers(loop::Block block) {
  for (loop::Stmt& statement : block) {
    if (auto* store = std::get_if<loop::Store>(&statement.node); store && store->pointer->op == loop::Op::variable)
      store->pointer = loop::variable("$stored", store->pointer.type());
    if (auto* loop = std::get_if<loop::For>(&statement.node))
      loop->body = without_stored_pointers(std::move(loop->body));
    if (auto* branch = std::get_if<loop::If>(&statement.node)) {
      branch->then = without_stored_pointers(std::move(branch->then));
      branch->otherwise = without_stored_pointers(std::move(branch->otherwise));
    }
  }
  return block;
}

class Outliner {
 public:
  void run(loop::Function& function) {
    name_ = function.name;
    types_.clear();
    parameters_ = function.parameters;
    for (const loop::Parameter& parameter : function.parameters) types_[parameter.name] = parameter.type;
    rewrite(function.body);
  }

  std::vector<DeviceKernel> kernels;

 private:
  void rewrite(loop::Block& block) {
    loop::Block result;
    for (loop::Stmt& statement : block) {
      if (auto* launch = std::get_if<loop::Launch>(&statement.node)) {
        call(outline(std::move(*launch)), result);
        continue;
      }
      if (const auto* let = std::get_if<loop::Let>(&statement.node)) types_[let->name] = let->value.type();
      if (auto* loop = std::get_if<loop::For>(&statement.node)) {
        types_[loop->variable] = {};
        rewrite(loop->body);
      }
      if (auto* branch = std::get_if<loop::If>(&statement.node)) {
        rewrite(branch->then);
        rewrite(branch->otherwise);
      }
      result.push_back(std::move(statement));
    }
    block = std::move(result);
  }

  const DeviceKernel& outline(loop::Launch launch) {
    std::set<std::string> captured = loop::free_variables(launch.body);
    for (const std::string& name : launch.names) captured.erase(name);
    for (const loop::LocalArray& array : launch.arrays) captured.erase(array.name);
    if (captured.size() > kPlanishMostArguments) {
      throw UserError("a GPU kernel would take {} tensors and sizes, and the most is {}; split it into stages",
                      captured.size(), int{kPlanishMostArguments});
    }
    std::set<std::string> written;
    collect_written(launch.body, written);
    const std::set<std::string> read = loop::free_variables(without_stored_pointers(launch.body));
    DeviceKernel kernel{fmt::format("{}_{}", c_identifier(name_), kernels.size()), name_};
    for (const std::string& name : captured) {
      const loop::Type type = types_.at(name);
      PLANISH_CHECK(type.is_pointer || type == loop::Type{});
      if (type.is_pointer) {
        const auto given = std::ranges::find(parameters_, name, &loop::Parameter::name);
        const loop::Parameter known = given == parameters_.end() ? loop::Parameter() : *given;
        kernel.buffers.push_back(
            {name, type.element, written.contains(name), read.contains(name), known.is_aligned, known.is_constant});
      } else {
        kernel.numbers.push_back(name);
      }
    }
    kernel.launch = std::move(launch);
    return kernels.emplace_back(std::move(kernel));
  }

  void call(const DeviceKernel& kernel, loop::Block& block) const {
    std::vector<PrimExpr> words(kernel.launch.extents.begin(), kernel.launch.extents.end());
    for (const DeviceKernel::BufferParameter& buffer : kernel.buffers)
      words.push_back(loop::bit_cast(loop::variable(buffer.name, types_.at(buffer.name)), {}));
    for (const std::string& number : kernel.numbers) words.push_back(loop::variable(number, {}));

    const PrimExpr session = loop::variable(loop::kSession, loop::Type::pointer_to(ElementType::u8));
    const PrimExpr arguments = loop::variable("$arguments." + kernel.name, loop::Type::pointer_to(ElementType::i64));
    const PrimExpr status = loop::variable("$status." + kernel.name, {});
    block.push_back(
        {loop::Let{arguments->name, loop::bit_cast(loop::call("planish_rt_arguments", {session}), arguments.type())}});
    for (std::int64_t i = 0; i < std::ssize(words); ++i) block.push_back({loop::Store{arguments, Dim(i), words[i]}});
    block.push_back(
        {loop::Let{status->name, loop::call("planish_rt_launch", {session, Dim(std::ssize(kernels) - 1)})}});
    block.push_back({loop::If{loop::logical_not(loop::equal(status, Dim(0))), {{loop::Return{status}}}, {}}});
  }

  std::string name_;
  std::vector<loop::Parameter> parameters_;
  std::map<std::string, loop::Type> types_;
};

}  // namespace

SharedLayout::SharedLayout(const loop::Launch& launch)
    : is_swizzled(launch.traits.devices == loop::LaunchTraits::Devices::hopper) {
  constexpr std::int64_t kSwizzleBytes = 1024;
  for (const loop::LocalArray& array : launch.arrays) {
    if (array.scope != loop::LocalArray::Scope::block) continue;
    offsets[array.name] = bytes;
    bytes += round_up(array.count * size_of(array.dtype), is_swizzled ? kSwizzleBytes : loop::kWidestAccess);
  }
}

std::int64_t SharedLayout::dynamic_bytes() const {
  constexpr std::int64_t kMostDeclared = std::int64_t{48} * 1024;
  return is_swizzled || bytes > kMostDeclared ? bytes : 0;
}

const std::string& base_of(const PrimExpr& pointer) {
  return pointer->op == loop::Op::variable ? pointer->name : base_of(pointer->operands.at(0));
}

std::vector<DeviceKernel> outline_launches(std::vector<loop::Function>& functions) {
  Outliner outliner;
  for (loop::Function& function : functions) outliner.run(function);
  return std::move(outliner.kernels);
}

}  // namespace planish::codegen
