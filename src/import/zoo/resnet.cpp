#include <array>
#include <cmath>

#include "base/convert.h"
#include "base/random.h"
#include "base/text.h"
#include "base/usage.h"
#include "import/zoo/zoo.h"
#include "ir/graph/arithmetic.h"
#include "ir/layers/activations.h"
#include "ir/layers/norms.h"

namespace planish::importer::zoo {

using graph::Value;
using graph::Window;

namespace {

struct ResNetVariant {
  std::string_view name;
  std::array<int, 4> blocks;
  bool bottleneck;
};

constexpr auto kVariants = std::to_array<ResNetVariant>({
    {"resnet18", {2, 2, 2, 2}, false},
    {"resnet34", {3, 4, 6, 3}, false},
    {"resnet50", {3, 4, 6, 3}, true},
});

class ResNet {
 public:
  ResNet(graph::Graph& graph, const io::TensorFile* weights, const ResNetArguments& arguments)
      : graph_(graph), weights_(weights), arguments_(arguments) {}

  Value logits(const ResNetVariant& variant, Value image) {
    Value x = activate(conv_norm(ops::channels_last(image), "conv1", "bn1", 64, 7, 2));
    graph_.label = "maxpool";
    x = ops::pool(graph::Reduction::max, x, Window::square(2, 3, 2, 1));
    for (int layer = 0; layer < 4; ++layer) {
      const std::int64_t blocks = arguments_.blocks.empty() ? variant.blocks[layer] : arguments_.blocks[layer];
      for (int i = 0; i < blocks; ++i) {
        x = block(x, fmt::format("layer{}.{}.", layer + 1, i), arguments_.widths[layer], layer > 0 && i == 0 ? 2 : 1,
                  variant.bottleneck);
      }
    }
    graph_.label = "avgpool";
    const std::int64_t features = x.dim(-1).constant();
    x = ops::reshape(pooled(x), {x.dim(0), features});
    if (arguments_.classes == 0) return x;

    graph_.label = "fc";
    const bool tuned = weights_ && !weights_->at("fc.bias").shape().empty();
    const std::int64_t classes = arguments_.classes.value_or(tuned ? weights_->at("fc.bias").shape()[0] : 1000);
    x = ops::matmul(x, ops::transpose(filters("fc.weight", {classes, features}), {1, 0}));
    return x + weight("fc.bias", {classes}, -0.1F, 0.1F);
  }

  /// A deeper ResNet's file holds every tensor that a shallower one needs, and would quietly give nonsense.
  void check_all_tensors_used(std::string_view name) const {
    for (const io::LazyTensor& tensor : weights_->tensors()) {
      if (used_.contains(tensor.name()) || tensor.name().ends_with(".num_batches_tracked")) continue;
      throw io::bad_file(io::Cause::unknown_tensor, {weights_->name, tensor.name()},
                         "{} has no place for it; are these another model's weights?", name);
    }
  }

 private:
  Value activate(Value x) const {
    if (arguments_.activation == ResNetActivation::relu) return ops::relu(x);
    if (arguments_.activation == ResNetActivation::leaky_relu) return layers::leaky_relu(x, ops::scalar_like(x, 0.01));
    return arguments_.activation == ResNetActivation::gelu ? layers::gelu(x, false) : layers::swish(x, 1);
  }

  Value pooled(Value x) const {
    if (arguments_.pooling == Pooling::average) return ops::mean(x, {1, 2});
    const Value largest = ops::reduce(graph::Reduction::max, x, {1, 2});
    return arguments_.pooling == Pooling::max ? largest : (ops::mean(x, {1, 2}) + largest) * 0.5;
  }

  Value block(Value x, const std::string& prefix, std::int64_t width, int stride, bool bottleneck) {
    const std::int64_t channels = bottleneck ? 4 * width : width;
    Value shortcut = x;
    if (stride != 1 || x.dim(-1) != channels)
      shortcut = conv_norm(x, prefix + "downsample.0", prefix + "downsample.1", channels, 1, stride);
    int number = 0;
    const auto next = [&](Value input, std::int64_t count, int size, int step, float gain = 1) {
      const std::string digit = std::to_string(++number);
      return conv_norm(input, prefix + "conv" + digit, prefix + "bn" + digit, count, size, step, gain);
    };
    if (bottleneck) x = activate(next(x, width, 1, 1));
    x = activate(next(x, width, 3, stride));
    // With seeded weights the residual branch is scaled down, or the activations would double with each block.
    return activate(next(x, channels, bottleneck ? 1 : 3, 1, 0.3F) + shortcut);
  }

  Value conv_norm(Value x, const std::string& conv, const std::string& norm, std::int64_t channels, int size,
                  int stride, float gain = 1) {
    graph_.label = conv;
    const Value kernel = filters(conv + ".weight", {channels, x.dim(-1).constant(), size, size});
    x = ops::conv(x, ops::kernel_first(kernel), Window::square(2, size, stride, size / 2));
    const Value scale = weight(norm + ".weight", {channels}, 0.8F * gain, 1.2F * gain);
    const Value bias = weight(norm + ".bias", {channels}, -0.1F, 0.1F);
    const Value mean = weight(norm + ".running_mean", {channels}, -0.1F, 0.1F);
    return layers::batch_norm(x, scale, bias, mean, weight(norm + ".running_var", {channels}, 0.8F, 1.2F), 1e-5);
  }

  /// Seeded filters get He's initialisation, which keeps the variance through a ReLU.
  Value filters(const std::string& name, const Extents& shape) {
    const float limit = std::sqrt(6.0F / static_cast<float>(element_count({shape.begin() + 1, shape.end()})));
    return weight(name, shape, -limit, limit);
  }

  Value weight(const std::string& name, const Extents& shape, float low, float high) {
    if (!weights_) {
      return ops::parameter(graph_, name, ElementType::f32, shape, [=] {
        Random random(stable_hash(name));
        HostTensor tensor(ElementType::f32, shape);
        for (float& value : tensor.mutable_values<float>()) value = random.uniform(low, high);
        return tensor;
      });
    }
    const io::LazyTensor& stored = weights_->at(name);
    if (stored.shape() != shape || !is_float(stored.dtype())) {
      throw io::bad_file(stored.shape() == shape ? io::Cause::unknown_element_type : io::Cause::wrong_shape,
                         {weights_->name, name}, "it is {}, but this model needs {}",
                         describe(stored.dtype(), stored.shape()), describe(ElementType::f32, shape));
    }
    used_.insert(name);
    return ops::parameter(graph_, name, ElementType::f32, shape,
                          [stored] { return convert(stored.load(), ElementType::f32); });
  }

  graph::Graph& graph_;
  const io::TensorFile* weights_;
  const ResNetArguments& arguments_;
  std::set<std::string> used_;
};

}  // namespace

const std::vector<std::string>& names() {
  static const std::vector<std::string> kNames = split(join(kVariants, ",", &ResNetVariant::name), ',');
  return kNames;
}

graph::GraphPtr build(const std::string& name, const io::TensorFile* weights, const InputShapes& shapes,
                      const ResNetArguments& arguments) {
  const auto* variant = std::ranges::find(kVariants, name, &ResNetVariant::name);
  if (variant == kVariants.end()) throw UserError("the zoo has no model '{}'; expected one of {}", name, join(names()));
  auto graph = std::make_unique<graph::Graph>();
  const Extents& size = arguments.input_size;
  add_inputs(*graph, {{kInputName, ElementType::f32, Shape{1, size[0], size[1], size[2]}}}, shapes);
  const Value image = graph->inputs()[0].value;
  if (!image.dim(1).is_constant())
    throw UserError("{}: the channels of '{}' cannot be free", option_name("shape"), kInputName);
  ResNet network(*graph, weights, arguments);
  graph->add_output(arguments.classes == 0 ? "features" : "logits", network.logits(*variant, image));
  if (weights) network.check_all_tensors_used(name);
  return graph;
}

}  // namespace planish::importer::zoo
