// The methods of Metal that the runtime uses. Commands run only when they are committed, and they or
// later ones of their queue are waited for.
#include <algorithm>
#include <cstring>
#include <utility>

#include "stand_ins/objc.h"

namespace stand_in {
namespace {

using M = const Message&;

// From Apple's headers.
constexpr int kStorageModeShared = 0;
constexpr int kUsageReadAndWrite = 3;
constexpr int kFamilyMetal3 = 5001;
constexpr int kLanguageVersion3 = 3 << 16;
constexpr int kMostBytesSet = 4096;
/// Stands for the time after which macOS ends a command buffer. MLX commits after at most this many operations.
constexpr int kMostCommands = 50;
enum Status : std::uint8_t { kNotEnqueued = 0, kCommitted = 2, kCompleted = 4, kError = 5 };

/// A command buffer's numbers are its status and whether an encoder is open, and it uses its queue. A queue holds the
/// committed command buffers that have not run. An encoder holds its command buffer first.
enum : std::uint8_t { kStatus, kIsEncoding };

Object* the_device() {
  static auto* const kDevice = new Object{"MTLDevice"};
  return kDevice;
}

std::int64_t largest_buffer() { return setting("STAND_IN_LARGEST_BUFFER", std::int64_t{1} << 32); }

Reply new_buffer(M m) {
  require(m.words[0] <= largest_buffer(), "a buffer is longer than maxBufferLength");
  require(m.words[1] == kStorageModeShared, "a buffer is not shared");
  char* memory = allocate(m.words[0]);
  return memory ? make({.kind = "MTLBuffer", .numbers = {m.words[0]}, .memory = memory}) : nullptr;
}

Reply new_library(M m) {
  require(m.object(1, "MTLCompileOptions").numbers == std::vector<std::int64_t>{0, kLanguageVersion3},
          "the options must turn fast math off and choose Metal 3");
  const std::string& source = m.object(0, "NSString").text;
  require(source.find("\n#pragma METAL fp contract(off)\n") != std::string::npos,
          "without fast math, Metal still contracts products and sums");
  return make({.kind = "MTLLibrary", .text = source, .program = std::make_shared<Program>(source, "metal_stdlib")});
}

/// Its numbers are how many pointers and how many words its arguments have.
Reply new_function(M m) {
  const std::string& name = m.object(0, "NSString").text;
  if (!m.self.program->find(name)) return {};
  const std::size_t start = m.self.text.find("struct " + name + "_arguments");
  const std::string members = m.self.text.substr(start, m.self.text.find('}', start) - start);
  return make({.kind = "MTLFunction",
               .text = name,
               .numbers = {std::ranges::count(members, '*'), std::ranges::count(members, ';')},
               .program = m.self.program});
}

Reply new_pipeline(M m) {
  Object pipeline = m.object(0, "MTLFunction");
  pipeline.kind = "MTLComputePipelineState";
  return make(pipeline);
}

Reply open_encoder(M m, const char* kind) {
  require(m.self.numbers[kStatus] == kNotEnqueued && !std::exchange(m.self.numbers[kIsEncoding], 1),
          "an encoder cannot start now");
  return autoreleased(make({.kind = kind, .held = {retained(&m.self)}}));
}

Object& commands_of(M m) {
  Object& commands = *m.self.held[0];
  require(commands.numbers[kIsEncoding] && m.self.text.empty(), "the encoder has ended");
  return commands;
}

Reply end_encoding(M m) {
  commands_of(m).numbers[kIsEncoding] = 0;
  m.self.text = "ended";
  return {};
}

Reply hold(M m, const char* kind) {
  commands_of(m);
  m.self.held.push_back(retained(&m.object(0, kind)));
  return {};
}

Reply use_resource(M m) {
  commands_of(m);
  require(m.words[1] == kUsageReadAndWrite, "an unexpected usage");
  m.self.used.push_back(&m.object(0, "MTLBuffer"));
  return {};
}

Reply set_bytes(M m) {
  require(m.words[1] > 0 && m.words[1] <= kMostBytesSet && m.words[2] == 0,
          "the arguments must be few, and in buffer 0");
  m.self.numbers.assign(m.pointer<std::int64_t>(0), m.pointer<std::int64_t>(0) + m.words[1] / 8);
  return {};
}

/// x86-64 passes a struct of this size on the stack, after four free registers, and AArch64 by its address.
Size size_of(M m, int position) {
#ifdef __x86_64__
  const std::int64_t* words = &m.words.at(4 + 3 * position);
#else
  const std::int64_t* words = m.pointer<std::int64_t>(position);
#endif
  return {static_cast<std::uint32_t>(words[0]), static_cast<std::uint32_t>(words[1]),
          static_cast<std::uint32_t>(words[2])};
}

Reply dispatch(M m) {
  const std::vector<Object*>& held = m.self.held;
  const auto pipeline = std::ranges::find(held.rbegin(), held.rend(), "MTLComputePipelineState", &Object::kind);
  require(pipeline != held.rend() && std::ssize(m.self.numbers) == (*pipeline)->numbers[1],
          "the arguments do not fit a pipeline");
  std::vector<const Object*> buffers;
  for (int i = 0; i < (*pipeline)->numbers[0]; ++i) {
    const auto* address = reinterpret_cast<const char*>(m.self.numbers[i]);  // NOLINT(performance-no-int-to-ptr)
    if (!address) continue;
    const char* start = owner_of(address, 0);
    const auto buffer = std::ranges::find(m.self.used.rbegin(), m.self.used.rend(), start, &Object::memory);
    require(start && buffer != m.self.used.rend(), "a kernel uses a buffer that was not declared");
    buffers.push_back(*buffer);
  }
  commands_of(m).work.emplace_back([kernel = (*pipeline)->program->find((*pipeline)->text), words = m.self.numbers,
                                    blocks = size_of(m, 0), threads = size_of(m, 1), buffers]() mutable {
    for (const Object* buffer : buffers)
      require(buffer->references > 0, "a kernel's buffer was released before it ran");
    void* arguments = words.data();
    launch(kernel, &arguments, blocks, threads);
  });
  return {};
}

Reply blit(M m) {
  const char* from = m.object(0, "MTLBuffer").memory + m.words[1];
  char* to = m.object(2, "MTLBuffer").memory + m.words[3];
  const std::int64_t bytes = m.words[4];
  require(owner_of(from, bytes) && owner_of(to, bytes) && (m.words[1] | m.words[3] | bytes) % 4 == 0,
          "a copy is out of range, or not of words");
  for (const int buffer : {0, 2}) m.self.held.push_back(retained(m.pointer<Object>(buffer)));
  commands_of(m).work.emplace_back([=] { with_memory([&] { std::memcpy(to, from, bytes); }); });
  return {};
}

Reply commit(M m) {
  require(m.self.numbers[kStatus] == kNotEnqueued && !m.self.numbers[kIsEncoding],
          "the commands cannot be committed now");
  require(std::ssize(m.self.work) <= kMostCommands, "a command buffer is so long that macOS may end it");
  m.self.numbers[kStatus] = kCommitted;
  m.self.used[0]->held.push_back(retained(&m.self));
  return {};
}

/// STAND_IN_FAILING_COMMANDS is the number of a command buffer that fails, counted from 1.
Reply wait(M m) {
  static std::int64_t num_run = 0;
  require(m.self.numbers[kStatus] >= kCommitted, "waiting would never end");
  std::vector<Object*>& pending = m.self.used[0]->held;
  while (m.self.numbers[kStatus] == kCommitted) {
    Object* first = pending.front();
    pending.erase(pending.begin());
    for (const auto& work : std::exchange(first->work, {})) work();
    first->numbers[kStatus] = ++num_run == setting("STAND_IN_FAILING_COMMANDS", 0) ? kError : kCompleted;
    release_object(first);
  }
  return {};
}

Reply add_option(M m, std::int64_t value) {
  m.self.numbers.push_back(value);
  return {};
}

}  // namespace

Methods metal_methods() {
  return {
      {"MTLDevice name", [](M) -> Reply { return autoreleased(make({.kind = "NSString", .text = "Stand-in"})); }},
      {"MTLDevice recommendedMaxWorkingSetSize", [](M) -> Reply { return std::int64_t{1} << 32; }},
      {"MTLDevice maxBufferLength", [](M) -> Reply { return largest_buffer(); }},
      {"MTLDevice supportsFamily:", [](M m) -> Reply { return m.words[0] == kFamilyMetal3 ? 1 : 0; }},
      {"MTLDevice newCommandQueue", [](M) -> Reply { return make({"MTLCommandQueue"}); }},
      {"MTLDevice newBufferWithLength:options:", new_buffer},
      {"MTLDevice newLibraryWithSource:options:error:", new_library},
      {"MTLDevice newComputePipelineStateWithFunction:error:", new_pipeline},
      {"MTLCompileOptions setFastMathEnabled:", [](M m) { return add_option(m, m.flag(0) ? 1 : 0); }},
      {"MTLCompileOptions setLanguageVersion:", [](M m) { return add_option(m, m.words[0]); }},
      {"MTLLibrary newFunctionWithName:", new_function},
      {"MTLComputePipelineState maxTotalThreadsPerThreadgroup", [](M) -> Reply { return 1024; }},
      {"MTLBuffer device", [](M) -> Reply { return the_device(); }},
      {"MTLBuffer storageMode", [](M) { return Reply(std::int64_t{kStorageModeShared}); }},
      {"MTLBuffer length", [](M m) -> Reply { return m.self.numbers[0]; }},
      {"MTLBuffer contents", [](M m) -> Reply { return m.self.memory; }},
      {"MTLBuffer gpuAddress", [](M m) -> Reply { return m.self.memory; }},
      {"MTLCommandQueue device", [](M) -> Reply { return the_device(); }},
      {"MTLCommandQueue commandBuffer",
       [](M m) -> Reply {
         return autoreleased(make({.kind = "MTLCommandBuffer", .numbers = {kNotEnqueued, 0}, .used = {&m.self}}));
       }},
      {"MTLCommandBuffer computeCommandEncoder", [](M m) { return open_encoder(m, "MTLComputeCommandEncoder"); }},
      {"MTLCommandBuffer blitCommandEncoder", [](M m) { return open_encoder(m, "MTLBlitCommandEncoder"); }},
      {"MTLCommandBuffer commit", commit},
      {"MTLCommandBuffer waitUntilCompleted", wait},
      {"MTLCommandBuffer status", [](M m) -> Reply { return m.self.numbers[kStatus]; }},
      {"MTLCommandBuffer error", [](M) -> Reply { return autoreleased(make({"NSError"})); }},
      {"NSError code", [](M) -> Reply { return 2; }},
      {"NSError localizedDescription",
       [](M) -> Reply { return autoreleased(make({.kind = "NSString", .text = "timed out"})); }},
      {"MTLComputeCommandEncoder setComputePipelineState:", [](M m) { return hold(m, "MTLComputePipelineState"); }},
      {"MTLComputeCommandEncoder useResource:usage:", use_resource},
      {"MTLComputeCommandEncoder setBytes:length:atIndex:", set_bytes},
      {"MTLComputeCommandEncoder dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
      {"MTLComputeCommandEncoder endEncoding", end_encoding},
      {"MTLBlitCommandEncoder copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", blit},
      {"MTLBlitCommandEncoder endEncoding", end_encoding},
  };
}

}  // namespace stand_in

// NOLINTNEXTLINE(misc-use-internal-linkage): the runtime finds it by name.
extern "C" void* MTLCopyAllDevices() {
  const auto held = stand_in::lock();
  // Its buffers are shared with the host.
  stand_in::share_memory();
  stand_in::Object list{"NSArray"};
  if (stand_in::setting("STAND_IN_DEVICES", 1) > 0 && stand_in::setting("STAND_IN_DISPLAYS", 1) > 0)
    list.held.push_back(retained(stand_in::the_device()));
  return make(list);
}

// NOLINTNEXTLINE(misc-use-internal-linkage): the runtime finds it by name.
extern "C" void* MTLCreateSystemDefaultDevice() {
  const auto held = stand_in::lock();
  return stand_in::setting("STAND_IN_DEVICES", 1) > 0 ? retained(stand_in::the_device()) : nullptr;
}
