#include "storage/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "base/json.h"
#include "base/progress.h"
#include "base/random.h"
#include "storage/mock_hub.h"

namespace sinew::test {
namespace {

constexpr const char* kToken = "hf_notARealToken";
constexpr const char* kLarge = "model.safetensors";

std::string numbers_up_to(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += std::to_string(i) + ' ';
  return text;
}

class Hub : public ::testing::Test {
 protected:
  static fs::path fetch(std::vector<std::string> files = {}, const std::string& name = "me/model") {
    return fetch_from_hub({.name = name, .files = std::move(files)});
  }
  static ::testing::AssertionResult is_refused(std::initializer_list<std::string_view> parts) {
    return fails_with([] { fetch({kLarge}); }, parts);
  }
  [[nodiscard]] fs::path repository() const { return hub_.home() / "hub/models--me--model"; }
  [[nodiscard]] std::size_t asked(std::string_view part = "") const {
    return hub_.server().requests(part).size();
  }
  /// Alters the replies for the large file.
  void spoil(const std::function<void(MockReply&)>& edit) {
    hub_.tamper = [edit](const MockRequest& request, MockReply& reply) {
      if (request.asks_for(kLarge)) edit(reply);
    };
  }

  CapturedLog log_;
  MockHub::Files files_{
      {"config.json", "hello\n"},    {kLarge, numbers_up_to(5000)}, {"empty", ""},
      {"onnx/config.json", "other"}, {"a b/c#ü?%.txt", "hello\n"},  {"tokenizer.json", "{}"},
      {"tokenizer.model", "pieces"}};
  MockHub hub_;
  std::string commit_ = hub_.publish(files_);
};

TEST_F(Hub, FillsTheStandardCacheAcrossPages) {
  const fs::path snapshot = fetch();
  EXPECT_EQ(snapshot, repository() / "snapshots" / commit_);
  EXPECT_EQ(MockHub::files_of(snapshot), files_);
  EXPECT_EQ(read_file(repository() / "refs/main"), commit_);
  // What `git hash-object` gives for that text.
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"),
            "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
  EXPECT_EQ(asked("/tree/"), 3);
  EXPECT_EQ(asked("/resolve/"), 5);  // One file is empty, and two are equal.

  hub_.restart();
  const std::size_t before = asked();
  EXPECT_EQ(MockHub::files_of(fetch()), files_);
  EXPECT_EQ(asked(), before + 1);
}

TEST_F(Hub, FetchesOnlyWhatIsAskedForAndStaysOnOneCommit) {
  EXPECT_EQ(MockHub::files_of(fetch({"c*.json", "absent"})).size(), 1);
  hub_.publish({{"tokenizer.json", "new"}});
  EXPECT_EQ(MockHub::files_of(fetch(tokenizer_files())),
            (MockHub::Files{{"config.json", "hello\n"}, {"tokenizer.json", "{}"}}));
  EXPECT_TRUE(fs::exists(fetch({"**.txt"}) / "a b/c#ü?%.txt"));
  hub_.restart();
  EXPECT_EQ(read_file(fetch(tokenizer_files()) / "tokenizer.json"), "new");
}

TEST_F(Hub, TakesBranchesAndCommits) {
  const std::string other = hub_.publish({{"f", "proposed"}}, "refs/pr/1");
  EXPECT_EQ(read_file(fetch({}, "me/model@refs/pr/1") / "f"), "proposed");
  EXPECT_EQ(read_file(repository() / "refs/refs/pr/1"), other);
  const std::size_t before = asked();
  EXPECT_EQ(fetch_from_hub({.name = "me/model", .revision = other}).filename(), other);
  EXPECT_EQ(asked(), before);
  EXPECT_TRUE(fails_with([] { fetch({}, "me/model@v9"); }, {"v9", "no such revision"}));
  EXPECT_TRUE(fails_with([] { fetch({}, "me/model@../../x"); }, {"not a revision"}));
  EXPECT_TRUE(
      fails_with([] { fetch_from_hub({.name = "me/model@a", .revision = "b"}); }, {"only one"}));
}

TEST_F(Hub, FollowsABreakingConnectionForAsLongAsItGetsFurther) {
  Random random(0, "cuts");
  spoil([&](MockReply& reply) {
    reply.cut_at = 1 + static_cast<std::size_t>(random.uniform() * 4000);
  });
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
  EXPECT_GT(asked(kLarge), 6);
}

TEST_F(Hub, ResumesInALaterRunAndKeepsTheOldCopyMeanwhile) {
  fetch();
  files_[kLarge] += "more";
  hub_.publish(files_);
  hub_.restart();
  spoil([](MockReply& reply) { reply.cut_at = reply.status == 200 ? 7000 : 0; });
  EXPECT_TRUE(is_refused({kLarge, "me/model", "run the same command again"}));
  EXPECT_EQ(read_file(repository() / "refs/main"), commit_);

  hub_.tamper = {};
  hub_.restart();
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
  EXPECT_EQ(hub_.server().requests(kLarge).back().headers.at("range"), "bytes=7000-");
}

TEST_F(Hub, StartsAgainWhereAServerIgnoresRanges) {
  spoil([&](MockReply& reply) {
    reply = {.body = files_[kLarge], .cut_at = reply.status == 200 ? 7000 : std::string::npos};
  });
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
  EXPECT_EQ(asked(kLarge), 2);
}

TEST_F(Hub, KeepsNothingThatFailsItsHashOrSize) {
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    if (request.asks_for("/resolve/")) reply.body[3] ^= 1;
  };
  EXPECT_TRUE(is_refused({kLarge, "another hash"}));
  EXPECT_TRUE(fails_with([] { fetch({"config.json"}); }, {"config.json", "another hash"}));
  spoil([](MockReply& reply) { reply.body += "x"; });
  EXPECT_TRUE(is_refused({"more than the listed"}));
  spoil([](MockReply& reply) { reply = {.body = "<html>Sign in</html>"}; });
  EXPECT_TRUE(is_refused({"stops after 20 of"}));
  EXPECT_TRUE(fs::is_empty(repository() / "snapshots" / commit_));
  // What the sign-in page left is found out by the hash.
  hub_.tamper = {};
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
}

TEST_F(Hub, ReplacesAFileThatWasCutInTheCache) {
  fs::resize_file(fetch() / kLarge, 10);
  EXPECT_EQ(read_file(fetch() / kLarge), files_[kLarge]);
}

TEST_F(Hub, RetriesAsLateAsItIsAskedTo) {
  hub_.variables.set("SINEW_HUB_RETRIES", "1");
  spoil([&](MockReply& reply) {
    if (asked(kLarge) == 1) reply = {.status = 429, .headers = {{"Retry-After", "1"}}};
  });
  const Stopwatch clock;
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
  EXPECT_GE(clock.seconds(), 1);

  hub_.tamper = [](const MockRequest&, MockReply& reply) { reply = {.status = 503}; };
  EXPECT_TRUE(fails_with([] { fetch({"config.json"}); }, {"503", "HF_ENDPOINT"}));
  EXPECT_EQ(asked("config.json"), 2);
}

TEST_F(Hub, ShowsTheTokenOnlyToTheEndpoint) {
  write_file(hub_.home() / "token", std::string(kToken) + "\r\n");
  const MockServer other([&](const MockRequest& request) { return hub_.usual_reply(request); });
  hub_.tamper = [&](const MockRequest& request, MockReply& reply) {
    if (request.asks_for("/revision/") && !request.asks_for("/moved")) {
      reply = {.status = 307, .headers = {{"Location", "/moved" + request.target}}};
    } else if (request.asks_for("/resolve/")) {
      reply = {.status = 302, .headers = {{"Location", other.url() + request.target}}};
    } else if (reply.headers.contains("Link")) {
      reply.headers["Link"].replace(1, hub_.server().url().size(), other.url());
    }
  };
  EXPECT_EQ(MockHub::files_of(fetch()), files_);
  EXPECT_EQ(other.requests("/tree/").size(), 1);
  EXPECT_EQ(other.requests("/resolve/").size(), 5);
  for (const MockRequest& request : other.requests()) {
    EXPECT_FALSE(request.headers.contains("authorization")) << request.target;
  }
  for (const MockRequest& request : hub_.server().requests()) {
    EXPECT_EQ(request.headers.at("authorization"), std::string("Bearer ") + kToken);
  }
}

TEST_F(Hub, NeverRepeatsTheToken) {
  hub_.variables.set("HF_TOKEN", kToken);
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    reply = {.status = 401, .body = "Wrong: " + request.headers.at("authorization")};
  };
  EXPECT_TRUE(is_refused({"401", "\"Wrong: Bearer ***\"", "token in HF_TOKEN"}));
  hub_.variables.set("HF_TOKEN", "two\nlines");
  EXPECT_TRUE(is_refused({"HF_TOKEN", "Copy it again"}));
  EXPECT_EQ(asked(), 1);
}

TEST_F(Hub, SaysHowToGetIntoAGatedRepository) {
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    if (request.headers.contains("authorization")) return;
    if (request.asks_for("/resolve/")) {
      reply = {.status = 401, .headers = {{"X-Error-Code", "GatedRepo"}}};
    } else if (const auto at = reply.body.find(R"("lfs":{"oid":")"); at != std::string::npos) {
      reply.body.replace(at + 14, 64, 64, '*');
    }
  };
  const std::string page = hub_.server().url() + "/me/model";
  EXPECT_TRUE(is_refused({"gated", page, "accept", "HF_TOKEN"}));
  EXPECT_TRUE(fails_with([] { fetch({"config.json"}); }, {"gated"}));
  hub_.variables.set("HF_TOKEN", kToken);
  EXPECT_EQ(MockHub::files_of(fetch()), files_);
}

TEST_F(Hub, RefusesListingsThatLeaveTheCacheOrNeverEnd) {
  const std::string outside = hub_.home() / "outside";
  for (const std::string& path : {outside, std::string("../../../../outside"), std::string("a//b"),
                                  std::string("a\0b", 3), std::string("a/.")}) {
    hub_.publish({{path, "x"}, {kLarge, "x"}});
    hub_.restart();
    EXPECT_TRUE(is_refused({"cannot be a file"})) << path;
  }
  EXPECT_EQ(asked("/resolve/"), 0);
  const auto answers = [&](const char* part, const MockReply& answer) {
    hub_.restart();
    hub_.tamper = [=](const MockRequest& request, MockReply& reply) {
      if (request.asks_for(part)) reply = answer;
    };
  };
  answers("/tree/", {.headers = {{"Link", "<again>; rel=next"}}, .body = "[]"});
  EXPECT_TRUE(is_refused({"never ends"}));
  answers("/tree/", {.body = R"([{"type": "file", "path": 3}])"});
  EXPECT_TRUE(is_refused({"not a list of files"}));
  answers("/revision/", {.body = R"({"sha": "../../x"})"});
  EXPECT_TRUE(is_refused({"names no commit"}));
  answers("/", {.status = 302, .headers = {{"Location", "file://" + outside}}});
  EXPECT_TRUE(is_refused({"other than HTTP"}));
  answers("/", {.status = 302, .headers = {{"Location", "/again"}}});
  EXPECT_TRUE(is_refused({"redirects do not end"}));
}

TEST_F(Hub, UsesTheCacheOfflineAndSaysSoWhenTheHubIsDown) {
  fetch({"config.json"});
  hub_.restart();
  hub_.tamper = [](const MockRequest&, MockReply& reply) { reply = {.status = 502}; };
  EXPECT_TRUE(fs::exists(fetch({"config.json"}) / "config.json"));
  ASSERT_EQ(log_.warnings.size(), 1);
  EXPECT_TRUE(contains(log_.warnings[0], {"cached copy of me/model", "502"}));
  EXPECT_TRUE(is_refused({kLarge, "502"}));

  const std::size_t before = asked();
  hub_.variables.set("HF_HUB_OFFLINE", "True");
  EXPECT_TRUE(fs::exists(fetch({"config.json"}) / "config.json"));
  EXPECT_TRUE(is_refused({"HF_HUB_OFFLINE", "lacks model.safetensors"}));
  EXPECT_TRUE(fs::exists(fetch({"config.json", "?tokenizer.json"}) / "config.json"));
  fs::remove_all(repository() / "trees");
  EXPECT_TRUE(fs::exists(fetch({"config.json", "optional"}) / "config.json"));
  EXPECT_TRUE(is_refused({"lacks model.safetensors"}));
  EXPECT_TRUE(fails_with([] { fetch({}, "me/other"); }, {"HF_HUB_OFFLINE", "me/other"}));
  EXPECT_EQ(asked(), before);
}

TEST_F(Hub, GoesThroughAProxyAndHonoursTheCacheVariables) {
  const MockServer proxy([&](MockRequest request) {
    request.target.erase(0, hub_.server().url().size());
    return hub_.usual_reply(request);
  });
  hub_.variables.set("HTTP_PROXY", proxy.url());
  hub_.variables.set("HF_HUB_CACHE", hub_.home() / "elsewhere");
  hub_.variables.set("HF_HUB_DISABLE_SYMLINKS", "1");
  const fs::path snapshot = fetch({kLarge});
  EXPECT_EQ(snapshot, hub_.home() / "elsewhere/models--me--model/snapshots" / commit_);
  EXPECT_FALSE(fs::is_symlink(snapshot / kLarge));
  EXPECT_EQ(read_file(snapshot / kLarge), files_[kLarge]);
  EXPECT_EQ(asked(), 0);
  hub_.variables.set("NO_PROXY", "127.0.0.1");
  fetch({"config.json"});
  EXPECT_EQ(asked(), 1);
}

TEST_F(Hub, WaitsForWhoeverHoldsTheLock) {
  const std::string hash = "ce013625030ba8dba906f756967f9e9ca394464a";
  const fs::path lock = hub_.home() / "hub/.locks/models--me--model" / (hash + ".lock");
  write_file(lock, "");
  const int holder = open(lock.c_str(), O_RDWR);
  ASSERT_EQ(flock(holder, LOCK_EX), 0);
  auto fetching = std::async(std::launch::async, [] { return fetch({"config.json"}); });
  EXPECT_EQ(fetching.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
  write_file(repository() / "blobs" / hash, "hello\n");
  ::close(holder);
  EXPECT_EQ(read_file(fetching.get() / "config.json"), "hello\n");
  EXPECT_EQ(asked("/resolve/"), 0);
}

TEST_F(Hub, StopsOnAFullDiskAndGoesOnLater) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{.rlim_cur = 5000, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result = is_refused({"disk is full"});
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_TRUE(result);
  EXPECT_EQ(read_file(fetch({kLarge}) / kLarge), files_[kLarge]);
  EXPECT_EQ(hub_.server().requests(kLarge).back().headers.at("range"), "bytes=5000-");
}

TEST_F(Hub, RefusesWhatCannotFitBeforeDownloading) {
  hub_.tamper = [](const MockRequest& request, MockReply& reply) {
    if (!request.asks_for("/tree/")) return;
    Json entries = Json::array();
    for (int i = 0; i < 4000; ++i) {
      entries.push_back({{"type", "file"},
                         {"path", std::to_string(i)},
                         {"size", 4'000'000'000'000},
                         {"oid", fmt::format("{:040}", i)}});
    }
    reply = {.body = dump_json(entries)};
  };
  EXPECT_TRUE(fails_with([] { fetch(); }, {"16000.0 TB", "free", "HF_HOME"}));
  EXPECT_EQ(asked("/resolve/"), 0);
}

TEST_F(Hub, PathsAndSlipsOfThemStayOffTheNetwork) {
  const TemporaryFolder here;
  const auto locate = [&](const std::string& name) {
    return locate_model(
        {.name = name, .what = "--flag", .files = {"config.json"}, .beside = here.path()});
  };
  make_folder(here / "models/mine");
  EXPECT_EQ(locate("models/mine"), here / "models/mine");
  for (const char* slip :
       {"models/mien", "modles/mine", "./me/model", "/me/model", "~/model", "a/b/c", "model",
        "me/model/", "outputs/run", "run/pretrained_model", "me/t.json"}) {
    EXPECT_TRUE(fails_with([&] { locate(slip); }, {"--flag", slip, "does not exist"}));
  }
  EXPECT_EQ(asked(), 0);

  EXPECT_EQ(locate("models/mien@main").filename(), commit_);
  write_file(here / "me/pyproject.toml", "");
  EXPECT_EQ(locate("me/model").filename(), commit_);
  // What a checkpoint names is fetched once, and never asked about again.
  hub_.restart();
  const std::size_t before = asked();
  EXPECT_EQ(locate("me/model").filename(), commit_);
  EXPECT_EQ(asked(), before);
}

}  // namespace
}  // namespace sinew::test
