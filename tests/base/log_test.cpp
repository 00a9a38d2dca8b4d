#include "base/log.h"

#include <sstream>

#include "base/log_output.h"
#include "base/random.h"
#include "base/secrets.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Secrets, AreTakenOutOfUrlsFlagsAndHeaders) {
  for (const auto& [text, shown] : std::initializer_list<std::pair<const char*, const char*>>{
           {"at http://me:pw@proxy:80/a@b.", "at http://***@proxy:80/a@b."},
           {"https://me:p@w@host and s3://ID:ab/cd+e@bucket/k",
            "https://***@host and s3://***@bucket/k"},
           {"/home/s3:/ID:key@bucket", "/home/s3:/***@bucket"},
           {"\"/k?X-Amz-Signature=0f&part=2&AccessKeyId=A\"",
            "\"/k?X-Amz-Signature=***&part=2&AccessKeyId=***\""},
           {"--hf_token=abc --policy.tokenizer=t", "--hf_token=*** --policy.tokenizer=t"},
           {"Authorization: Bearer abc\nHost: h", "Authorization: ***\nHost: h"}}) {
    EXPECT_EQ(redacted(text), shown);
  }
  for (const char* plain :
       {"", "http://host:9000/org/model@main", "s3://bucket/me@home", "://", "http://[::1]:80/a@b",
        "mail me@host: token=3", "?token=", "authorization:"}) {
    EXPECT_EQ(redacted(plain), plain);
  }
}

TEST(Secrets, AreKnownByValueInEverySpelling) {
  register_secret("short");
  register_secret("one/\"two\"+three");
  register_secret("three-and-four");
  EXPECT_EQ(redacted("short one%2F%22two%22%2Bthree one/\"two\"+three-and-four."),
            "short *** ***.");
  EXPECT_EQ(redacted(dump_json("one/\"two\"+three")), "\"***\"");

  setenv("OBS_SECRET_ACCESS_KEY", "0123456789abcdefghij\n", 1);
  setenv("ALL_PROXY", "me:proxy-word@proxy:80", 1);
  EXPECT_EQ(redacted("0123456789abcdefghij, me:proxy-word@proxy, proxy-word"),
            "***, ***@proxy, ***");
  EXPECT_EQ(redacted_options({{"a", {1, "x0123456789abcdefghij"}}, {"b", "/three-and-four"}}),
            Json({{"a", {1, "x***"}}, {"b", "/three-and-four"}}));
  unsetenv("OBS_SECRET_ACCESS_KEY");
  unsetenv("ALL_PROXY");
}

TEST(Secrets, AreFoundInAnySurroundings) {
  constexpr std::array kPieces{
      ":/", "/", "@", ":", "?", "&", "token", "=", " ", "\"", "authorization:", "[", "9"};
  register_secret("canary-1234");
  Random random(5, "surroundings");
  for (int trial = 0; trial < 500; ++trial) {
    std::string text;
    for (int i = 0; i < 12; ++i) text += kPieces.at(random.below(kPieces.size()));
    text.insert(random.below(std::ssize(text)), "canary-1234");
    const std::string shown = redacted(text);
    ASSERT_EQ(shown.find_first_of("y1234"), std::string::npos) << text << " gives " << shown;
  }
}

class Log : public ::testing::Test {
 protected:
  void SetUp() override { log::set_rank(3, 1); }
  void TearDown() override {
    log::end();
    log::set_rank(0, 0);
  }

  [[nodiscard]] fs::path file(int number) const {
    return folder_ / fmt::format("logs/rank-3.{:04}.log", number);
  }

  TemporaryFolder folder_;
};

TEST_F(Log, KeepsEarlyLinesAndAppendsToAnEarlierFile) {
  const CapturedLog console;
  for (const char* run : {"first", "second"}) {
    log::begin({.file_level = log::Level::kInfo});
    log::info("{} early", run);
    log::debug("too fine");
    EXPECT_EQ(fs::exists(folder_ / "logs"), run == std::string_view("second"));
    log::open_file(folder_ / "logs");
    log::record_error("failed");
    log::write(log::Level::kError, "failed");
  }
  std::string text;
  std::istringstream lines(read_file(file(1)));
  for (std::string time, line; lines >> time && std::getline(lines, line);) text += line;
  EXPECT_EQ(text, " INFO  first early ERROR failed INFO  second early ERROR failed");
  EXPECT_EQ(console.warnings.size(), 2);
  EXPECT_TRUE(log::holds_only_logs(folder_.path()));
  write_file(folder_ / "logs/notes.log", "");
  EXPECT_FALSE(log::holds_only_logs(folder_.path()));
}

TEST_F(Log, RotatesWithoutChangingAFullFileOrAnothersFile) {
  const fs::path other = folder_ / "logs/old-rank-3.0001.log";
  write_file(other, "kept");
  // Two lines fit.
  const log::Settings settings{.rotation = {.max_bytes = 90, .count = 3}};
  std::string eighth;
  for (int line = 1; line <= 20; ++line) {
    if (line % 7 == 1) log::begin(settings);
    log::open_file(folder_ / "logs");
    log::debug("line {}", line);
    if (line == 16) eighth = read_file(file(8));
  }
  EXPECT_EQ(read_file(file(8)), eighth);
  EXPECT_TRUE(contains(read_file(file(10)), {"line 19\n", "line 20\n"}));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "logs"), {}), 4);
  EXPECT_EQ(read_file(other), "kept");
}

TEST_F(Log, AFullDiskGetsOneWarningAndLinesComeBackWithTheRoom) {
  const CapturedLog console;
  make_folder(folder_ / "logs");
  fs::create_symlink("/dev/full", file(1));
  log::begin({});
  log::open_file(folder_ / "logs");
  for (int i = 0; i < 3; ++i) log::info("lost");
  ASSERT_EQ(console.warnings.size(), 1);
  EXPECT_TRUE(contains(console.warnings[0], {"No space left", "--log.dir"}));
  EXPECT_EQ(console.infos.size(), 3);

  fs::remove(file(1));
  write_file(file(1), "cut sho");
  log::info("back");
  EXPECT_TRUE(contains(read_file(file(1)), {"cut sho\n2", "back\n"}));
}

TEST_F(Log, JsonLinesAreValidWhateverTheBytes) {
  constexpr int kLines = 200;
  Random random(1, "bytes");
  log::begin({.is_json = true});
  ::testing::internal::CaptureStderr();
  for (int i = 0; i < kLines; ++i) {
    std::string bytes(random.below(40), ' ');
    for (char& byte : bytes) byte = static_cast<char>(random.bits());
    log::warn("{}", bytes);
  }
  log::debug("unseen");
  log::info("两\n\"lines\"");
  std::istringstream lines(::testing::internal::GetCapturedStderr());
  std::vector<Json> rows;
  for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
  ASSERT_EQ(rows.size(), kLines + 1);
  EXPECT_EQ(rows[0]["level"], "warning");
  rows.back().erase("time");
  EXPECT_EQ(dump_json(rows.back()),
            R"({"level":"info","rank":3,"node":1,"message":"两\n\"lines\"","version":1})");
}

}  // namespace
}  // namespace sinew::test
