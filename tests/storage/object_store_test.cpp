#include <fmt/chrono.h>

#include <fstream>
#include <set>
#include <thread>

#include "base/secrets.h"
#include "base/variables.h"
#include "storage/bucket_files.h"
#include "storage/mock_hub.h"

namespace sinew::test {
namespace {

using Kind = Fault::Kind;

class Objects : public WithBucket {
 protected:
  [[nodiscard]] std::int64_t unfinished_uploads(const std::string& key) const {
    const s3::Request listing{.message = {"GET"}, .query = {{"uploads", ""}, {"prefix", key}}};
    const std::string answer = s3::Client(url(), store_options()).send(listing, {}).body;
    return std::ranges::count(s3::parse_xml(answer).children, "Upload", &s3::XmlElement::name);
  }

  /// The message must hold `advice`.
  [[nodiscard]] std::optional<StoreFault> diagnosis(const ObjectUrl& place, StoreOptions options,
                                                    std::string_view advice) const {
    options.retry_s = 0;
    const auto check = [&] { ObjectStore(place, options).check("run/", StoreAccess::kWrite); };
    EXPECT_TRUE(fails_with(check, {advice}));
    EXPECT_FALSE(fails_with(check, {TestBucket::kSecretKey}));
    EXPECT_TRUE(bucket_.keys().empty());
    return fault_of(check);
  }

  /// Refuses what OBS's manual and its users say that it refuses.
  static Fault as_obs(const ProxiedRequest& request) {
    const auto& headers = request.headers;
    if (!headers.at("host").starts_with("bucket-")) {
      return Fault::reply(403, "VirtualHostDomainRequired");
    }
    const bool is_unusual = std::ranges::any_of(headers, [](const auto& header) {
      return header.first.starts_with("x-amz-checksum") || header.first == "x-amz-trailer" ||
             header.second.find("chunked") != std::string::npos;
    });
    const bool lacks_md5 = request.method == "PUT" && !headers.contains("content-md5");
    if (is_unusual || lacks_md5 || headers.at("x-amz-content-sha256").size() != 64) {
      return Fault::reply(400, "InvalidRequest");
    }
    return {};
  }

  ScopedVariables variables_;
  std::string large_ = some_bytes(11 * kMebibyte);
};

TEST_F(Objects, ReadBackAtEverySizeAroundAPart) {
  const ObjectStore store(url());
  for (const std::size_t size :
       {std::size_t{0}, std::size_t{1}, 5 * kMebibyte, 5 * kMebibyte + 1}) {
    const fs::path source = file("source", large_.substr(0, size));
    std::atomic<std::size_t> reported = 0;
    const Transfer transfer{.advance = [&](std::int64_t bytes) { reported += bytes; }};
    const ObjectInfo sent = store.put_file("k", source, transfer);
    const ObjectInfo got = store.get_file("k", folder_ / "new/copy", transfer);
    EXPECT_TRUE(read_file(folder_ / "new/copy") == read_file(source)) << size;
    EXPECT_EQ(got.sha256, file_sha256(source));
    EXPECT_EQ(got.etag, sent.etag);
    EXPECT_EQ(reported, 2 * size);
  }
  EXPECT_EQ(count("PUT", "partNumber"), 2);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "new"), {}), 1);
  // FIPS 180-2's first example.
  EXPECT_EQ(store.put_text("k", "abc").sha256,
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  store.remove("k");
  store.remove("k");
  EXPECT_FALSE(store.head("k"));
  EXPECT_FALSE(store.get_text("k"));
}

TEST_F(Objects, KeysKeepEveryCharacter) {
  const ObjectStore store(url());
  const std::set<std::string> keys{"p +/a b",         "p +/a+b",       "p +/a%20b",
                                   "p +/100%",        "p +/q?x=1&y#z", "p +/<&>'\"",
                                   "p +/数据/抓取 1", "p +/tab\there", "p +/ ends "};
  for (const std::string& key : keys) store.put_text(key, key);
  EXPECT_EQ(bucket_.keys("p +/"), std::vector(keys.begin(), keys.end()));
  for (const std::string& key : keys) EXPECT_EQ(store.get_text(key), key);
}

TEST_F(Objects, AListingGoesOnPastAThousandKeys) {
  const ObjectStore& direct = bucket_.store();
  direct.for_each(1005, {}, [&](std::size_t i, const std::stop_token&) {
    direct.put_text(fmt::format("many/{:04} +", i), "");
  });
  const std::vector<ObjectInfo> listed = ObjectStore(url()).list("many/");
  ASSERT_EQ(listed.size(), 1005);
  EXPECT_EQ(listed.back().key, "many/1004 +");
  EXPECT_EQ(count("GET", "continuation-token"), 1);
}

TEST_F(Objects, EveryRequestMayFailOnceInAnyWay) {
  const fs::path source = file("source", large_);
  for (const Fault& fault :
       {Fault::reply(500, "InternalError"), Fault::reply(503, "SlowDown"), Fault::reply(429, ""),
        Fault{Kind::kCutRequest}, Fault{Kind::kCutReply}}) {
    bucket_.set_faults([&, seen = std::set<std::string>()](const ProxiedRequest& request) mutable {
      const auto range = request.headers.find("range");
      const std::string end =
          range == request.headers.end() ? "" : range->second.substr(range->second.find('-'));
      return seen.insert(request.method + request.target + end).second ? fault : Fault();
    });
    const ObjectStore store(url());
    store.put_file("k", source);
    store.get_file(store.list("").at(0), folder_ / "copy");
    EXPECT_TRUE(read_file(folder_ / "copy") == large_);
    fs::remove(folder_ / "copy");
    store.remove("k");
  }
}

TEST_F(Objects, AnErrorInASuccessfulAnswerEndsNoUpload) {
  bucket_.set_faults([failed = false](const ProxiedRequest& request) mutable {
    const bool completes = request.method == "POST" && !request.target.ends_with("uploads=");
    return completes && !std::exchange(failed, true) ? Fault::reply(200, "InternalError") : Fault();
  });
  ObjectStore(url()).put_file("k", file("source", large_));
  EXPECT_EQ(count("POST", "uploadId"), 2);
  EXPECT_EQ(bucket_.keys(), std::vector<std::string>{"k"});
}

TEST_F(Objects, AnOutageAndASilenceAreWaitedOutUntilToldToStop) {
  store_options().timeout_s = 1;
  const ObjectStore store(url());
  bucket_.set_faults([stalled = false](const ProxiedRequest&) mutable {
    return std::exchange(stalled, true) ? Fault() : Fault{Kind::kStall};
  });
  bucket_.set_away(true);
  {
    const std::jthread comes_back([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      bucket_.set_away(false);
    });
    store.put_text("k", "");
  }
  EXPECT_EQ(count("PUT", "/k"), 2);

  std::stop_source stop;
  bucket_.set_faults([&](const ProxiedRequest&) {
    stop.request_stop();
    return Fault::reply(503, "SlowDown");
  });
  EXPECT_EQ(fault_of([&] { store.remove("k", {stop.get_token()}); }), StoreFault::kCancelled);
  EXPECT_EQ(fault_of([&] { ObjectStore(url(), {.retry_s = 0.1}).remove("k"); }), StoreFault::kBusy);
  EXPECT_EQ(bucket_.store().get_text("k"), "");
}

TEST_F(Objects, DamagedBytesNeverBecomeTheFile) {
  const ObjectStore store(url());
  store.put_text("small", "our own");
  store.put_file("large", file("source", large_));
  put_foreign("foreign", "another's");
  put_foreign("foreign-large", large_);
  store_options().retry_s = 0;
  const fs::path copy = file("out/copy", "earlier");
  bucket_.set_faults([](const ProxiedRequest&) { return Fault{Kind::kDamageReply}; });
  for (const char* key : {"small", "large", "foreign", "foreign-large"}) {
    EXPECT_EQ(fault_of([&] { ObjectStore(url()).get_file(key, copy); }), StoreFault::kDamaged)
        << key;
    EXPECT_EQ(read_file(copy), "earlier");
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "out"), {}), 1);
  bucket_.set_faults([damaged = false](const ProxiedRequest& request) mutable {
    return request.method == "GET" && !std::exchange(damaged, true) ? Fault{Kind::kDamageReply}
                                                                    : Fault();
  });
  store.get_file("large", copy);
  EXPECT_TRUE(read_file(copy) == large_);
}

TEST_F(Objects, ADownloadGoesOnFromItsFinishedPartsUnlessTheObjectIsAnother) {
  store_options().connections = 1;
  const ObjectStore store(url());
  const auto break_off = [&] {
    bucket_.set_faults([gets = 0](const ProxiedRequest& request) mutable {
      return request.method == "GET" && ++gets == 3 ? Fault::reply(403, "AccessDenied") : Fault();
    });
    EXPECT_EQ(fault_of([&] { store.get_file("k", folder_ / "copy"); }), StoreFault::kDenied);
  };
  store.put_file("k", file("source", large_));
  break_off();
  EXPECT_FALSE(fs::exists(folder_ / "copy"));
  store.get_file("k", folder_ / "copy");
  EXPECT_EQ(count("GET", "/k"), 4);
  EXPECT_TRUE(read_file(folder_ / "copy") == large_);

  break_off();
  const std::string other = some_bytes(large_.size(), 1);
  store.put_file("k", file("source", other));
  store.get_file("k", folder_ / "copy");
  EXPECT_EQ(count("GET", "/k"), 10);
  EXPECT_TRUE(read_file(folder_ / "copy") == other);
}

TEST_F(Objects, AFailedUploadLeavesNoPartsAndAKilledOnesAreFound) {
  const ObjectStore store(url());
  const fs::path source = file("source", large_);
  bool refuses_abort = false;
  bucket_.set_faults([&](const ProxiedRequest& request) {
    const bool is_refused = request.target.find("partNumber=2") != std::string::npos ||
                            (refuses_abort && request.method == "DELETE");
    return is_refused ? Fault::reply(403, "AccessDenied") : Fault();
  });
  EXPECT_EQ(fault_of([&] { store.put_file("k", source); }), StoreFault::kDenied);
  EXPECT_EQ(unfinished_uploads("k"), 0);
  refuses_abort = true;
  for (const char* key : {"k", "k2"}) EXPECT_TRUE(fault_of([&] { store.put_file(key, source); }));
  bucket_.set_faults({});
  EXPECT_EQ(unfinished_uploads("k"), 1);
  store.abort_uploads("k2");
  EXPECT_EQ(unfinished_uploads("k2"), 0);
  EXPECT_EQ(unfinished_uploads("k"), 1);
  EXPECT_TRUE(bucket_.keys().empty());
}

TEST_F(Objects, AFileThatChangesOnTheWayArrivesAsItOnceWas) {
  const fs::path source = file("source", large_);
  const auto at_start = [&](std::ios::openmode mode) {
    bucket_.set_faults([&, mode, done = false](const ProxiedRequest&) mutable {
      if (!std::exchange(done, true)) std::ofstream(source, mode) << "changed";
      return Fault();
    });
    ObjectStore(url()).put_file("k", source);
    return bucket_.store().get_text("k");
  };
  EXPECT_TRUE(at_start(std::ios::app) == large_);
  EXPECT_TRUE(at_start(std::ios::in) == "changed" + large_.substr(7) + "changed");
  EXPECT_TRUE(at_start(std::ios::trunc) == "changed");
}

TEST_F(Objects, TheCheckTellsTheCausesApart) {
  ObjectStore(url()).check("run/", StoreAccess::kWrite);
  EXPECT_EQ(count("PUT", "/run/.sinew-probe"), 1);
  EXPECT_EQ(diagnosis({"s3", "missing"}, {}, "\"missing\" does not exist"), StoreFault::kNoBucket);
  EXPECT_EQ(diagnosis(url(), {.region = "eu-west-1"}, "--remote.region=us-east-1"),
            StoreFault::kRegion);
  for (const std::string& endpoint :
       {bucket_.endpoint(), "http://localhost" + bucket_.endpoint().substr(16)}) {
    EXPECT_EQ(diagnosis(url(), {.endpoint = endpoint, .addressing = "virtual"}, "addressing=path"),
              StoreFault::kAddressing);
  }
  bucket_.set_faults([](const ProxiedRequest& request) {
    return request.method == "PUT" ? Fault::reply(403, "AccessDenied") : Fault();
  });
  ObjectStore(url()).check("run/", StoreAccess::kRead);
  EXPECT_EQ(diagnosis(url(), {}, "Cannot write"), StoreFault::kDenied);
  bucket_.set_faults([](const ProxiedRequest&) {
    return Fault{Kind::kReply, 403, "AccessDenied", "", "Date: Sat, 01 Jan 2000 00:00:00 GMT\r\n"};
  });
  EXPECT_EQ(diagnosis(url(), {}, "ahead of the server's"), StoreFault::kClockSkew);
  bucket_.set_faults([](const ProxiedRequest&) { return Fault{Kind::kReply, 200, "", "<p>Hi"}; });
  EXPECT_EQ(diagnosis(url(), {}, "does not answer as S3"), StoreFault::kOther);
  bucket_.set_faults({});

  variables_.set("AWS_SECRET_ACCESS_KEY", "not-the-secret");
  EXPECT_EQ(diagnosis(url(), {}, "Check the secret key"), StoreFault::kCredentials);
  EXPECT_EQ(fault_of([&] { (void)ObjectStore(url()).head("k"); }), StoreFault::kCredentials);
  variables_.set("AWS_ACCESS_KEY_ID", "nobody-at-all");
  EXPECT_EQ(diagnosis(url(), {}, "Check the access key"), StoreFault::kCredentials);
  bucket_.set_away(true);
  EXPECT_EQ(diagnosis(url(), {}, "cannot be reached"), StoreFault::kUnreachable);
}

TEST_F(Objects, ARegionThatNoFlagNamesIsCorrected) {
  variables_.set("AWS_REGION", "eu-west-1");
  const ObjectStore store(url());
  EXPECT_FALSE(store.head("k"));
  EXPECT_TRUE(contains(store.summary(), {"region us-east-1", "AWS_ACCESS_KEY_ID"}));
}

TEST_F(Objects, FollowObsRulesFromModelArtsVariables) {
  for (const char* name : {"AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}) {
    variables_.set(name, "");
  }
  variables_.set("S3_ENDPOINT", bucket_.named_endpoint().substr(7));
  variables_.set("S3_USE_HTTPS", "0");
  variables_.set("OBS_ACCESS_KEY_ID", TestBucket::kAccessKey);
  variables_.set("OBS_SECRET_ACCESS_KEY", TestBucket::kSecretKey);
  bucket_.set_faults(as_obs);
  const ObjectUrl place{"obs", bucket_.name()};
  EXPECT_EQ(diagnosis(place, {.addressing = "path"}, "addressing=virtual"),
            StoreFault::kAddressing);
  const ObjectStore store(place);
  store.check("", StoreAccess::kWrite);
  store.put_file("数据 1", file("source", large_));
  store.get_file(store.list("").at(0), folder_ / "copy");
  EXPECT_TRUE(read_file(folder_ / "copy") == large_);
}

TEST_F(Objects, CredentialsAreRenewedWhenRefusedAndBeforeTheyExpire) {
  variables_.set("AWS_ACCESS_KEY_ID", "");
  variables_.set("AWS_SECRET_ACCESS_KEY", "");
  EXPECT_EQ(diagnosis(url(), {}, "no credentials were found"), StoreFault::kCredentials);
  EXPECT_TRUE(fails_with([&] { ObjectStore(url(), {.profile = "nosuch"}); }, {"\"nosuch\""}));

  const auto save = [](const std::string& access, const std::string& secret) {
    write_file(
        first_variable({"AWS_SHARED_CREDENTIALS_FILE"}),
        fmt::format("[default]\naws_access_key_id={}\naws_secret_access_key={}\n", access, secret));
  };
  save("yesterdays-key", "yesterdays-secret");
  bucket_.set_faults([](const ProxiedRequest& request) {
    const bool is_old = request.headers.at("authorization").find("yesterdays") != std::string::npos;
    return is_old ? Fault::reply(400, "ExpiredToken") : Fault();
  });
  const ObjectStore store(url(), {.retry_s = 0});
  EXPECT_EQ(fault_of([&] { store.put_text("k", ""); }), StoreFault::kExpired);
  EXPECT_EQ(redacted("a yesterdays-secret"), "a ***");
  save(TestBucket::kAccessKey, TestBucket::kSecretKey);
  store.put_text("k", "");

  const auto expiry = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()) +
                      std::chrono::seconds(2);
  const fs::path script =
      file("keys",
           fmt::format(R"(echo >> {}; echo '{{"Version": 1, "AccessKeyId": "{}", )"
                       R"("SecretAccessKey": "{}", "Expiration": "{:%FT%TZ}"}}')",
                       folder_ / "calls", TestBucket::kAccessKey, TestBucket::kSecretKey, expiry));
  write_file(first_variable({"AWS_CONFIG_FILE"}),
             fmt::format("[profile brief]\ncredential_process = sh {}\n", script));
  const ObjectStore brief(url(), {.profile = "brief"});
  brief.put_text("k", "");
  const std::size_t calls = fs::file_size(folder_ / "calls");
  brief.put_text("k", "");
  EXPECT_EQ(fs::file_size(folder_ / "calls"), calls);
  std::this_thread::sleep_for(std::chrono::milliseconds(1050));
  brief.put_text("k", "");
  EXPECT_GT(fs::file_size(folder_ / "calls"), calls);
}

}  // namespace
}  // namespace sinew::test
