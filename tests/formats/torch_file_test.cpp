#include "formats/torch_file.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "base/random.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::test {
namespace {

fs::path state_dict(const char* name) { return fixture("state_dicts") / name; }

void expect_same_tensors(const MappedTensors& file, const NamedTensors& expected) {
  ASSERT_EQ(file.entries().size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    const at::Tensor read = file.read(name);
    EXPECT_TRUE(read.scalar_type() == tensor.scalar_type() && read.equal(tensor)) << name;
  }
}

TEST(TorchFile, GivesWhatTorchSaved) {
  const NamedTensors expected = SafetensorsFile(state_dict("nested.safetensors")).read_all();
  expect_same_tensors(TorchFile(state_dict("nested.pt"), "model"), expected);
  expect_same_tensors(TorchFile(state_dict("zip64.pt"), "model"), expected);

  const TorchFile whole(state_dict("nested.pt"));
  EXPECT_EQ(whole.entries().size(), expected.size() + 1);
  EXPECT_TRUE(whole.read("moments.0.0").equal(at::ones(2)));
  const at::Tensor part = at::empty(5, at::kDouble);
  whole.read_part("model.views.transposed", {4, 2, 3}, 7, part);
  EXPECT_TRUE(
      part.equal(expected.at("views.transposed").flatten().slice(0, 7, 12).to(at::kDouble)));
}

TEST(TorchFile, AnythingButTensorsIsRefusedWithItsCause) {
  const auto refuses = [](const char* name, std::string_view cause) {
    return fails_with([&] { const TorchFile file(state_dict(name)); }, {name, cause});
  };
  EXPECT_TRUE(refuses("code.pt", "\"posix.getpid\" to be run for hook, and Sinew runs no code"));
  EXPECT_TRUE(refuses("module.pt", "torch.nn.modules.linear.Identity"));
  EXPECT_TRUE(refuses("legacy.pt", "before 1.6"));
  EXPECT_TRUE(refuses("compressed.pt", "compressed"));
  EXPECT_TRUE(refuses("vast.pt", "[100000, 100000]"));
  EXPECT_TRUE(refuses("endless.pt", "nested more than 16 deep"));
  EXPECT_TRUE(refuses("doubling.pt", "more than 200000 values"));
  EXPECT_TRUE(refuses("nested.safetensors", "no ZIP archive"));
  EXPECT_TRUE(refuses("../saved/tensor_view.pt", "holds no dict"));
}

TEST(TorchFile, EveryCutIsRefused) {
  const TemporaryFolder folder;
  const std::string whole = read_file(state_dict("nested.pt"));
  for (std::size_t lost = 1; lost + 2 < whole.size(); lost += 1 + (lost / 16)) {
    write_file(folder / "cut.pt", whole.substr(0, whole.size() - lost), Durability::kProcess);
    EXPECT_TRUE(
        fails_with([&] { const TorchFile file(folder / "cut.pt"); }, {"cut.pt", "truncated"}))
        << lost;
  }
}

TEST(TorchFile, ADamagedFileIsRefusedOrStaysWithinItsBytes) {
  const TemporaryFolder folder;
  Random random(3, "damage");
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = read_file(state_dict(trial % 2 == 0 ? "nested.pt" : "zip64.pt"));
    bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.below(256));
    write_file(folder / "altered.pt", bytes, Durability::kProcess);
    try {
      for (const auto& [name, tensor] : TorchFile(folder / "altered.pt").read_all()) {
        EXPECT_LE(tensor.nbytes(), bytes.size()) << trial;
      }
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), {"altered.pt"}));
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

TEST(TorchFile, WhatIsWrittenReadsBackAndIsAlwaysTheSame) {
  const TemporaryFolder folder;
  const SafetensorsFile source(state_dict("nested.safetensors"));
  write_torch_file(folder / "all.pt", source, "");
  expect_same_tensors(TorchFile(folder / "all.pt"), source.read_all());
  write_torch_file(folder / "again.pt", source, "");
  EXPECT_EQ(read_file(folder / "again.pt"), read_file(folder / "all.pt"));

  write_torch_file(folder / "part.pt", source, "layer.0.");
  expect_same_tensors(TorchFile(folder / "part.pt"), {{"weight", source.read("layer.0.weight")},
                                                      {"bias", source.read("layer.0.bias")}});
}

}  // namespace
}  // namespace sinew::test
