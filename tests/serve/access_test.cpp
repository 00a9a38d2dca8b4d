#include "serve/access.h"

#include "base/api_key.h"
#include "base/secrets.h"
#include "support/support.h"

namespace sinew::test {
namespace {

int access_status(const ServerOptions& options, const AccessHeaders& headers,
                  std::string_view address = "127.0.0.1") {
  return static_cast<int>(access_refusal(options, address, headers).value_or(Response{}).status);
}

TEST(Access, OnlyAnExposedServerWithoutAKeyWarns) {
  for (const char* address : {"0.0.0.0", "::", "192.0.2.7"}) {
    EXPECT_TRUE(contains(exposure_warning({}, address).value_or(""), {address, "SINEW_API_KEY"}));
    EXPECT_FALSE(exposure_warning({.api_key = "key"}, address));
  }
  for (const char* address : {"127.0.0.1", "127.1.2.3", "::1"}) {
    EXPECT_FALSE(exposure_warning({}, address));
  }
}

TEST(Access, OnlyTheWholeKeyOpens) {
  const ServerOptions options{.api_key = "abab"};
  for (const char* right : {"Api-Key abab", "bearer  abab"}) {
    EXPECT_EQ(access_status(options, {.host = "any.example", .authorization = right}), 200);
  }
  for (const char* wrong : {"", "abab", "Api-Key", "Api-Key ", "Api-Key ab", "Api-Key abababab",
                            "Api-Key abaB", "Basic abab"}) {
    EXPECT_EQ(access_status(options, {.authorization = wrong}), 401) << wrong;
  }
}

TEST(Access, PagesOfOtherOriginsAreRefused) {
  const ServerOptions options{.allowed_origins = {"http://localhost:3000/"}};
  for (const char* origin : {"https://page.example", "null", "http://localhost:3001"}) {
    EXPECT_EQ(access_status(options, {.host = "localhost:8000", .origin = origin}), 403) << origin;
  }
  for (const char* origin : {"", "http://localhost:8000", "http://LOCALHOST:3000"}) {
    EXPECT_EQ(access_status(options, {.host = "localhost:8000", .origin = origin}), 200) << origin;
  }
}

TEST(Access, ARebindingPageIsRefused) {
  const AccessHeaders rebound{.host = "page.example:8000", .origin = "http://page.example:8000"};
  EXPECT_EQ(access_status({}, rebound), 403);
  EXPECT_EQ(access_status({}, rebound, "0.0.0.0"), 403);
  EXPECT_EQ(access_status({}, {.host = "127.0.0.1.page.example"}), 403);
  EXPECT_EQ(access_status({.allowed_hosts = {"page.example"}}, rebound), 200);
  EXPECT_EQ(access_status({}, {.host = "workstation:8000"}, "0.0.0.0"), 200);
  for (const char* host : {"0.0.0.0:8000", "[::1]:8000", "LocalHost"}) {
    EXPECT_EQ(access_status({}, {.host = host}), 200) << host;
  }
}

TEST(Access, TheKeyIsReadAsEditorsSaveItAndThenHidden) {
  const TemporaryFolder folder;
  write_file(folder / "key",
             "\xEF\xBB\xBF"
             "0123-served-key\r\n");
  EXPECT_EQ(read_api_key(folder / "key"), "0123-served-key");
  EXPECT_EQ(redacted("a 0123-served-key"), "a ***");
  write_file(folder / "key", "\n");
  EXPECT_TRUE(fails_with([&] { read_api_key(folder / "key"); }, {"holds no key"}));
  write_file(folder / "key", "two\nlines");
  EXPECT_TRUE(fails_with([&] { read_api_key(folder / "key"); }, {"one word"}));
}

}  // namespace
}  // namespace sinew::test
