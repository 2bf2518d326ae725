#include "compiler/codegen/gpu/device_functions.h"

#include <array>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace planish::codegen {
namespace {

/// A name may end in two underscores and some words with underscores between, which replace $1, $2 and so on.
struct DeviceFunction {
  std::string_view name;
  std::string_view result;
  std::string_view parameters;
  std::string_view cuda;
  std::string_view opencl = {};
  std::string_view metal = {};
};

constexpr std::string_view kFourProducts = R"(
  return sum + (i8)a * (i8)b + (i8)(a >> 8) * (i8)(b >> 8) + (i8)(a >> 16) * (i8)(b >> 16) + (a >> 24) * (b >> 24);)";

constexpr std::string_view kFourChoices = R"(
  u32 bytes = 0;
  for (int i = 0; i < 4; ++i, choices >>= 4) bytes |= ((choices & 4 ? high : low) >> 8 * (choices & 3) & 255) << 8 * i;
  return bytes;)";

constexpr std::string_view kRoundToBf16 = R"(
  const u32 bits = bits_of_f32(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;)";

constexpr std::string_view kFragments =
    "f32& c0, f32& c1, f32& c2, f32& c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1";

constexpr auto kFunctions = std::to_array<DeviceFunction>({
    {"f32_of_f16", "f32", "u16 x", R"(
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;)",
     "\n  return vload_half(0, (const __private half*)&x);", "\n  return (f32)as_type<half>(x);"},
    {"f16_of_f32", "u16", "f32 x", R"(
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;)",
     "\n  u16 y;\n  vstore_half_rte(x, 0, (__private half*)&y);\n  return y;", "\n  return as_type<u16>((half)x);"},
    {"bf16_of_f32", "u16", "f32 x", R"(
#if __CUDA_ARCH__ >= 800
  u16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
#else
  const u32 bits = bits_of_f32(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif)",
     kRoundToBf16, kRoundToBf16},
    {"untraceable", "u32", "u32 x", R"(
  asm("" : "+r"(x));
  return x;)",
     "\n  volatile u32 hidden = x;\n  return hidden;", "\n  return x;"},
    {"dot_of_bytes", "i32", "i32 a, i32 b, i32 sum", R"(
#if __CUDA_ARCH__ >= 610
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  for (int bit = 0; bit < 32; bit += 8) sum += (i8)(a >> bit) * (i8)(b >> bit);
#endif
  return sum;)",
     kFourProducts, kFourProducts},
    // Each of the four lowest nibbles of `choices` is below 8, and names a byte of `low` or `high`.
    {"permute_bytes", "u32", "u32 low, u32 high, u32 choices", R"(
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choices));
  return low;)",
     kFourChoices, kFourChoices},
    {"exchange_in_warp", "void", "u32& x, i32 flipped", R"(
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(x) : "r"(flipped));)"},

    {"release_next_kernel", "void", "", R"(
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif)"},
    {"await_earlier_kernels", "void", "", R"(
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif)"},
    {"prefetch_into_l2", "void", "const void* from", R"(
  asm volatile("prefetch.global.L2 [%0];" : : "l"(from));)"},

    {"copy_async", "void", "void* to, const void* from, bool reads", R"(
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.$1.shared.global [%0], [%1], 16, %2;"
      : : "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"(reads ? 16 : 0) : "memory");
#else
  uint4 words = {0u, 0u, 0u, 0u};
  if (reads) words = *(const uint4*)from;
  *(uint4*)to = words;
#endif)"},
    {"commit_copies", "void", "", R"(
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" : : : "memory");
#endif)"},
    {"await_copies", "void", "", R"(
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group $1;" : : : "memory");
#endif)"},

    {"load_fragments", "void", "u32& x0, u32& x1, u32& x2, u32& x3, const void* row", R"(
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x0), "=r"(x1), "=r"(x2), "=r"(x3) : "r"((u32)__cvta_generic_to_shared(row)) : "memory");)"},
    {"load_transposed_fragments", "void", "u32& x0, u32& x1, u32& x2, u32& x3, const void* row", R"(
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x0), "=r"(x1), "=r"(x2), "=r"(x3) : "r"((u32)__cvta_generic_to_shared(row)) : "memory");)"},
    {"warp_product_f16", "void", kFragments, R"(
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
  for (int later = 0; later < 2; ++later) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(later ? a2 : a0), "r"(later ? a3 : a1), "r"(later ? b1 : b0));
  }
#endif)"},
    // On Turing, each thread collects its two rows and two columns from the threads that hold them.
    {"warp_product_bf16", "void", kFragments, R"(
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
#pragma unroll 1
  for (int pair = 0; pair < 8; ++pair) {
    const int row = (threadIdx.x & 28) + pair % 4, column = threadIdx.x % 4 * 8 + pair % 4;
    const u32 b = pair < 4 ? b0 : b1;
    const u32 top = __shfl_sync(~0u, pair < 4 ? a0 : a2, row), bottom = __shfl_sync(~0u, pair < 4 ? a1 : a3, row);
    const u32 left = __shfl_sync(~0u, b, column), right = __shfl_sync(~0u, b, column + 4);
    const auto add = [](f32& sum, u32 x, u32 y) {
      sum = fmaf(f32_of_bits(x << 16), f32_of_bits(y << 16), sum);
      sum = fmaf(f32_of_bits(x & 0xffff0000u), f32_of_bits(y & 0xffff0000u), sum);
    };
    add(c0, top, left), add(c1, top, right), add(c2, bottom, left), add(c3, bottom, right);
  }
#endif)"},

    // Bits 0, 16 and 32 of a matrix descriptor start three counts of 16 bytes, and bit 62 asks for the 128-byte
    // swizzle.
    {"describe_matrix", "u64", "const void* start, u32 leading_bytes, u32 stride_bytes", R"(
  const u32 low = ((u32)__cvta_generic_to_shared(start) & 0x3ffffu) >> 4 | leading_bytes << 12;
  return (u64)(stride_bytes >> 4 | 1u << 30) << 32 | low;)"},
    {"publish_to_tensor_cores", "void", "", R"(
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");)"},
    {"begin_group_products", "void", "", R"(
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");)"},
    {"commit_group_products", "void", "", R"(
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");)"},
    {"await_group_products", "void", "", R"(
  asm volatile("wgmma.wait_group.sync.aligned $1;" : : : "memory");)"},
    {"hold_in_register", "void", "f32& x", R"(
  asm volatile("" : "+f"(x) : : "memory");)"},
});

std::string definition(DeviceKind kind, std::string_view result, std::string_view name, std::string_view parameters,
                       std::string_view body) {
  return fmt::format("\n{}{} {}({}) {{{}\n}}\n", kind == DeviceKind::cuda ? "__device__ __forceinline__ " : "static ",
                     result, name, parameters, body);
}

/// The words of the name are the columns, and a 1 for each operand whose rows in shared memory do not run along K.
std::string define_group_product(const std::string& name, std::string_view type,
                                 const std::vector<std::string>& words) {
  std::vector<int> sums(std::stoi(words.at(0)) / 2);
  for (int i = 0; i < std::ssize(sums); ++i) sums[i] = i;
  const auto list = [&](std::string_view pattern) {
    return join(sums, ", ", [&](int i) { return fmt::format(fmt::runtime(pattern), i); });
  };
  return definition(
      DeviceKind::cuda, "void", name, list("f32& c{}") + ", u64 a, u64 b",
      fmt::format(
          "\n  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, %{3}, %{4}, 1, 1, 1, {5}, "
          "{6};\"\n      : {7} : \"l\"(a), \"l\"(b));",
          words[0], type, list("%{}"), sums.size(), sums.size() + 1, words.at(1), words.at(2), list("\"+f\"(c{})")));
}

}  // namespace

std::string define_device_function(const std::string& name, DeviceKind kind) {
  const std::size_t end = name.find("__");
  const std::string stem = name.substr(0, end);
  const std::vector<std::string> words =
      end == std::string::npos ? std::vector<std::string>() : split(name.substr(end + 2), '_');
  constexpr std::string_view kGroupProduct = "group_product_";
  if (kind == DeviceKind::cuda && stem.starts_with(kGroupProduct))
    return define_group_product(name, stem.substr(kGroupProduct.size()), words);
  for (const DeviceFunction& function : kFunctions) {
    std::string body(kind == DeviceKind::cuda     ? function.cuda
                     : kind == DeviceKind::opencl ? function.opencl
                                                  : function.metal);
    if (function.name != stem || body.empty()) continue;
    for (std::size_t at = body.find('$'); at != std::string::npos; at = body.find('$'))
      body.replace(at, 2, words.at(body[at + 1] - '1'));
    return definition(kind, function.result, name, function.parameters, body);
  }
  throw InternalError("{} has no function {}", name_of(kind), name);
}

}  // namespace planish::codegen
