#pragma once

#include <variant>

#include "ir/loop/expr.h"

namespace planish::loop {

struct Stmt;
using Block = std::vector<Stmt>;

/// Names a value until the end of the block. A mutable one lives in a register too.
struct Let {
  std::string name;
  PrimExpr value;
  bool is_mutable = false;
};

struct Assign {
  std::string name;
  PrimExpr value;
};

/// `index` and `mask` are as for a load.
struct Store {
  PrimExpr pointer;
  PrimExpr index;
  PrimExpr value;
  PrimExpr mask;
};

/// A hint to fetch into L2 or L1. The address need not be valid.
struct Prefetch {
  PrimExpr address;
  bool into_l1 = false;
};

/// A compiler fence: no load or store is moved across it. It costs no instruction.
struct Fence {
  std::vector<PrimExpr> held;  ///< Whole vectors that must each be in a register at this point.
};

/// Who runs the iterations of a loop.
enum class Binding : std::uint8_t { serial, threads };

struct For {
  std::string variable;
  Dim begin;
  Dim end;
  Binding binding;
  std::string worker;  ///< Under Binding::threads, names a number that no iteration running at the same time has.
  Block body;
};

struct If {
  PrimExpr condition;
  Block then;
  Block otherwise;
};

/// Leaves the function with an i64 status. Reaching the end returns 0.
struct Return {
  PrimExpr status;
};

/// Memory of a fixed size, which each thread of a launch has, or each block.
struct LocalArray {
  enum class Scope : std::uint8_t { thread, block };
  std::string name;
  ElementType dtype;
  std::int64_t count;
  Scope scope;
};

/// What a launch needs of a device, and promises its compiler.
struct LaunchTraits {
  /// Of two launches that do the same work, one may use the instructions that only Hopper's machine code has.
  enum class Devices : std::uint8_t { all, hopper, others };
  Devices devices = Devices::all;
  int resident_blocks = 0;  ///< If set, the registers are limited so that this many blocks fit one multiprocessor.
};

/// Runs `body` on a GPU, once for each thread of each block. It may use the pointers and the i64s around it. Outside a
/// launch, the host may compute with a device's pointers but not read through them.
struct Launch {
  static constexpr int kAxes = 6;
  Shape extents;                   ///< Of the blocks on x, y and z, and then of the threads.
  std::vector<std::string> names;  ///< Of the positions on those axes.
  std::vector<LocalArray> arrays;
  Block body;
  LaunchTraits traits = {};
};

/// A barrier, which every thread of a block must reach. After it, each sees what the others stored to the block's
/// arrays.
struct Barrier {
  bool covers_all_memory = false;
};

/// Calls a function of a GPU's language that has effects, but stores to no memory beyond the block's arrays.
/// kernels/gpu/instructions.h has those that there are. A vector is passed lane by lane.
struct DeviceCall {
  std::string name;
  std::vector<PrimExpr> updated;  ///< Mutable variables, which are passed by reference and come first.
  std::vector<PrimExpr> arguments;
};

struct Stmt {
  std::variant<Let, Assign, Store, Prefetch, Fence, For, If, Return, Launch, Barrier, DeviceCall> node;
};

struct Parameter {
  std::string name;
  Type type;
  // What is known of a pointer to a GPU's memory.
  bool is_aligned = false;   ///< To kWidestAccess.
  bool is_constant = false;  ///< No kernel writes what it points to.
};

/// The most bytes that a GPU's thread loads or stores at once. Each buffer and each LocalArray starts at a multiple.
constexpr int kWidestAccess = 16;

struct Function {
  std::string name;
  std::vector<Parameter> parameters;
  Block body;
};

/// A function with a threaded loop takes the runtime's session under this name.
inline const std::string kSession = "$session";

/// The address of a function, of data, or of a symbol from another object.
struct Reference {
  std::string name;
};
/// The address of a terminated copy of the text.
struct Text {
  std::string text;
  bool is_code = false;  ///< Code for a GPU, which is aligned and not printed.
};
using Word = std::variant<std::int64_t, Reference, Text>;

/// A read-only table of 64-bit words.
struct Data {
  std::string name;
  std::vector<Word> words;
};

struct IrModule {
  std::vector<Function> functions;
  std::vector<Data> data;
  /// The one symbol that the module exports: a function without arguments that returns the address of `entry_data`.
  std::string entry;
  std::string entry_data;
  bool is_announced = false;  ///< An ELF note points to `entry_data`, by which the runtime finds a system library.
};

/// Leaves out the function's name, so that identical kernels print alike.
std::string print_definition(const Function& function);
std::string print(const IrModule& module);

/// Throws InternalError for a name that is out of scope or used at the wrong type.
void verify(const Function& function);

/// The variables that `block` reads and does not define.
std::set<std::string> free_variables(const Block& block);

template <class... Cases>
struct Overloaded : Cases... {  // NOLINT(misc-multiple-inheritance)
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace planish::loop
