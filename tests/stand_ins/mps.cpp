// The methods of Metal Performance Shaders that the runtime uses.
#include <algorithm>

#include "stand_ins/objc.h"

namespace stand_in {
namespace {

using M = const Message&;

// From Apple's headers.
constexpr std::uint32_t kFloat32 = 0x10000020;
constexpr int kExplicitPadding = 0;
constexpr int kNhwc = 1;
constexpr int kHwio = 3;

void require_floats(std::int64_t type) {
  require(static_cast<std::uint32_t>(type) == kFloat32, "the type is not float32");
}

Reply describe_matrix(M m) {
  require_floats(m.words[3]);
  require(m.words[2] == 4 * m.words[1], "a matrix is not dense");
  return autoreleased(make({.kind = "MPSMatrixDescriptor", .numbers = {m.words[0], m.words[1]}}));
}

Reply init_matrix(M m) {
  m.self.memory = m.object(0, "MTLBuffer").memory + m.words[1];
  m.self.numbers = m.object(2, "MPSMatrixDescriptor").numbers;
  m.self.held = {retained(m.pointer<Object>(0))};
  return &m.self;
}

Reply init_product(M m) {
  m.object(0, "MTLDevice");
  require(m.reals[0] == 1 && m.reals[1] == 0, "unexpected factors");
  m.self.numbers = {m.flag(1) ? 1 : 0, m.flag(2) ? 1 : 0, m.words[3], m.words[4], m.words[5]};
  return &m.self;
}

Reply encode_product(M m) {
  Object& commands = m.object(0, "MTLCommandBuffer");
  require(commands.numbers == std::vector<std::int64_t>{0, 0}, "the commands are committed, or have an open encoder");
  const std::vector<std::int64_t> sizes = m.self.numbers;
  const auto matrix = [&](int position, std::int64_t rows, std::int64_t columns, bool is_transposed) {
    const Object& given = m.object(position, "MPSMatrix");
    require(given.numbers == (is_transposed ? std::vector{columns, rows} : std::vector{rows, columns}),
            "a matrix has the wrong shape");
    return Matrix{given.memory, given.numbers[1], is_transposed};
  };
  const Matrix left = matrix(1, sizes[2], sizes[4], sizes[0] != 0);
  const Matrix right = matrix(2, sizes[4], sizes[3], sizes[1] != 0);
  void* result = const_cast<void*>(matrix(3, sizes[2], sizes[3], false).data);
  commands.work.emplace_back(
      [=] { multiply(Real::f32, left, right, Real::f32, result, sizes[2], sizes[3], sizes[4]); });
  return {};
}

std::vector<std::int64_t> shape_of(const Object& list) {
  std::vector<std::int64_t> shape;
  shape.reserve(list.held.size());
  for (const Object* number : list.held) shape.push_back(number->numbers.at(0));
  return shape;
}

Reply add_placeholder(M m) {
  require_floats(m.words[1]);
  return m.self.held.emplace_back(make({.kind = "MPSGraphTensor", .numbers = shape_of(m.object(0, "NSArray"))}));
}

/// Its numbers are the strides and the padding, each down and then across.
Reply describe_window(M m) {
  const auto [stride_x, stride_y, dilation_x, dilation_y, groups, left, right, top, bottom, style, data, weights] =
      m.words;
  require(dilation_x == 1 && dilation_y == 1 && groups == 1 && left == right && top == bottom, "an unexpected window");
  require(style == kExplicitPadding && data == kNhwc && weights == kHwio, "an unexpected layout");
  return autoreleased(make({.kind = "MPSGraphConvolution2DOpDescriptor", .numbers = {stride_y, stride_x, top, left}}));
}

Reply add_convolution(M m) {
  return m.self.held.emplace_back(
      make({.kind = "MPSGraphTensor",
            .held = {retained(&m.object(0, "MPSGraphTensor")), retained(&m.object(1, "MPSGraphTensor")),
                     retained(&m.object(2, "MPSGraphConvolution2DOpDescriptor"))}}));
}

Reply init_data(M m) {
  require_floats(m.words[2]);
  m.self.memory = m.object(0, "MTLBuffer").memory;
  m.self.numbers = shape_of(m.object(1, "NSArray"));
  return &m.self;
}

/// It runs at once, so it reads only what earlier commands have finished.
Reply run_graph(M m) {
  m.object(0, "MTLCommandQueue");
  const std::vector<Object*>& results = m.object(3, "NSDictionary").held;
  const auto fed = [&](const Object* tensor) {
    const std::vector<Object*>& feeds = m.object(1, "NSDictionary").held;
    const Object* data = *(std::ranges::find(feeds, tensor) + 1);
    require(data->numbers == tensor->numbers, "a feed has the wrong shape");
    return data;
  };
  const auto as_array = [](const Object* of) {
    return std::array{of->numbers.at(0), of->numbers[1], of->numbers[2], of->numbers.at(3)};
  };
  const std::vector<Object*>& operands = results.at(0)->held;
  const Object* images = fed(operands.at(0));
  const Object* weights = fed(operands[1]);
  const std::vector<std::int64_t>& window = operands[2]->numbers;
  require(weights->numbers[2] == images->numbers[3] && weights->numbers[3] == results[1]->numbers[3],
          "the channels disagree");
  convolve({as_array(images),
            as_array(results[1]),
            {weights->numbers[0], weights->numbers[1]},
            {window[0], window[1]},
            {window[2], window[3]},
            true},
           images->memory, weights->memory, results[1]->memory);
  return {};
}

}  // namespace

Methods shader_methods() {
  return {
      {"+MPSMatrixDescriptor matrixDescriptorWithRows:columns:rowBytes:dataType:", describe_matrix},
      {"MPSMatrix initWithBuffer:offset:descriptor:", init_matrix},
      {"MPSMatrixMultiplication "
       "initWithDevice:transposeLeft:transposeRight:resultRows:resultColumns:interiorColumns:alpha:beta:",
       init_product},
      {"MPSMatrixMultiplication encodeToCommandBuffer:leftMatrix:rightMatrix:resultMatrix:", encode_product},
      {"MPSGraph placeholderWithShape:dataType:name:", add_placeholder},
      {"+MPSGraphConvolution2DOpDescriptor descriptorWithStrideInX:strideInY:dilationRateInX:dilationRateInY:groups:"
       "paddingLeft:paddingRight:paddingTop:paddingBottom:paddingStyle:dataLayout:weightsLayout:",
       describe_window},
      {"MPSGraph convolution2DWithSourceTensor:weightsTensor:descriptor:name:", add_convolution},
      {"MPSGraphTensorData initWithMTLBuffer:shape:dataType:", init_data},
      {"MPSGraph runWithMTLCommandQueue:feeds:targetOperations:resultsDictionary:", run_graph},
  };
}

}  // namespace stand_in
