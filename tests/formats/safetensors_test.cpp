#include "formats/safetensors.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "base/random.h"
#include "support/support.h"

namespace sinew::test {
namespace {

NamedTensors assorted_tensors() {
  return {{"bytes", at::arange(7).to(at::kByte)},
          {"empty", at::zeros({0, 3})},
          {"flag", at::arange(3).gt(0)},
          {"half", at::arange(5).to(at::kBFloat16)},
          {"scalar", at::full({}, 2.5, at::kDouble)},
          {"turned", at::arange(6).view({2, 3}).t()}};
}

TEST(Safetensors, TensorsAndTasksReadBack) {
  const TemporaryFolder folder;
  const Batch written{.tensors = assorted_tensors(), .task = {"a \"b\"\n", "杯"}};
  write_batch(folder / "a", written);
  const Batch read = read_batch(folder / "a");
  EXPECT_EQ(read.task, written.task);
  ASSERT_EQ(read.tensors.size(), written.tensors.size());
  for (const auto& [name, tensor] : written.tensors) {
    EXPECT_EQ(read.at(name).scalar_type(), tensor.scalar_type());
    EXPECT_TRUE(read.at(name).equal(tensor)) << name;
  }
}

TEST(Safetensors, ConvertsATensorOfSeveralPieces) {
  const TemporaryFolder folder;
  const at::Tensor large = at::arange(2'200'003, at::kDouble);
  write_safetensors(folder / "a", {{"large", large}});
  const at::Tensor converted = at::empty(large.sizes(), at::kFloat);
  SafetensorsFile(folder / "a").read_into("large", converted);
  EXPECT_TRUE(converted.equal(large.to(at::kFloat)));
}

TEST(Safetensors, EveryCutIsRefusedAndNoDamageCrashes) {
  const TemporaryFolder folder;
  write_safetensors(folder / "a", assorted_tensors());
  const std::string whole = read_file(folder / "a");
  const auto read = [&](std::string_view bytes) {
    write_file(folder / "b", bytes, Durability::kProcess);
    return SafetensorsFile(folder / "b").read_all();
  };
  for (std::size_t size = 0; size < whole.size(); size += 3) {
    EXPECT_TRUE(fails_with([&] { read(whole.substr(0, size)); }, {"truncated"})) << size;
  }
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed, "damage");
    std::string damaged = whole;
    damaged[random.below(std::ssize(damaged))] = static_cast<char>('+' + random.below(15));
    try {
      read(damaged);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace sinew::test
