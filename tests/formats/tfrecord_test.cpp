#include "formats/tfrecord.h"

#include "base/error.h"
#include "formats/record_codecs.h"
#include "formats/tf_example.h"
#include "support/records.h"
#include "support/support.h"

namespace sinew::test {
namespace {

struct TfRecordFile : ::testing::Test {
  std::vector<std::string> read_all(std::string_view bytes) const {
    write_file(folder / "shard", bytes, Durability::kProcess);
    TfRecordReader reader(folder / "shard");
    std::vector<std::string> records;
    while (const auto record = reader.next()) records.emplace_back(record->data);
    return records;
  }

  TemporaryFolder folder;
  /// 21 bytes.
  std::string first = as_record("hello");
};

TEST_F(TfRecordFile, HasTheStandardChecksum) { EXPECT_EQ(crc32c_of("123456789"), 0xE3069283U); }

TEST_F(TfRecordFile, GivesItsRecords) {
  EXPECT_EQ(read_all(first + as_record("") + as_record("a longer one")),
            (std::vector<std::string>{"hello", "", "a longer one"}));
  EXPECT_TRUE(read_all("").empty());
}

TEST_F(TfRecordFile, NamesTheOffsetOfEveryCutAndEveryChangedByte) {
  const std::string whole = first + as_record("world!");
  for (std::size_t place = first.size(); place < whole.size(); ++place) {
    std::string changed = whole;
    changed[place] ^= 1;
    EXPECT_TRUE(fails_with([&] { read_all(changed); }, {"shard", "offset 21", "bad checksum"}));
    if (place == first.size()) continue;
    EXPECT_TRUE(
        fails_with([&] { read_all(whole.substr(0, place)); }, {"shard", "offset 21", "truncated"}));
  }
}

TEST_F(TfRecordFile, RefusesALengthBeyondTheLimitOrTheFile) {
  for (const std::uint64_t length : {kMaxRecordBytes + 1, ~std::uint64_t{0}}) {
    EXPECT_TRUE(fails_with([&] { read_all(first + record_head(length) + "data"); },
                           {"offset 21", "the limit is 2147483647"}));
  }
  EXPECT_TRUE(fails_with([&] { read_all(record_head(kMaxRecordBytes) + "data"); }, {"truncated"}));
  EXPECT_TRUE(fails_with([&] { read_all("\x1F\x8B\x08 and so on, packed"); }, {"gzip"}));
}

TEST(TfExample, ViewsTheWantedListsAndRefusesEveryCut) {
  TfRecordReader reader(
      fixture("data/rlds/bridge_orig/1.0.0/bridge_dataset-train.tfrecord-00000-of-00001"));
  const std::string_view message = reader.next()->data;
  std::map<std::string_view, ExampleList> lists{
      {"steps/action", {}}, {"steps/language_instruction", {}}, {"absent", {}}};
  parse_example(message, lists);
  EXPECT_EQ(lists["steps/action"].packed().size(), 7 * 7 * 4);
  const ExampleList& texts = lists["steps/language_instruction"];
  EXPECT_EQ(texts.strings(7), std::vector<std::string_view>(7, "pick up the cup"));
  EXPECT_TRUE(fails_with([&] { (void)texts.strings(6); }, {"more than 6"}));
  EXPECT_EQ(lists["absent"].kind, ExampleList::Kind::kEmpty);
  for (std::size_t size = 1; size < message.size(); size += 17) {
    EXPECT_THROW(parse_example(message.substr(0, size), lists), Error);
  }
}

}  // namespace
}  // namespace sinew::test
