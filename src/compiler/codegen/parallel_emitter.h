#pragma once

#include <deque>

#include "base/parallel.h"
#include "compiler/codegen/object.h"

namespace planish::codegen {

/// Compiles a module in parts, on the other cores, while the caller goes on. The cuts depend only on the functions'
/// counts of statements, so a library is the same on any number of cores. A small module is one part.
class ParallelEmitter {
 public:
  /// `entry` is the module's, and `portable` is as for `emit`. `target` must outlive the emitter.
  ParallelEmitter(std::string entry, const Target& target, std::set<std::string> portable);

  /// Takes the next function of a module that is still being built. It must use no other function or data of the
  /// module.
  void add_early(const loop::Function& function);
  /// Takes the finished module, whose first functions are those that came early. Call this once.
  void add_rest(loop::IrModule module);
  /// Joins in the work, and returns an object for each part. Call this once.
  std::vector<std::string> finish();

 private:
  bool is_part_full() const;
  void start(const loop::IrModule& module, ModulePart part);

  std::string entry_;
  const Target& target_;
  std::set<std::string> portable_;
  std::deque<loop::IrModule> modules_;   ///< One for each early part, and then the finished module.
  std::vector<loop::Function> waiting_;  ///< The early functions that are in no part yet.
  std::size_t num_started_ = 0;          ///< The functions that are in a part.
  std::size_t statements_ = 0;           ///< Of the part that is being filled.
  std::deque<std::string> objects_;
  BackgroundTasks tasks_;  ///< Last, so that the tasks end before what they use.
};

}  // namespace planish::codegen
