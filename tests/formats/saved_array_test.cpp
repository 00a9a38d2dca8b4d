#include "formats/saved_array.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "base/random.h"
#include "formats/pickle.h"
#include "formats/zip.h"
#include "support/support.h"

namespace sinew::test {
namespace {

std::string pickle_of(const std::string& name) {
  return ZipFile(fixture("saved/" + name + ".pt")).read(name + "/data.pkl", 10'000);
}

TEST(SavedArray, IsReadHoweverItWasLaidOut) {
  const at::Tensor table = (at::arange(6, at::kDouble).view({2, 3}) - 2) / 7;
  for (const char* name : {"numpy", "column_major", "rows", "tensor_view", "protocol4"}) {
    const at::Tensor read = read_saved_array(fixture("saved") / (std::string(name) + ".pt"));
    EXPECT_TRUE(read.is_contiguous() && close(read, table, 1e-16)) << name;
  }
}

TEST(SavedArray, AnythingElseIsRefusedWithItsName) {
  const auto reading = [](const char* name) {
    return [name] { read_saved_array(fixture("saved") / name); };
  };
  EXPECT_TRUE(fails_with(reading("code.pt"), {"code.pt", "posix.getpid", "runs no code"}));
  EXPECT_TRUE(fails_with(reading("vast.pt"), {"vast.pt", "256 MB"}));
  EXPECT_TRUE(fails_with(reading("ragged.pt"), {"differ in shape"}));
  EXPECT_TRUE(fails_with(reading("dict.pt"), {"something else", "torch.save"}));
  EXPECT_TRUE(fails_with(reading("toy.whl"), {"no data.pkl"}));
}

TEST(SavedArray, ADamagedFileIsRefusedOrReadsAsBefore) {
  const TemporaryFolder folder;
  Random random(1, "damage");
  for (const char* name : {"saved/numpy.pt", "saved/tensor_view.pt"}) {
    const std::string whole = read_file(fixture(name));
    const at::Tensor expected = read_saved_array(fixture(name));
    int refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = whole;
      bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.below(256));
      if (trial % 10 == 0) bytes.resize(random.below(std::ssize(bytes)));
      write_file(folder / "file", bytes, Durability::kProcess);
      try {
        EXPECT_TRUE(close(read_saved_array(folder / "file"), expected, 0)) << trial;
      } catch (const Error& error) {
        refused += contains(error.what(), {"file"}) ? 1 : 0;
      }
    }
    EXPECT_GT(refused, 60);
  }
}

TEST(Pickle, GivesPlainValues) {
  const Pickle pickle(pickle_of("dict"), "dict");
  const std::vector<const Pickled*>& items = pickle.root().items;
  ASSERT_EQ(items.size(), 6);
  EXPECT_EQ(items[0]->text, "states");
  EXPECT_EQ(items[1]->kind, Pickled::Kind::kCall);
  EXPECT_EQ(items[3]->real, 0.5);
  EXPECT_EQ(items[5]->integer, -(std::int64_t{1} << 40));
}

TEST(Pickle, AlteredBytesGiveAValueOrAnError) {
  Random random(2, "damage");
  int refused = 0;
  for (const char* name : {"dict", "protocol4", "tensor_view"}) {
    const std::string whole = pickle_of(name);
    for (int trial = 0; trial < 2000; ++trial) {
      std::string bytes = whole;
      bytes[random.below(std::ssize(bytes))] = whole[random.below(std::ssize(whole))];
      try {
        const Pickle pickle(bytes, "altered");
      } catch (const Error& error) {
        refused += contains(error.what(), {"altered", "at byte"}) ? 1 : 0;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Pickle, DeepNestingIsHarmlessAndLengthIsLimited) {
  EXPECT_EQ(Pickle("N" + std::string(200'000, '\x85') + ".", "deep").root().items.size(), 1);
  const std::string endless(Pickle::kMaxInstructions + 1, '(');
  EXPECT_TRUE(fails_with([&] { const Pickle pickle(endless, "long"); }, {"2000000 instructions"}));
}

}  // namespace
}  // namespace sinew::test
