#include <caffe2/serialize/inline_container.h>

#include <cstring>

#include "base/error.h"
#include "formats/safetensors.h"
#include "formats/saved_array.h"
#include "formats/torch_file.h"
#include "formats/zip.h"
#include "fuzz/target.h"
#include "support/records.h"
#include "support/support.h"

namespace sinew::fuzz {
namespace {

/// As it is stored, and converted, as a model's weights are.
void read_each_tensor(const MappedTensors& file) {
  for (const auto& [name, entry] : file.entries()) {
    const at::Tensor stored = file.read(name);
    require(stored.nbytes() <= entry.bytes.size(), "a tensor is no larger than its bytes");
    file.read_into(name, at::empty(entry.shape, at::kFloat));
  }
}

/// A whole file, or its header and its data.
void run_safetensors(std::string_view input) {
  const auto parts = split_parts(input);
  const std::string bytes =
      parts.size() == 1
          ? std::string(input)
          : test::bytes_of_number<std::uint64_t>(parts[0].size()).append(parts[0]).append(parts[1]);
  const fs::path path = scratch_file("model.safetensors", bytes);
  read_each_tensor(SafetensorsFile(path));
  read_batch(path);
}

Inputs safetensors_seeds() {
  const fs::path path = scratch("seed.safetensors");
  write_batch(path, {.tensors = {{"matrix", at::ones({2, 3}, at::kFloat)},
                                 {"scalar", at::ones({}, at::kBFloat16)},
                                 {"empty", at::ones({0, 2}, at::kLong)},
                                 {"mask", at::ones({3}, at::kBool)}},
                     .task = {"lift", "drop"}});
  const std::string bytes = read_file(path);
  std::uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof(header));
  return {bytes, join_parts({bytes.substr(8, header), bytes.substr(8 + header)})};
}

std::string as_archive(std::span<const std::string_view> parts) {
  std::string bytes;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* more, std::size_t size) {
    bytes.append(static_cast<const char*>(more), size);
    return size;
  });
  for (std::size_t i = 0; i < parts.size(); ++i) {
    archive.writeRecord(i == 0 ? "data.pkl" : fmt::format("data/{}", i - 1), parts[i].data(),
                        parts[i].size());
  }
  archive.writeEndOfFile();
  return bytes;
}

/// A whole file of `torch.save`, or its pickle and its storages.
void run_pickle(std::string_view input) {
  const auto parts = split_parts(input);
  const bool is_whole = parts.size() == 1;
  const fs::path path = scratch_file("model.pt", is_whole ? std::string(input) : as_archive(parts));
  try {
    read_each_tensor(TorchFile(path, input.size() % 2 == 0 ? "" : "model"));
  } catch (const Error&) {
    // This reader leaves the archive to libzip.
    if (is_whole) throw;
    read_saved_array(path);
  }
}

Inputs pickle_seeds() {
  Inputs seeds{fixture_bytes("state_dicts/nested.pt"), fixture_bytes("state_dicts/zip64.pt")};
  for (const char* name : {"state_dicts/nested.pt", "saved/numpy.pt", "saved/protocol4.pt",
                           "saved/rows.pt", "saved/column_major.pt", "saved/tensor_view.pt"}) {
    const ZipFile archive(test::fixture(name));
    const std::string& first = archive.names().front();
    const std::string folder = first.substr(0, first.find('/'));
    std::vector<std::string> parts;
    for (std::string file = folder + "/data.pkl"; std::ranges::count(archive.names(), file) > 0;
         file = fmt::format("{}/data/{}", folder, parts.size() - 1)) {
      parts.push_back(archive.read(file, 1 << 20));
    }
    if (parts.size() == 1) parts.emplace_back();
    seeds.push_back(join_parts(parts));
  }
  return seeds;
}

}  // namespace

std::vector<Target> tensor_targets() {
  return {{"safetensors",
           run_safetensors,
           safetensors_seeds,
           {"F16", "F64", "I8", "U16", "U64", "dtype", "shape", "data_offsets", "__metadata__"}},
          {"pickle",
           run_pickle,
           pickle_seeds,
           {"ctorch._utils\n_rebuild_parameter\n", "ctorch\nBoolStorage\n", "ctorch\nIntStorage\n",
            "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f", "J\xff\xff\xff\x7f", "J\x01\x01\x01\x01",
            "PK\6\6", "PK\6\7", "\xff\xff\xff\xff"}}};
}

}  // namespace sinew::fuzz
