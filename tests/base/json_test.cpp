#include "base/json.h"

#include <cmath>

#include "base/random.h"
#include "base/versioned.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Json, ReadsPythonsSpellingsAndLeavesStringsAlone) {
  const Json json =
      parse_json(R"({"z": [NaN, -Infinity, None], "a": "True, // 'NaN',]", 'it\'s': '"'})", "t");
  EXPECT_EQ(json.begin().key(), "z");
  EXPECT_TRUE(std::isnan(json["z"][0].get<double>()));
  EXPECT_EQ(json["z"][1], -HUGE_VAL);
  EXPECT_TRUE(json["z"][2].is_null());
  EXPECT_EQ(json["a"], "True, // 'NaN',]");
  EXPECT_EQ(json["it's"], "\"");
}

TEST(Json, ReadsUtf16) {
  const std::string little("\xFF\xFE\"\0\xE9\0\x3D\xD8\x42\xDE\"\0", 12);
  const std::string big("\xFE\xFF\0\"\0\xE9\xD8\x3D\xDE\x42\0\"", 12);
  EXPECT_EQ(parse_json(little, "t"), "é🙂");
  EXPECT_EQ(parse_json(big, "t"), "é🙂");
}

TEST(Json, ErrorsNameTheFileAndLine) {
  EXPECT_TRUE(fails_with([] { parse_json("/*\n*/{\n\"a\": ?}", "x.json"); }, {"x.json", "line 3"}));
  EXPECT_TRUE(fails_with([] { parse_json(R"({"a": 1, "a": 2})", "x.json"); }, {"\"a\" twice"}));
  EXPECT_TRUE(fails_with([] { parse_json(std::string(100000, '['), "x"); }, {"64 levels"}));
  EXPECT_TRUE(
      fails_with([] { json_get<int>({{"fps", 1.5}}, "fps", "info"); }, {"info: fps", "1.5"}));
  EXPECT_TRUE(fails_with([] { json_get<int>(Json::array(), "fps", "info"); }, {"an object"}));
  EXPECT_TRUE(fails_with([] { json_as<std::uint8_t>(256, "n"); }, {"out of range"}));
}

TEST(Json, YamlTakesAnyLineBreakAndNamesInvisibleFaults) {
  EXPECT_EQ(parse_yaml("a:\r  b: 1\r", "t")["a"]["b"], "1");
  EXPECT_TRUE(
      fails_with([] { parse_yaml("a:\n\tb: 1\n", "x.yaml"); }, {"x.yaml", "line 2", "tabs"}));
}

TEST(Json, YamlNamesAStrayComma) {
  EXPECT_TRUE(fails_with([] { parse_yaml("{a: 1},", "x.yaml"); }, {"x.yaml", "column 7"}));
  EXPECT_EQ(parse_yaml("---\n---\na: 1\n...\n---\n", "t")["a"], "1");
}

TEST(Json, YamlAliasesCannotExpandWithoutBound) {
  std::string text = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    text += fmt::format("a{0}: &a{0} [{1}]\n", i,
                        fmt::join(std::vector(10, fmt::format("*a{}", i - 1)), ", "));
  }
  EXPECT_TRUE(fails_with([&] { parse_yaml(text, "x.yaml"); }, {"x.yaml", "more than"}));
  EXPECT_TRUE(fails_with([] { parse_yaml("&a [*a]", "x.yaml"); }, {"levels"}));
}

TEST(Json, DamagedTextIsReadOrRefusedButNeverCrashes) {
  const std::string text =
      R"({"a": [1, 2.5e3, True, 'x\'y'], /* c */ "b": {"c": NaN, "d": "\u00e9"},})";
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed, "json");
    std::string damaged =
        text.substr(0, seed % 2 == 0 ? text.size() : random.below(std::ssize(text)) + 1);
    damaged[random.below(std::ssize(damaged))] = static_cast<char>(random.below(256));
    try {
      parse_json(damaged, "t");
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Json, ANewerFormatVersionIsRefused) {
  const TemporaryFolder folder;
  write_json(folder / "a.json", {{"version", 2}});
  EXPECT_EQ(read_versioned_json(folder / "a.json", 2)["version"], 2);
  EXPECT_TRUE(
      fails_with([&] { read_versioned_json(folder / "a.json", 1); }, {"version 2", "Update"}));
}

}  // namespace
}  // namespace sinew::test
