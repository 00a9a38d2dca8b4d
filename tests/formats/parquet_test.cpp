#include "formats/parquet.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/random.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using Texts = std::vector<std::string>;

TEST(Parquet, ReadsWhatPyarrowWrote) {
  const ParquetFile file(fixture("data/pyarrow.parquet"));
  ASSERT_EQ(file.rows(), 10);
  EXPECT_TRUE(file.numbers("matrix").equal(at::arange(10).view({10, 1}) + at::arange(4)));
  EXPECT_EQ(file.width("matrix"), 4);
  EXPECT_EQ(file.numbers("unsigned")[9].item<std::int64_t>(), 4'000'000'009);
  EXPECT_TRUE(file.numbers("holes").isnan().flatten().equal(at::arange(10) == 4));
  EXPECT_EQ(file.numbers("holes")[5].item<double>(), 2.5);
  const auto words = file.text_lists("words");
  EXPECT_EQ(std::vector(words.begin() + 5, words.begin() + 8),
            (std::vector<Texts>{{"a", "b"}, {}, {"a"}}));
  EXPECT_EQ(file.kind("picture"), ColumnKind::kBytes);
  EXPECT_EQ(file.kind("day"), ColumnKind::kOther);
  EXPECT_EQ(file.kind("night"), ColumnKind::kAbsent);
}

TEST(Parquet, ColumnsOfAnyTypeAreCopiedUnread) {
  const TemporaryFolder folder;
  const auto all_of = [](const ParquetFile& file, const std::string& name) {
    ParquetValues values = file.group_values(name, 0);
    while (std::ssize(values.rows) < file.rows()) {
      std::ranges::move(file.group_values(name, std::ssize(values.rows)).rows,
                        std::back_inserter(values.rows));
    }
    return values;
  };
  const ParquetFile file(fixture("data/pyarrow.parquet"));
  for (const std::string& name : file.column_names()) {
    ParquetValues values = all_of(file, name);
    std::ranges::reverse(values.rows);
    if (name == "words") values.rows[2].clear();
    ParquetWriter writer(folder / name);
    writer.write({{ParquetColumn{"copy", &values}}});
    writer.finish(Durability::kProcess);
    const ParquetValues copy = all_of(ParquetFile(folder / name), "copy");
    EXPECT_EQ(copy.type, values.type) << name;
    EXPECT_EQ(copy.rows, values.rows) << name;
  }
  EXPECT_TRUE(ParquetFile(folder / "matrix").numbers("copy").equal(file.numbers("matrix").flip(0)));
  const auto words = ParquetFile(folder / "words").text_lists("copy");
  EXPECT_EQ(std::vector(words.begin() + 2, words.begin() + 5),
            (std::vector<Texts>{{}, {}, {"a", "b"}}));
}

TEST(Parquet, FindsItemsAcrossPagesAndRowGroups) {
  const ParquetFile file(fixture("data/pyarrow.parquet"));
  for (int first = 0; first < 10; ++first) {
    Texts expected;
    for (int row = first; row < 10; ++row) {
      expected.push_back(fmt::format("picture {}", row));
      EXPECT_EQ(file.items("picture", first, row - first + 1), expected);
    }
  }
}

TEST(Parquet, ReadsOneItemOfALargePageWithoutTheOthers) {
  const TemporaryFolder folder;
  Random random(0, "items");
  Texts items(90);
  for (std::string& item : items) {
    // Noise, which Snappy stores as it is, between runs and repeats, which it copies.
    for (std::int64_t part = random.below(12); part > 0; --part) {
      for (std::int64_t n = random.below(3000); n > 0; --n)
        item += static_cast<char>(random.bits());
      item += item.substr(0, random.below(9000)) + std::string(random.below(300), 'x');
    }
  }
  ParquetWriter writer(folder / "t.parquet");
  writer.write({{ParquetColumn{"x", ParquetColumn::Texts{items}}}});
  writer.finish(Durability::kProcess);
  const ParquetFile file(folder / "t.parquet");
  for (const std::int64_t row : random.permutation(90)) {
    ASSERT_TRUE(file.items("x", row, 1) == Texts{items[row]}) << row;
  }

  // Wiping the page's start ruins reading it whole, but not reading a later item.
  std::fstream(folder / "t.parquet", std::ios::in | std::ios::out) << std::string(200, '\0');
  EXPECT_TRUE(fails_with([&] { (void)file.items("x", 50, 2); }, {"damaged"}));
  const auto later =
      std::ranges::max_element(items.begin() + 40, items.begin() + 60, {}, &std::string::size);
  EXPECT_TRUE(file.items("x", later - items.begin(), 1) == Texts{*later});
}

TEST(Parquet, NamesTheRowThatHasNoTensorForm) {
  const ParquetFile file(fixture("data/pyarrow.parquet"));
  EXPECT_TRUE(fails_with([&] { (void)file.numbers("ragged"); }, {"row 7", "3 values"}));
  EXPECT_TRUE(fails_with([&] { (void)file.numbers("integer_holes"); }, {"row 4", "null"}));
  EXPECT_TRUE(fails_with([&] { (void)file.numbers("words"); }, {"does not hold numbers"}));
}

TEST(Parquet, TensorsOfAnyShapeAndTypeReadBack) {
  const TemporaryFolder folder;
  Random random(0, "parquet");
  for (const auto type : {at::kBool, at::kByte, at::kShort, at::kLong, at::kFloat, at::kDouble}) {
    std::vector<std::int64_t> shape{2 + random.below(200)};
    for (std::int64_t axes = random.below(4); axes > 0; --axes)
      shape.push_back(1 + random.below(4));
    const at::Tensor values = at::randint(type == at::kBool ? 2 : 256, shape).to(type);
    ParquetWriter writer(folder / "t.parquet");
    for (const at::Tensor& part : values.chunk(2)) writer.write({{ParquetColumn{"x", part}}});
    writer.finish(Durability::kProcess);
    const at::Tensor read = ParquetFile(folder / "t.parquet").numbers("x");
    EXPECT_TRUE(read.to(type).equal(values.reshape({shape[0], -1})));
  }
}

TEST(Parquet, AnUnfinishedFileLeavesNothing) {
  const TemporaryFolder folder;
  ParquetWriter(folder / "t.parquet").write({{ParquetColumn{"x", at::arange(3)}}});
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Parquet, DamageGivesAnErrorThatNamesTheFile) {
  const TemporaryFolder folder;
  const fs::path path = folder / "bad.parquet";
  const std::string whole = read_file(fixture("data/pyarrow.parquet"));
  const auto read = [&](std::string_view bytes) {
    write_file(path, bytes, Durability::kProcess);
    const ParquetFile file(path);
    (void)file.numbers("matrix");
    (void)file.items("picture", 0, 10);
    (void)file.text_lists("words");
  };
  EXPECT_TRUE(fails_with([&] { read(whole.substr(0, 2000)); }, {"bad.parquet", "truncated"}));
  EXPECT_TRUE(fails_with([&] { read(""); }, {"bad.parquet", "truncated"}));
  EXPECT_TRUE(fails_with([&] { read("<html>Sign in</html>"); }, {"not a Parquet file"}));
  Random random(0, "damage");
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string bytes = whole;
    bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.bits());
    try {
      read(bytes);
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), {"bad.parquet"}));
      ++refused;
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace sinew::test
