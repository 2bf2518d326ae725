#include "compiler/codegen/gpu/source.h"

#include "base/error.h"
#include "base/text.h"
#include "compiler/codegen/gpu/expr_printer.h"

namespace planish::codegen {
namespace {

constexpr std::int64_t kMostUnrolled = 32;

bool has_loops(const loop::Block& block) {
  return std::ranges::any_of(block, [](const loop::Stmt& statement) {
    const auto* branch = std::get_if<loop::If>(&statement.node);
    return branch ? has_loops(branch->then) || has_loops(branch->otherwise)
                  : std::holds_alternative<loop::For>(statement.node) ||
                        std::holds_alternative<loop::Barrier>(statement.node);
  });
}

class KernelPrinter {
 public:
  KernelPrinter(const Dialect& dialect, const DeviceKernel& kernel)
      : dialect_(dialect), exprs_(dialect, [this](const std::string& declaration) { line(declaration); }) {
    open(kernel);
    declare_launch(kernel.launch);
    print(kernel.launch.body);
    text += "}\n";
  }

  bool uses_doubles() const { return exprs_.uses_doubles; }

  std::string text;
  bool uses_tensor_cores = false;

 private:
  void line(std::string_view content) { text.append(std::size_t{2} * depth_, ' ').append(content) += '\n'; }

  std::string define(const std::string& name, ExprPrinter::PrintedVariable variable = {}) {
    variable.lanes = {exprs_.fresh_name(name)};
    return (exprs_.variables[name] = variable).lanes[0];
  }

  std::string heading(const DeviceKernel& kernel) const {
    const Shape threads(kernel.launch.extents.begin() + 3, kernel.launch.extents.end());
    if (!product(threads).is_constant()) return fmt::format("{} {}", dialect_.kernel, kernel.name);
    const std::string size =
        fmt::format(fmt::runtime(dialect_.fixed_block), threads[0], threads[1], threads[2], product(threads));
    return dialect_.passing == Dialect::Passing::pointers ? fmt::format("{} {} {}", dialect_.kernel, size, kernel.name)
                                                          : fmt::format("{} {} {}", size, dialect_.kernel, kernel.name);
  }

  void open(const DeviceKernel& kernel) {
    using enum Dialect::Passing;
    std::vector<std::string> parameters;
    std::vector<std::string> openings;
    const auto add = [&](const std::string& type, const std::string& name) {
      parameters.push_back(fmt::format("{} {}", type, name));
      if (dialect_.passing == structure) openings.push_back(fmt::format("{0} const {1} = arguments.{1};", type, name));
    };
    for (const DeviceKernel::BufferParameter& buffer : kernel.buffers) {
      const std::string qualifiers = fmt::format("{}{}", dialect_.device_space, buffer.is_written ? "" : "const ");
      const std::string name = define(buffer.name, {.qualifiers = qualifiers});
      const std::string type = qualifiers + exprs_.stored_type_name(buffer.dtype) + "*";
      // A buffer that is written may be shared between the threads of a block, so it is never marked as unaliased.
      add(buffer.is_written || dialect_.unaliased.empty() ? type : fmt::format("{} {}", type, dialect_.unaliased),
          name);
      if (dialect_.passing != offsets) continue;
      parameters.push_back(fmt::format("i64 {}_offset", name));
      openings.push_back(fmt::format("{0} = ({1})(({2}u8*){0} + {0}_offset);", name, type, qualifiers));
    }
    for (const std::string& number : kernel.numbers) add("i64", define(number));
    text += '\n';
    if (dialect_.passing == structure) {
      text += fmt::format("struct {}_arguments {{ {}; }};\n", kernel.name, join(parameters, "; "));
      parameters = {fmt::format("constant {}_arguments& arguments [[buffer(0)]]", kernel.name)};
    }
    if (!dialect_.builtins.empty()) parameters.emplace_back(dialect_.builtins);
    text += fmt::format("{}({}) {{\n", heading(kernel), join(parameters));
    for (const std::string& opening : openings) line(opening);
  }

  void declare_launch(const loop::Launch& launch) {
    for (const loop::LocalArray& array : launch.arrays) {
      const bool is_shared = array.scope == loop::LocalArray::Scope::block;
      const std::string name =
          define(array.name, {.qualifiers = std::string(is_shared ? dialect_.shared_space : dialect_.private_space)});
      // Aligned, so that neighbours can be read with one instruction.
      line(fmt::format("{}{} {}[{}] __attribute__((aligned(16)));", is_shared ? dialect_.shared_array : "",
                       exprs_.stored_type_name(array.dtype), name, std::max<std::int64_t>(array.count, 1)));
    }
    for (int axis = 0; axis < loop::Launch::kAxes; ++axis) {
      if (launch.extents[axis] == 1) continue;
      const std::string_view spelling = axis < 3 ? dialect_.block_index : dialect_.thread_index;
      line(fmt::format("const i32 {} = (i32){};", define(launch.names[axis], {.is_32_bit = true}),
                       fmt::format(fmt::runtime(spelling), "xyz"[axis % 3], axis % 3)));
    }
  }

  void print(const loop::Block& block) {
    for (const loop::Stmt& statement : block) std::visit([&](const auto& node) { this->print(node); }, statement.node);
  }

  void print_inside(const loop::Block& block) {
    ++depth_;
    print(block);
    --depth_;
  }

  /// Declares a variable for each lane of `value`, and returns their names.
  std::vector<std::string> hold(const loop::PrimExpr& value, std::string_view hint, bool is_mutable = false) {
    std::vector<std::string> names;
    for (int lane = 0; lane < value.lanes(); ++lane) {
      const std::string computed = exprs_.print(value, lane);
      names.push_back(exprs_.fresh_name(hint));
      line(fmt::format("{}{} {} = {};", is_mutable ? "" : "const ", exprs_.type_name(value.type().element),
                       names.back(), computed));
    }
    return names;
  }

  /// All lanes are computed before any is put in place, since one may read what another replaces.
  std::vector<std::string> lanes_of(const loop::PrimExpr& value) {
    return value.lanes() == 1 ? std::vector{exprs_.print(value)} : hold(value, "lane");
  }

  void print(const loop::Let& let) {
    const loop::PrimExpr& value = let.value;
    if (value.type().is_pointer) {
      const std::string qualifiers = exprs_.variables.at(base_of(value)).qualifiers;
      const std::string address = exprs_.print(value);
      line(fmt::format("{}{}* const {} = {};", qualifiers, exprs_.stored_type_name(value.type().element),
                       define(let.name, {.qualifiers = qualifiers}), address));
    } else if (!let.is_mutable && value->op == loop::Op::index && ExprPrinter::is_32_bit(value->integer)) {
      const std::string index = exprs_.index(value->integer);
      line(fmt::format("const i32 {} = {};", define(let.name, {.is_32_bit = true}), index));
    } else {
      exprs_.variables[let.name] = {hold(value, let.name, let.is_mutable)};
    }
  }

  void print(const loop::Assign& assign) {
    const std::vector<std::string> values = lanes_of(assign.value);
    for (std::size_t lane = 0; lane < values.size(); ++lane)
      line(fmt::format("{} = {};", exprs_.variables.at(assign.name).lanes[lane], values[lane]));
  }

  void print(const loop::Store& store) {
    const std::vector<std::string> values = lanes_of(store.value);
    for (int lane = 0; lane < std::ssize(values); ++lane) {
      const std::string condition = store.mask ? fmt::format("if ({}) ", exprs_.print(store.mask, lane)) : "";
      line(fmt::format("{}{} = {};", condition, exprs_.element(store.pointer, store.index, lane), values[lane]));
    }
  }

  void print(const loop::For& loop) {
    PLANISH_CHECK(loop.binding == loop::Binding::serial);
    const bool is_32_bit = ExprPrinter::is_32_bit(loop.begin) && ExprPrinter::is_32_bit(loop.end);
    const std::string begin = exprs_.index(loop.begin);
    const std::string end = exprs_.index(loop.end);
    const Dim count = loop.end - loop.begin;
    if (!dialect_.unroll.empty() && count.is_constant() && count.constant() <= kMostUnrolled && !has_loops(loop.body))
      line(dialect_.unroll);
    line(fmt::format("for ({0} {1} = {2}; {1} < {3}; ++{1}) {{", is_32_bit ? "i32" : "i64",
                     define(loop.variable, {.is_32_bit = is_32_bit}), begin, end));
    print_inside(loop.body);
    line("}");
  }

  void print(const loop::If& branch) {
    line(fmt::format("if ({}) {{", exprs_.print(branch.condition)));
    print_inside(branch.then);
    if (!branch.otherwise.empty()) line("} else {");
    print_inside(branch.otherwise);
    line("}");
  }

  void print(const loop::Barrier& barrier) { line(dialect_.barriers.at(barrier.covers_all_memory ? 1 : 0)); }

  void print(const loop::WarpProduct& product) {
    uses_tensor_cores = true;
    const auto list = [&](const std::vector<loop::PrimExpr>& values) {
      return join(values, ", ", [&](const loop::PrimExpr& value) { return exprs_.print(value); });
    };
    line(fmt::format("WARP_PRODUCT({}, {}, {}, {});", name_of(product.dtype), list(product.accumulators),
                     list(product.left), list(product.right)));
  }

  template <class OnHost>
  static void print(const OnHost& /*statement*/) {
    throw InternalError("a host's statement is inside a launch");
  }

  const Dialect& dialect_;
  ExprPrinter exprs_;
  int depth_ = 1;
};

void check_shared_memory(const DeviceKernel& kernel, const Gpu& gpu) {
  std::int64_t bytes = 0;
  for (const loop::LocalArray& array : kernel.launch.arrays) {
    if (array.scope == loop::LocalArray::Scope::block) bytes += round_up(array.count * size_of(array.dtype), 16);
  }
  if (bytes <= gpu.shared_bytes) return;
  throw UserError(
      "a kernel needs {} bytes of shared memory, and a block on {} has {}; compute its stages at inner loops", bytes,
      name_of(gpu.kind), gpu.shared_bytes);
}

}  // namespace

std::string print_source(const std::vector<DeviceKernel>& kernels, const Gpu& gpu) {
  const Dialect& dialect = dialect_of(gpu.kind);
  std::string text;
  bool uses_doubles = false;
  bool uses_tensor_cores = false;
  for (const DeviceKernel& kernel : kernels) {
    check_shared_memory(kernel, gpu);
    const KernelPrinter printed(dialect, kernel);
    if (printed.uses_doubles() && !gpu.has_doubles) {
      throw UserError("'{}' computes in f64, which {} lacks; use f32, pin the sizes, or choose another target",
                      kernel.label, name_of(gpu.kind));
    }
    uses_doubles |= printed.uses_doubles();
    uses_tensor_cores |= printed.uses_tensor_cores;
    text += printed.text;
  }
  return fmt::format("{}{}{}{}", dialect.prelude, uses_doubles ? dialect.double_prelude : "",
                     uses_tensor_cores ? dialect.tensor_core_prelude : "", text);
}

}  // namespace planish::codegen
