// Running an ONNX file as ONNX Runtime's class of the same name does.
#pragma once

#include "planish/model.h"

#pragma GCC visibility push(default)
namespace planish {

/// An input or an output, as the file declares it.
struct NodeArg {
  std::string name;
  std::string type;                                   ///< "tensor(float)", "optional(seq(tensor(int64)))"
  std::vector<std::optional<SizeOrName>> shape = {};  ///< A free size without a name is std::nullopt.
};

struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string description;
  std::map<std::string, std::string> custom_metadata_map;
};

/// Compiles the model once, if one library can serve all inputs. Otherwise, as when an input holds axes, it compiles
/// during a run, for what that run is given, and keeps the result. Copies refer to the same session.
class InferenceSession {
 public:
  /// A value is an empty optional, a tensor or a sequence. Types narrower than a byte take a byte for each element:
  /// integers as int8 or uint8, and floats as their bits in uint8.
  using Value = std::variant<std::monostate, NDArray, std::vector<NDArray>>;

  explicit InferenceSession(const File& model, const CompileOptions& options = {});

  const std::vector<NodeArg>& get_inputs() const;
  const std::vector<NodeArg>& get_outputs() const;
  const ModelMetadata& get_modelmeta() const;
  /// One name, for where the options' target runs: "CPUExecutionProvider", or the same with CUDA, OpenCL or Metal.
  std::vector<std::string> get_providers() const;

  /// An empty `output_names` asks for all outputs. Any number of threads may call this at once.
  std::vector<Value> run(const std::vector<std::string>& output_names,
                         const std::map<std::string, Value>& inputs) const;

  /// The inputs whose elements the code has been found to depend on, so that each new value needs a compilation.
  std::vector<std::string> specialized_inputs() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace planish
#pragma GCC visibility pop
