#include "compiler/kernels/table.h"

#include "compiler/kernels/primitives.h"

namespace planish::kernels {
namespace {

/// The table's bytes. A graph compares lists of integers when it looks for an equal node, and does not compare tensors.
constexpr graph::AttributeKey<Extents> kTableBytesAttr{"bytes"};

}  // namespace

const graph::OpDef kTable{
    .name = "table",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      return {{ElementType::u8, {std::ssize(node.get(kTableBytesAttr))}}};
    },
    .reference =
        [](const graph::ReferenceCall& call) {
          const Extents& numbers = call.node.get(kTableBytesAttr);
          const std::vector<std::uint8_t> bytes(numbers.begin(), numbers.end());
          return std::vector{HostTensor::of(ElementType::u8, {std::ssize(bytes)}, bytes)};
        },
};

loop::PrimExpr locate_table(Kernel& kernel, ElementType dtype, std::span<const std::byte> entries) {
  Extents numbers;
  for (const std::byte byte : entries) numbers.push_back(std::to_integer<int>(byte));
  const graph::Value table = kernel.result().graph().add({&kTable, {}, {{kTableBytesAttr, numbers}}}).output();
  return loop::bit_cast(kernel.locate(table, {0}).first, loop::Type::pointer_to(dtype));
}

}  // namespace planish::kernels
