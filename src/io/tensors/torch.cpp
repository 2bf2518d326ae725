// PyTorch's two containers: since version 1.6 a zip, and before that a row of pickles followed by the data.
#include <map>

#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/torch_objects.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

// Everything lies in one folder, named after the file as it was first saved.
const ZipArchive::Member* find_pickle(const ZipArchive& archive) {
  const auto member = std::ranges::find_if(archive.members(), [](const ZipArchive::Member& candidate) {
    return std::string_view(candidate.name).substr(candidate.name.find('/') + 1) == kPickleName;
  });
  return member == archive.members().end() ? nullptr : &*member;
}

}  // namespace

bool looks_like_torch_zip(const ZipArchive& archive) { return find_pickle(archive) != nullptr; }

TensorFile read_torch_zip(const Input& input, const ZipArchive& archive) {
  const std::string& pickle_name = find_pickle(archive)->name;
  const std::string folder = pickle_name.substr(0, pickle_name.size() - kPickleName.size());
  std::map<std::string, const ZipArchive::Member*> members;
  for (const ZipArchive::Member& member : archive.members()) members.emplace(member.name, &member);
  // PyTorch can be told to leave checksums out, and never checks them.
  const auto open = [&](const std::string& name) -> std::optional<Source> {
    const auto member = members.find(folder + name);
    if (member == members.end()) return std::nullopt;
    return archive.open(*member->second, ZipArchive::Checksum::ignore);
  };

  const Source pickled = *open(std::string(kPickleName));
  kHeaderBytes.check(pickled.size(), pickled.place());
  Cursor cursor(Source(pickled.name(), pickled.read()));
  const Pickle pickle(cursor);
  const std::optional<Source> order = open("byteorder");
  const bool is_big = order && as_text(order->head(4).bytes()) == "big";

  TensorFile file = input.new_file("torch-zip");
  const auto find_storage = [&](const std::string& key) { return open("data/" + key); };
  torch::collect(pickle, find_storage, is_big ? std::endian::big : std::endian::little, file);
  return file;
}

// The first pickle is a magic number, which protocols 2 and up spell in binary and protocol 1 in decimal.
bool looks_like_torch_legacy(Bytes head) {
  const std::string_view start = as_text(head).substr(0, 32);
  return start.starts_with("L119547037146038801333356") ||
         (start.starts_with('\x80') &&
          start.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos);
}

TensorFile read_torch_legacy(const Input& input) {
  const Place place = input.source.place();
  Cursor cursor(input.source);
  const Pickle magic(cursor);
  if (const std::int64_t version = Pickle(cursor).root().integer; version != 1001) {
    throw bad_file(Cause::unknown_version, place, "unknown version: PyTorch serialisation {}; 1001 is known", version);
  }
  const Pickle system(cursor);
  const Pickle pickle(cursor);
  const Pickle keys(cursor);

  // Each storage gives its length in elements, and only the references to it say how large those are.
  std::map<std::string, ElementType> types;
  for (const Pickle::Value& value : pickle.values()) {
    if (const auto storage = torch::as_storage(value, place)) types.emplace(storage->key, storage->dtype);
  }
  std::map<std::string, Source> storages;
  for (const Pickle::Value* key : keys.root().items) {
    const auto type = types.find(key->text);
    if (type == types.end()) throw bad_file(Cause::malformed, place, "nothing refers to its storage '{}'", key->text);
    storages.emplace(key->text, cursor.skip(checked_byte_size(type->second, {cursor.read<std::int64_t>()}, place)));
  }

  TensorFile file = input.new_file("torch-legacy");
  const auto find_storage = [&](const std::string& key) {
    return storages.contains(key) ? std::optional(storages.at(key)) : std::nullopt;
  };
  torch::collect(pickle, find_storage, std::endian::little, file);
  return file;
}

}  // namespace planish::io
