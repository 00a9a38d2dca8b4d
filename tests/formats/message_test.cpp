#include "formats/message.h"

#include <ATen/ATen.h>

#include "base/base64.h"
#include "base/random.h"
#include "formats/json_numpy.h"
#include "formats/msgpack.h"
#include "support/support.h"

namespace sinew::test {
namespace {

std::string packed_json(const Json& value) {
  std::string bytes;
  Json::to_msgpack(value, bytes);
  return bytes;
}

/// An array's description, in the spelling of each format.
std::pair<std::string, std::string> described_array(std::size_t bytes, const Json& dtype,
                                                    const Json& shape) {
  const Json data = Json::binary(std::vector<std::uint8_t>(bytes));
  const std::string text = encode_base64(std::string(bytes, '\0'));
  return {
      packed_json(
          {{"arm", {{"__ndarray__", true}, {"data", data}, {"dtype", dtype}, {"shape", shape}}}}),
      dump_json({{"arm", {{"__numpy__", text}, {"dtype", dtype}, {"shape", shape}}}})};
}

void expect_both_refuse(const std::pair<std::string, std::string>& spellings,
                        std::initializer_list<std::string_view> parts) {
  EXPECT_TRUE(fails_with([&] { unpack_message(spellings.first, "It"); }, parts));
  EXPECT_TRUE(fails_with([&] { parse_json_numpy(spellings.second, "It"); }, parts));
}

void expect_both_refuse_value(const Json& value, std::initializer_list<std::string_view> parts) {
  expect_both_refuse({packed_json(value), dump_json(value)}, parts);
}

TEST(Base64, HasTheVectorsOfItsStandard) {
  for (const auto& [bytes, text] :
       {std::pair("", ""), std::pair("f", "Zg=="), std::pair("fo", "Zm8="),
        std::pair("foobar", "Zm9vYmFy"), std::pair("\xFB\xFF\xFE", "+//+")}) {
    EXPECT_EQ(encode_base64(bytes), text);
    EXPECT_EQ(decode_base64(text), bytes);
  }
  for (const char* wrong : {"Zg", "Z===", "Zg==Zg==", "Zm9\n"}) EXPECT_FALSE(decode_base64(wrong));
}

TEST(Messages, ReadBackInEveryType) {
  Message sent{.values = {{"prompt", "lift"}, {"seed", ~std::uint64_t{0}}, {"t", {{"ms", -1.5}}}}};
  Json object = sent.values;
  for (const at::ScalarType type : {at::kByte, at::kChar, at::kShort, at::kInt, at::kLong,
                                    at::kHalf, at::kFloat, at::kDouble, at::kBool}) {
    const at::Tensor array = at::arange(6).view({2, 3}).t().to(type);
    sent.arrays[fmt::format("images/{}", toString(type))] = array;
    object["images"][toString(type)] = to_json_numpy(array);
  }
  for (Message read : {unpack_message(pack_message(sent), "It"),
                       unpack_message(pack_message(sent, {"images"}), "It"),
                       parse_json_numpy(dump_json(object), "It"),
                       parse_json_numpy(dump_json({{"encoded", dump_json(object)}}), "It")}) {
    read.values.erase("images");
    EXPECT_EQ(read.values, sent.values);
    ASSERT_EQ(read.arrays.size(), sent.arrays.size());
    for (const auto& [name, array] : sent.arrays) {
      EXPECT_EQ(read.arrays.at(name).scalar_type(), array.scalar_type());
      EXPECT_TRUE(read.arrays.at(name).equal(array)) << name;
    }
  }
}

TEST(Messages, PicturesStayInTheBytesAndKeepThemAlive) {
  auto bytes = std::make_shared<const std::string>(
      pack_message({.arrays = {{"image", at::full({9}, 7, at::kByte)}}}));
  const at::Tensor picture = unpack_message(*bytes, "It", bytes).arrays.at("image");
  EXPECT_EQ(picture.const_data_ptr(), bytes->data() + bytes->find("\7\7"));
  EXPECT_EQ(bytes.use_count(), 2);
}

TEST(Messages, ScalarsAndBytesArePlainValues) {
  const Message read = unpack_message(
      packed_json({{"seed", {{"__npgeneric__", true}, {"data", 3}, {"dtype", "<i8"}}},
                   {"prompt", Json::binary({'g', 'o'})}}),
      "It");
  EXPECT_EQ(read.values, Json({{"seed", 3}, {"prompt", "go"}}));
  EXPECT_EQ(parse_json_numpy(described_array(4, "<f4", Json::array()).second, "It").values["arm"],
            0);
}

TEST(Messages, Base64MayBeSpacedAndEscapedAsJsonAllows) {
  for (const char* data : {R"(:"/wD/")", R"(: "/wD/")", R"( :  "/wD/")", R"(:"\/wD\/")"}) {
    const std::string text =
        fmt::format(R"({{"a": {{"__numpy__"{}, "dtype": "|u1", "shape": [3]}}}})", data);
    EXPECT_TRUE(
        parse_json_numpy(text, "It").arrays.at("a").equal(at::tensor({255, 0, 255}, at::kByte)))
        << data;
  }
}

TEST(Messages, ABadArrayIsNamed) {
  expect_both_refuse(described_array(7, "<f4", {2}), {"\"arm\" has 7 bytes", "need 8"});
  expect_both_refuse(described_array(8, "|O", {1}), {R"("arm" has the dtype "|O")"});
  expect_both_refuse(described_array(4, ">f4", {1}), {"\"arm\"", "little-endian"});
  expect_both_refuse(described_array(4, 4, {1}), {"\"arm\"", "dtype"});
  for (const Json& shape :
       {Json{-1}, Json{1.5}, Json(3), Json{0, 1LL << 32, 1LL << 32}, Json(std::vector(9, 1))}) {
    expect_both_refuse(described_array(0, "|u1", shape), {"\"arm\"", "impossible"});
  }
  EXPECT_TRUE(fails_with([] { parse_json_numpy(R"({"arm": {"__numpy__": "?"}})", "It"); },
                         {"arm", "base64"}));
}

TEST(Messages, LimitsHoldWhateverTheBytesClaim) {
  Json deep = 1;
  for (int level = 0; level <= kMaxMessageDepth; ++level) deep = {{"a", deep}};
  expect_both_refuse_value(deep, {"a/a/a", "16 levels"});
  expect_both_refuse_value({{"state", std::vector(kMaxMessageValues, 0)}}, {"state", "16384"});
  expect_both_refuse_value({{std::string(257, 'k'), 0}}, {"256 bytes"});
  expect_both_refuse_value({{"prompt", std::string(65537, 'a')}}, {"prompt", "65536"});
  expect_both_refuse_value({1, 2}, {"not a map"});
  Json wide;
  for (int key = 0; key <= kMaxMessageKeys; ++key) wide[std::to_string(key)] = 0;
  expect_both_refuse_value(wide, {"256 keys"});
  Message many;
  for (int i = 0; i <= kMaxMessageArrays; ++i) many.arrays[std::to_string(i)] = at::zeros({1});
  for (const auto& [bytes, why] : std::vector<std::pair<std::string, std::string>>{
           {pack_message(many), "64 arrays"},
           {"\x81\xA1k\xDD\xFF\xFF\xFF\xFF", "cut short"},
           {"\x81\xA1k\xC6\xFF\xFF\xFF\xFF", "cut short"},
           {"\x82\xA1k\x01\xA1k\x01", "twice"},
           {"\x81\x01\x01", "not text"},
           {"\x81\xA1k\xD4\x01\x01", "extension"},
           {"\x80\x04\x95", "follows byte 1"}}) {  // The start of a pickle.
    EXPECT_TRUE(fails_with([&] { unpack_message(bytes, "It"); }, {why}));
  }
}

TEST(Messages, DamageIsAnErrorOrAMessageAndNothingElse) {
  const auto [packed, text] = described_array(12, "<f4", {1, 3});
  for (std::size_t size = 0; size < packed.size(); ++size) {
    EXPECT_TRUE(fails_with([&] { unpack_message(packed.substr(0, size), "It"); }, {"cut short"}));
    EXPECT_TRUE(fails_with([&] { parse_json_numpy(text.substr(0, size), "It"); }, {"JSON"}));
  }
  Random random(0, "damage");
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = trial % 2 == 0 ? packed : text;
    bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.bits());
    try {
      trial % 2 == 0 ? unpack_message(bytes, "It") : parse_json_numpy(bytes, "It");
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace sinew::test
