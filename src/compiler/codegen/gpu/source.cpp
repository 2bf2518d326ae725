#include "compiler/codegen/gpu/source.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "compiler/codegen/gpu/device_functions.h"
#include "compiler/codegen/gpu/expr_printer.h"
#include "runtime/gpu/driver.h"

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

/// The end of CUDA's launch bounds. Where Turing's shared memory holds fewer blocks, a limit on the registers would
/// only spill them.
std::string resident_blocks_of(const loop::Launch& launch) {
  constexpr std::int64_t kTuringSharedBytes = std::int64_t{64} * 1024;
  const int blocks = launch.traits.resident_blocks;
  if (blocks == 0) return "";
  const bool fit_turing = blocks == 1 || blocks * SharedLayout(launch).bytes <= kTuringSharedBytes;
  return fit_turing ? fmt::format(", {}", blocks) : fmt::format(", AFTER_TURING ? {} : 1", blocks);
}

class KernelPrinter {
 public:
  KernelPrinter(const Dialect& dialect, const DeviceKernel& kernel)
      : dialect_(dialect), exprs_(dialect, [this](const std::string& declaration) { line(declaration); }) {
    open(kernel);
    declare_launch(kernel.launch);
    if (dialect.kind == DeviceKind::cuda) overlap_with_neighbours(kernel.launch.body);
    print(kernel.launch.body);
    text += "}\n";
    using enum loop::LaunchTraits::Devices;
    if (const auto devices = kernel.launch.traits.devices; devices != all)
      text = fmt::format("\n#if{}def __CUDA_ARCH_FEAT_SM90_ALL{}#endif\n", devices == hopper ? "" : "n", text);
  }

  bool uses_doubles() const { return exprs_.uses_doubles; }
  const std::set<std::string>& device_functions() const { return exprs_.device_functions; }

  std::string text;

 private:
  void line(std::string_view content) { text.append(std::size_t{2} * depth_, ' ').append(content) += '\n'; }

  std::string define(const std::string& name, ExprPrinter::PrintedVariable variable = {}) {
    variable.lanes = {exprs_.fresh_name(name)};
    return (exprs_.variables[name] = variable).lanes[0];
  }

  std::string heading(const DeviceKernel& kernel) const {
    const Shape threads(kernel.launch.extents.begin() + 3, kernel.launch.extents.end());
    if (!product(threads).is_constant()) return fmt::format("{} {}", dialect_.kernel, kernel.name);
    const std::string size = fmt::format(fmt::runtime(dialect_.fixed_block), threads[0], threads[1], threads[2],
                                         product(threads), resident_blocks_of(kernel.launch));
    return dialect_.passing == Dialect::Passing::pointers ? fmt::format("{} {} {}", dialect_.kernel, size, kernel.name)
                                                          : fmt::format("{} {} {}", size, dialect_.kernel, kernel.name);
  }

  /// Declares the parameters of an OpenCL kernel that has too many arguments to take them one by one.
  static void declare_table(std::vector<std::string>& parameters, std::vector<std::string>& openings) {
    std::vector<std::string> buffers;
    for (int i = 0; i < kPlanishOpenClWords - 1; ++i) {
      buffers.push_back(fmt::format("buffer{}", i));
      parameters.push_back("__global u8* " + buffers.back());
    }
    parameters.emplace_back("__global const i64* table");
    openings.push_back(fmt::format("__global u8* const buffers[] = {{{}}};", join(buffers)));
  }

  void open(const DeviceKernel& kernel) {
    using enum Dialect::Passing;
    std::vector<std::string> parameters;
    std::vector<std::string> openings;
    const bool has_table =
        dialect_.passing == offsets && 2 * kernel.buffers.size() + kernel.numbers.size() > kPlanishOpenClWords;
    if (has_table) declare_table(parameters, openings);
    int next_word = 0;
    const auto table_word = [&] { return fmt::format("table[{}]", next_word++); };
    const auto add = [&](const std::string& type, const std::string& name) {
      if (has_table) {
        const std::string word = table_word();
        const std::string value = type.ends_with('*') ? fmt::format("buffers[{}] + {}", word, table_word()) : word;
        openings.push_back(fmt::format("{0} const {1} = ({0})({2});", type, name, value));
        return;
      }
      parameters.push_back(fmt::format("{} {}", type, name));
      if (dialect_.passing == structure) openings.push_back(fmt::format("{0} const {1} = arguments.{1};", type, name));
    };
    for (const DeviceKernel::BufferParameter& buffer : kernel.buffers) {
      const std::string qualifiers = fmt::format("{}{}", dialect_.device_space, buffer.is_written ? "" : "const ");
      const std::string name =
          define(buffer.name, {.qualifiers = qualifiers, .alignment = buffer.is_aligned ? loop::kWidestAccess : 1});
      const std::string type = qualifiers + exprs_.stored_type_name(buffer.dtype) + "*";
      // A buffer that is written and read may be shared between the threads of a block. One that is only read would,
      // if marked, go through the cache for data that never changes, though the kernel before may still be writing it.
      const bool is_unaliased = buffer.is_constant || !buffer.is_read;
      add(is_unaliased && !dialect_.unaliased.empty() ? fmt::format("{} {}", type, dialect_.unaliased) : type, name);
      if (dialect_.passing != offsets || has_table) continue;
      parameters.push_back(fmt::format("i64 {}_offset", name));
      openings.push_back(fmt::format("{0} = ({1})(({2}u8*){0} + {0}_offset);", name, type, qualifiers));
    }
    for (const std::string& number : kernel.numbers) {
      // Kernels that differ only in the names of the model's sizes then have one text.
      exprs_.variables[number] = {{exprs_.fresh_name("size")}};
      add("i64", exprs_.variables[number].lanes[0]);
    }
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
    const SharedLayout layout(launch);
    if (layout.dynamic_bytes() > 0) line("extern __shared__ __align__(1024) u8 shared_memory[];");
    for (const loop::LocalArray& array : launch.arrays) {
      const bool is_shared = array.scope == loop::LocalArray::Scope::block;
      const std::string type = exprs_.stored_type_name(array.dtype);
      const std::string name =
          define(array.name, {.qualifiers = std::string(is_shared ? dialect_.shared_space : dialect_.private_space),
                              .alignment = loop::kWidestAccess});
      if (is_shared && layout.dynamic_bytes() > 0) {
        line(fmt::format("{0}* const {1} = ({0}*)(shared_memory + {2});", type, name, layout.offsets.at(array.name)));
      } else {
        line(fmt::format("{}{} {}[{}] __attribute__((aligned({})));", is_shared ? dialect_.shared_array : "", type,
                         name, std::max<std::int64_t>(array.count, 1), loop::kWidestAccess));
      }
    }
    for (int axis = 0; axis < loop::Launch::kAxes; ++axis) {
      if (launch.extents[axis] == 1) continue;
      const std::string_view spelling = axis < 3 ? dialect_.block_index : dialect_.thread_index;
      line(fmt::format("const i32 {} = (i32){};", define(launch.names[axis], {.is_32_bit = true}),
                       fmt::format(fmt::runtime(spelling), "xyz"[axis % 3], axis % 3)));
    }
  }

  /// A kernel may start while the one before it runs. It makes the two calls for that at once, unless it has its own.
  void overlap_with_neighbours(const loop::Block& body) {
    for (const std::string name : {"release_next_kernel", "await_earlier_kernels"}) {
      const auto is_call = [&](const loop::Stmt& statement) {
        const auto* call = std::get_if<loop::DeviceCall>(&statement.node);
        return call && call->name == name;
      };
      if (std::ranges::none_of(body, is_call)) print(loop::DeviceCall{name});
    }
  }

  void print(const loop::Block& block) {
    for (const loop::Stmt& statement : block) {
      exprs_.begin_statement();
      std::visit([&](const auto& node) { this->print(node); }, statement.node);
    }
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
                       define(let.name, {.qualifiers = qualifiers, .alignment = exprs_.alignment_of(value)}), address));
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
    const int count = exprs_.lanes_at_once(store.pointer, store.index, store.mask);
    for (int lane = 0; lane < std::ssize(values); lane += count) {
      const std::string condition = store.mask ? fmt::format("if ({}) ", exprs_.print(store.mask, lane)) : "";
      const auto first = values.begin() + lane;
      line(condition + (count > 1 ? exprs_.store_words(store.pointer, store.index, lane, {first, first + count})
                                  : fmt::format("{} = {};", exprs_.element(store.pointer, store.index, lane), *first)));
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

  void print(const loop::DeviceCall& call) {
    std::vector<std::string> texts;
    for (const auto* values : {&call.updated, &call.arguments}) {
      for (const loop::PrimExpr& value : *values) {
        for (int lane = 0; lane < value.lanes(); ++lane) texts.push_back(exprs_.print(value, lane));
      }
    }
    line(fmt::format("{}({});", *exprs_.device_functions.insert(call.name).first, join(texts)));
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
  const SharedLayout layout(kernel.launch);
  const std::int64_t bytes = layout.bytes;
  if (bytes <= (layout.is_swizzled ? kHopperSharedBytes : gpu.shared_bytes)) return;
  throw UserError(
      "a kernel needs {} bytes of shared memory, and a block on {} has {}; compute its stages at inner loops", bytes,
      name_of(gpu.kind), gpu.shared_bytes);
}

}  // namespace

std::string print_source(std::vector<DeviceKernel>& kernels, const Gpu& gpu) {
  const Dialect& dialect = dialect_of(gpu.kind);
  std::string text;
  bool uses_doubles = false;
  std::set<std::string> functions;
  std::map<std::string, std::string> names;
  for (DeviceKernel& kernel : kernels) {
    check_shared_memory(kernel, gpu);
    const std::string own_name = std::exchange(kernel.name, "unnamed");
    const auto [first, is_new] = names.emplace(KernelPrinter(dialect, kernel).text, own_name);
    kernel.name = first->second;
    if (!is_new) continue;
    const KernelPrinter printed(dialect, kernel);
    if (printed.uses_doubles() && !gpu.has_doubles) {
      throw UserError("'{}' computes in f64, which {} lacks; use f32, pin the sizes, or choose another target",
                      kernel.label, name_of(gpu.kind));
    }
    uses_doubles |= printed.uses_doubles();
    functions.insert(printed.device_functions().begin(), printed.device_functions().end());
    text += printed.text;
  }
  const auto definition = [&](const std::string& name) { return define_device_function(name, gpu.kind); };
  return fmt::format("{}{}{}{}", dialect.prelude, uses_doubles ? dialect.double_prelude : "",
                     join(functions, "", definition), text);
}

}  // namespace planish::codegen
