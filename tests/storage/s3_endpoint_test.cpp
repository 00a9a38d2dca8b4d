#include <random>

#include "storage/mock_hub.h"
#include "storage/s3/credentials.h"
#include "storage/s3/digest.h"
#include "storage/s3/endpoint.h"

namespace sinew::test {
namespace {

/// Nothing here sends a request.
class ChoiceOfEndpoint : public ::testing::Test {
 protected:
  ChoiceOfEndpoint() {
    for (const char* name :
         {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION",
          "S3_REGION", "S3_ENDPOINT", "S3_USE_HTTPS", "S3_VERIFY_SSL", "AWS_ACCESS_KEY_ID",
          "AWS_SECRET_ACCESS_KEY", "OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY",
          "HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"}) {
      variables_.set(name, "");
    }
  }

  static s3::Endpoint choose(const std::string& url, const StoreOptions& options = {},
                             const s3::Profile& profile = {}) {
    return s3::choose_endpoint(parse_object_url(url, "URL"), options, profile);
  }

  static std::string address(const std::string& url, const StoreOptions& options = {},
                             const s3::Profile& profile = {}) {
    const s3::Endpoint found = choose(url, options, profile);
    return fmt::format("{}://{}{} {}", found.scheme, found.host(),
                       found.path(parse_object_url(url, "URL").key), found.region);
  }

  ScopedVariables variables_;
};

TEST_F(ChoiceOfEndpoint, EachCloudGetsItsHostAndStyle) {
  EXPECT_EQ(address("s3://b/a b+c"), "https://b.s3.us-east-1.amazonaws.com/a%20b%2Bc us-east-1");
  EXPECT_EQ(address("s3://b.c/k", {.region = "cn-north-1"}),
            "https://s3.cn-north-1.amazonaws.com.cn/b.c/k cn-north-1");
  EXPECT_EQ(address("obs://b/k", {.region = "cn-north-4"}),
            "https://b.obs.cn-north-4.myhuaweicloud.com/k cn-north-4");
  EXPECT_EQ(address("s3://b/k", {.endpoint = "obs.eu-west-101.myhuaweicloud.eu:443/"}),
            "https://b.obs.eu-west-101.myhuaweicloud.eu/k eu-west-101");
  EXPECT_EQ(address("obs://b/k", {.endpoint = "http://10.0.0.1:80"}),
            "http://10.0.0.1/b/k us-east-1");
  EXPECT_EQ(address("s3://b", {.endpoint = "http://minio:9000"}), "http://minio:9000/b us-east-1");
  EXPECT_EQ(address("s3://b", {.endpoint = "http://minio"}, {.addressing = "virtual"}),
            "http://b.minio/ us-east-1");
  EXPECT_TRUE(fails_with([] { choose("obs://b"); }, {"--remote.region", "S3_ENDPOINT"}));
  for (const char* wrong : {"ftp://host", "http://host/bucket", "http://me:word@host", "http://"}) {
    EXPECT_TRUE(fails_with([&] { choose("s3://b", {.endpoint = wrong}); }, {"HOST[:PORT]"}))
        << wrong;
  }
}

TEST_F(ChoiceOfEndpoint, FlagsComeBeforeVariablesAndThoseBeforeTheProfile) {
  const s3::Profile profile{.endpoint = "http://profile", .region = "of-profile"};
  variables_.set("S3_ENDPOINT", "modelarts");
  variables_.set("S3_USE_HTTPS", "0");
  variables_.set("S3_VERIFY_SSL", "0");
  EXPECT_EQ(address("s3://b"), "http://modelarts/b us-east-1");
  EXPECT_FALSE(choose("s3://b").verifies_certificate);
  EXPECT_TRUE(choose("s3://b", {.verify_ssl = true}).verifies_certificate);
  EXPECT_EQ(address("s3://b", {}, profile), "http://profile/b of-profile");
  variables_.set("AWS_ENDPOINT_URL", "http://all");
  variables_.set("AWS_REGION", "of-variable");
  EXPECT_EQ(address("s3://b", {}, profile), "http://all/b of-variable");
  variables_.set("AWS_ENDPOINT_URL_S3", "http://only");
  EXPECT_EQ(choose("s3://b", {}, profile).server, "only");
  EXPECT_EQ(choose("obs://b", {}, profile).server, "modelarts");
  EXPECT_EQ(address("s3://b", {.endpoint = "https://flag", .region = "r"}), "https://flag/b r");
}

TEST_F(ChoiceOfEndpoint, HuaweisKeysComeFirstForObsAndNeverGoToAws) {
  const auto source = [](const std::string& url, const StoreOptions& options) {
    return s3::keys_in_variables(choose(url, options)).source;
  };
  const StoreOptions own{.endpoint = "http://server"};
  variables_.set("ACCESS_KEY_ID", "a");
  EXPECT_TRUE(fails_with([&] { source("obs://b", own); }, {"only one of ACCESS_KEY_ID"}));
  variables_.set("SECRET_ACCESS_KEY", "s");
  EXPECT_EQ(source("obs://b", own), "ACCESS_KEY_ID");
  EXPECT_EQ(source("s3://b", own), "");
  variables_.set("OBS_ACCESS_KEY_ID", "a");
  variables_.set("OBS_SECRET_ACCESS_KEY", "s");
  EXPECT_EQ(source("s3://b", own), "OBS_ACCESS_KEY_ID");
  EXPECT_EQ(source("s3://b", {}), "");
  EXPECT_EQ(source("s3://b", {.endpoint = "s3.eu-west-1.amazonaws.com"}), "");
  variables_.set("AWS_ACCESS_KEY_ID", "a");
  variables_.set("AWS_SECRET_ACCESS_KEY", "s");
  EXPECT_EQ(source("s3://b", own), "AWS_ACCESS_KEY_ID");
  EXPECT_EQ(source("obs://b", own), "OBS_ACCESS_KEY_ID");
}

TEST(ObjectUrls, KeepTheirKeysAndRefuseWhatIsNone) {
  EXPECT_EQ(parse_object_url("obs://b/a%20b/?c#/", "").key, "a%20b/?c#");
  EXPECT_EQ((parse_object_url("s3://b/", "") / "k").text(), "s3://b/k");
  for (const char* wrong : {"s3://", "s3:///k", "http://b/k", "s3://b/a/../c", "s3://b/a//c",
                            "s3://me:hidden-word@b/k"}) {
    EXPECT_TRUE(fails_with([&] { parse_object_url(wrong, "--flag"); }, {"--flag"})) << wrong;
    EXPECT_FALSE(fails_with([&] { parse_object_url(wrong, "--flag"); }, {"hidden-word"}));
  }
}

TEST(ObjectUrls, NoKeyLeadsOutOfTheFolder) {
  const TemporaryFolder top;
  make_folder(top / "in/real");
  fs::create_directory_symlink(top.path(), top / "in/out");
  fs::create_directory_symlink("real", top / "in/near");
  const ObjectUrl source{"s3", "b", "p"};
  EXPECT_EQ(path_for_key(top / "in", "near/a", source), top / "in/near/a");
  EXPECT_TRUE(fails_with([&] { path_for_key(top / "in", "out/a", source); }, {"p/out/a", "link"}));

  const std::array<std::string, 8> pieces{"/", "/", "..", ".", "a", "out", "near", {'\0'}};
  std::mt19937 random(1);  // NOLINT(*-msc*, *-random-generator-seed): repeatable on purpose.
  int accepted = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string key;
    for (auto length = random() % 7; length > 0; --length)
      key += pieces.at(random() % pieces.size());
    fs::path path;
    if (fails_with([&] { path = path_for_key(top / "in", key, source); }, {"refused"})) continue;
    ++accepted;
    const std::string folder = fs::weakly_canonical(path.parent_path());
    EXPECT_TRUE(folder.starts_with(fs::canonical(top / "in").native())) << key;
    EXPECT_EQ(path, top / "in" / key);
  }
  EXPECT_GT(accepted, 300);
}

TEST(ObjectUrls, EncodingKeepsEveryByte) {
  std::string all;
  for (int byte = 0; byte < 256; ++byte) all += static_cast<char>(byte);
  EXPECT_EQ(s3::percent_decode(s3::percent_encode(all, "/")), all);
  EXPECT_EQ(s3::percent_decode("a+b%2B%zz%4"), "a b+%zz%4");
}

TEST(ObjectParts, CoverAnySizeInAtMostTenThousand) {
  for (const std::int64_t size : {0LL, 1LL, 16LL << 20, (16LL << 20) + 1, 5LL << 40}) {
    const auto parts = s3::Parts::chosen(size, {});
    EXPECT_LE(parts.count(), 10'000);
    EXPECT_EQ(parts.offset(parts.count() - 1) + parts.size(parts.count() - 1), size);
    EXPECT_EQ(parts.count() == 1, size <= 16LL << 20);
  }
}

}  // namespace
}  // namespace sinew::test
