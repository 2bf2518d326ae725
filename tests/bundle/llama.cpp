#include "bundle/llama.h"

#include <cmath>
#include <cstring>

#include "base/half.h"
#include "base/random.h"
#include "import/models/decoder.h"

namespace planish::test {
namespace {

/// Draws the blocks' bytes, which is many times faster than quantising floats. A block is an f16 scale and 32 numbers
/// of four bits.
io::LazyTensor seeded_matrix(const std::string& name, std::int64_t rows, std::int64_t columns, double deviation) {
  constexpr std::size_t kBlockBytes = 18;
  constexpr double kDeviationOfFourBits = 4.6;
  const std::uint16_t scale = f32_to_f16(static_cast<float>(deviation / kDeviationOfFourBits));
  const auto produce = [=](const io::Sink& sink) {
    Random random(stable_hash(name));
    std::vector<std::byte> row(columns / 32 * kBlockBytes);
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::size_t at = 0; at < row.size(); at += kBlockBytes) {
        const std::array numbers{random.next(), random.next()};
        // A random sign keeps the mean at zero, and the low bits vary the scale by a quarter.
        const auto varied = static_cast<std::uint16_t>(scale ^ (random.next() & 0x80ff));
        std::memcpy(&row[at], &varied, sizeof varied);
        std::memcpy(&row[at + sizeof varied], numbers.data(), sizeof numbers);
      }
      sink(row);
    }
  };
  return {io::Place{"llama", name}, ElementType::q4_0, {rows, columns}, produce};
}

io::TensorFile seeded_file(const LlamaShape& shape) {
  io::TensorFile file;
  io::set_key(file.metadata, "general.architecture", {std::string("llama")});
  const importer::models::KeyWriter keys(file, "llama");
  keys.count("context_length", shape.context);
  keys.count("embedding_length", shape.width);
  keys.count("feed_forward_length", shape.hidden);
  keys.count("block_count", shape.layers);
  keys.count("attention.head_count", shape.heads);
  keys.count("attention.head_count_kv", shape.kv_heads);
  keys.real(importer::models::kRmsNormEpsilon, 1e-5);
  const auto add_matrix = [&](const std::string& name, std::int64_t rows, std::int64_t columns) {
    file.add(seeded_matrix(name + ".weight", rows, columns, 1 / std::sqrt(columns)));
  };
  const auto add_gains = [&](const std::string& name) {
    Random random(stable_hash(name));
    std::vector<float> gains(shape.width);
    for (float& gain : gains) gain = random.uniform(0.5, 1.5);
    keys.tensor(name + ".weight", gains);
  };
  file.add(seeded_matrix("token_embd.weight", shape.vocabulary, shape.width, 1));
  const std::int64_t kv_width = shape.width / shape.heads * shape.kv_heads;
  for (std::int64_t layer = 0; layer < shape.layers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    add_gains(block + "attn_norm");
    add_matrix(block + "attn_q", shape.width, shape.width);
    add_matrix(block + "attn_k", kv_width, shape.width);
    add_matrix(block + "attn_v", kv_width, shape.width);
    add_matrix(block + "attn_output", shape.width, shape.width);
    add_gains(block + "ffn_norm");
    add_matrix(block + "ffn_gate", shape.hidden, shape.width);
    add_matrix(block + "ffn_up", shape.hidden, shape.width);
    add_matrix(block + "ffn_down", shape.width, shape.hidden);
  }
  add_gains("output_norm");
  add_matrix("output", shape.vocabulary, shape.width);
  return file;
}

}  // namespace

graph::GraphPtr seeded_llama(const LlamaShape& shape) {
  const io::TensorFile file = seeded_file(shape);
  return importer::models::build_decoder({}, {file, 0});
}

std::uint64_t weight_bytes_per_token(const LlamaShape& shape) {
  const io::TensorFile file = seeded_file(shape);
  return file.byte_count() - file.at("token_embd.weight").byte_count();
}

}  // namespace planish::test
