// `sinew eval --policy.url` against a server that is not Sinew's, in good health and in bad.

#include <ATen/ATen.h>

#include <atomic>
#include <thread>

#include "base/progress.h"
#include "cli/commands.h"
#include "cli/mock_policy_server.h"
#include "device/runtime.h"
#include "eval/counting.h"
#include "eval/dialect.h"
#include "eval/journal.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using Mock = MockPolicyServer;

std::string actions_frame(const at::Tensor& actions, const char* key = "actions") {
  return Mock::frame(Mock::kBinary, pack_message({.arrays = {{key, actions}}}));
}

/// Sends PushT's pusher along the diagonal, from where the request says that it is.
std::string diagonal_for(const Message& request) {
  return actions_frame(request.arrays.at("observation/state") + (20 * at::arange(8).unsqueeze(1)));
}

class RemotePolicies : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  /// Of 10 steps each, unless `more` says otherwise.
  void evaluate(const std::string& url, const Words& more = {}, const char* output = "out") const {
    Words flags{"--env.type=pusht",    "--env.episode_length=10",
                "--threads=1",         "--eval.max_episodes_rendered=0",
                "--policy.url=" + url, fmt::format("--output_dir={}", folder_ / output)};
    flags.insert(flags.end(), more.begin(), more.end());
    if (!contains(fmt::format("{}", more), {"n_episodes"}))
      flags.emplace_back("--eval.n_episodes=1");
    ::testing::internal::CaptureStdout();
    const std::shared_ptr<void> end_capture(
        nullptr, [](void*) { ::testing::internal::GetCapturedStdout(); });
    EXPECT_EQ(eval_command(flags), 0);
  }

  ::testing::AssertionResult fails_on(const std::optional<std::string>& answer,
                                      std::initializer_list<std::string_view> parts,
                                      const Words& flags = {}) const {
    Mock server([&](const Message&) { return answer; });
    server.listen();
    return fails_with([&] { evaluate(server.url(), flags); }, parts);
  }

  [[nodiscard]] Json details(const char* output = "out") const {
    return read_json(folder_ / output / "eval_details.json");
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  Mock healthy_{diagonal_for};
};

TEST_F(RemotePolicies, AStockServerGetsWhatOpenpisLiberoClientSends) {
  healthy_.listen();
  evaluate(healthy_.url(), {"--eval.n_episodes=3"});
  const Mock::Seen seen = healthy_.seen();
  EXPECT_EQ(seen.handshakes.size(), 1 + 3);
  ASSERT_EQ(seen.requests.size(), 3 * 2);
  for (const Message& request : seen.requests) {
    EXPECT_EQ(request.values.size(), 1);
    EXPECT_TRUE(request.values["prompt"].is_string());
    EXPECT_EQ(request.arrays.size(), 2);
    EXPECT_EQ(request.arrays.at("observation/image").sizes(), at::IntArrayRef({224, 224, 3}));
    EXPECT_EQ(request.arrays.at("observation/state").scalar_type(), at::kDouble);
  }
  EXPECT_EQ(details()["protocol"]["policy"]["n_action_steps"], 5);
}

TEST_F(RemotePolicies, FlagsChooseTheKeysThePictureAndTheRows) {
  healthy_.listen();
  evaluate(healthy_.url(), {"--policy.n_action_steps=2", "--policy.image_size=0",
                            R"(--rename_map={"observation.image": "rgb", "task": ""})"});
  const std::vector<Message> requests = healthy_.seen().requests;
  ASSERT_EQ(requests.size(), 5);
  EXPECT_TRUE(requests[0].values.empty());
  EXPECT_EQ(requests[0].arrays.at("rgb").size(0), 96);

  const auto refuses = [&](const std::string& flag, std::string_view part) {
    return fails_with([&] { evaluate(healthy_.url(), {flag}, "other"); }, {part});
  };
  EXPECT_TRUE(refuses(R"(--rename_map={"image": "rgb"})", "observation.image"));
  EXPECT_TRUE(refuses(R"(--rename_map={"task": "observation/state"})", "its own"));
  EXPECT_TRUE(refuses("--policy.path=somewhere", "--policy.path cannot go with --policy.url"));
  EXPECT_TRUE(refuses("--policy.num_steps=3", "--policy.num_steps cannot go"));
  EXPECT_TRUE(refuses("--policy.n_action_steps=0", "n_action_steps"));
  EXPECT_TRUE(refuses("--policy.dialect=sinew", "is not Sinew's"));
  EXPECT_TRUE(
      fails_with([&] { evaluate(healthy_.url().substr(5), {}, "other"); }, {"ws://HOST:PORT"}));
}

TEST(Dialect, AlohasPicturesArePaddedAndChannelsFirst) {
  Dialect dialect = Dialect::of("aloha", Counting().spec(), {});
  dialect.image_size = 4;
  const std::string bytes =
      dialect.request({.tensors = {{kCountingCamera, at::full({1, 4, 8, 3}, 9, at::kByte)},
                                   {kState, at::ones({1, 1})}},
                       .task = {"count"}},
                      7, true);
  const Message request = unpack_message(bytes, "It");
  EXPECT_EQ(request.values, Json({{"images", Json::object()}}));
  EXPECT_TRUE(request.arrays.contains("state"));
  EXPECT_TRUE(close(request.arrays.at("images/cam_high").to(at::kFloat),
                    at::tensor({0.0F, 9.0F, 9.0F, 0.0F}).view({4, 1}).expand({3, 4, 4}), 0));
}

TEST_F(RemotePolicies, ABatchsRequestsAreInFlightTogether) {
  Mock server([&](const Message& request) {
    for (const Stopwatch clock; server.seen().requests.size() < 4 && clock.seconds() < 10;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(server.seen().requests.size(), 4);
    return diagonal_for(request);
  });
  server.listen();
  evaluate(server.url(),
           {"--eval.n_episodes=4", "--policy.n_action_steps=8", "--env.episode_length=8"});
  EXPECT_EQ(details()["overall"]["n_episodes"], 4);
}

TEST_F(RemotePolicies, NothingIsAskedUntilABatchsConnectionsAreOpen) {
  Mock server([&](const Message& request) {
    EXPECT_EQ(server.seen().handshakes.size(), 1 + 3 + 1);
    return diagonal_for(request);
  });
  server.dropped_handshake = 4;
  server.listen();
  evaluate(server.url(), {"--eval.n_episodes=3"});
  EXPECT_EQ(server.seen().requests.size(), 3 * 2);
}

TEST_F(RemotePolicies, PingsAreAnsweredWhileAReplyComesInFragments) {
  const std::string reply = pack_message({.arrays = {{"actions", at::ones({5, 2})}}});
  Mock server([&](const Message&) {
    return Mock::frame(Mock::kBinary, reply.substr(0, 9), false) + Mock::frame(Mock::kPing, "hi");
  });
  server.after_pong = Mock::frame(Mock::kMore, reply.substr(9));
  server.listen();
  evaluate(server.url(), {"--policy.timeout_s=20"});
  EXPECT_EQ(server.seen().pongs, 2);
}

TEST_F(RemotePolicies, AServerThatIsNotUpYetIsWaitedFor) {
  EXPECT_TRUE(fails_with([&] { evaluate(healthy_.url(), {"--policy.wait_s=0.01"}); },
                         {"No server has come up", healthy_.url()}));
  const std::jthread starter([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    healthy_.listen();
  });
  evaluate(healthy_.url());
}

TEST_F(RemotePolicies, EachFaultOfAServerGivesOneClearError) {
  EXPECT_TRUE(fails_on(Mock::frame(Mock::kText, "KeyError: 'state'\x1b"), {"KeyError: 'state' "}));
  EXPECT_TRUE(fails_on(Mock::frame(Mock::kClose, "\x03\xf3oops"), {"1011 (oops)", "To go on"}));
  EXPECT_TRUE(fails_on(std::nullopt, {"hung up"}));
  EXPECT_TRUE(fails_on("", {"--policy.timeout_s"}, {"--policy.timeout_s=0.5"}));
  EXPECT_TRUE(fails_on(Mock::frame(Mock::kBinary, "\xc1"), {"The reply of ws://"}));
  EXPECT_TRUE(fails_on(std::string("\x82\x7f\0\0\0\1\0\0\0\0x", 11), {"64 MiB"}));
  EXPECT_TRUE(fails_on(actions_frame(at::ones({5, 2}), "action"), {"\"actions\"", "\"action\""}));
  EXPECT_TRUE(fails_on(actions_frame(at::ones({5, 7})), {"[5, 7]", "[rows, 2]"}));
  EXPECT_TRUE(fails_on(actions_frame(at::ones({1, 5, 2})), {"[1, 5, 2]"}));
  EXPECT_TRUE(fails_on(actions_frame(at::ones({2})), {"--policy.n_action_steps=1"}));
  EXPECT_TRUE(fails_on(actions_frame(at::full({5, 2}, NAN)), {"NaN"}));
  EXPECT_TRUE(fails_on(actions_frame(at::full({5, 2}, 1e300, at::kDouble)), {"infinite"}));
  for (const auto& [status, advice] : {std::pair{401, "SINEW_API_KEY"}, {200, "--policy.url"}}) {
    Mock server(diagonal_for);
    server.refusal = status;
    server.listen();
    EXPECT_TRUE(fails_with([&] { evaluate(server.url()); }, {std::to_string(status), advice}));
  }
}

TEST_F(RemotePolicies, AnEvaluationGoesOnOnceItsServerIsBack) {
  const Words flags{"--eval.n_episodes=4", "--eval.batch_size=1", "--eval.overlap=false"};
  std::atomic<int> answers_left = 5;
  Mock server([&](const Message& request) -> std::optional<std::string> {
    if (answers_left-- == 0) return std::nullopt;
    return diagonal_for(request);
  });
  server.listen();
  EXPECT_TRUE(fails_with([&] { evaluate(server.url(), flags); }, {"hung up", "To go on"}));
  EXPECT_EQ(read_json_lines(folder_ / "out" / kEvalJournalFile).size(), 1 + 2);
  evaluate(server.url(), flags);
  EXPECT_EQ(server.seen().requests.size(), 6 + 4);
  evaluate(server.url(), flags, "straight");
  EXPECT_EQ(details()["episodes"], details("straight")["episodes"]);
}

TEST_F(RemotePolicies, TheKeyIsSentAndNoSecretIsKept) {
  healthy_.listen();
  write_file(folder_ / "key", "first-secret\n");
  evaluate(fmt::format("ws://me:second-secret@127.0.0.1:{}/v1?k=third-secret", healthy_.port()),
           {fmt::format("--policy.api_key_file={}", folder_ / "key")});
  for (const std::string& handshake : healthy_.seen().handshakes) {
    EXPECT_TRUE(contains(handshake, {"GET /v1?k=third", "Authorization: Api-Key first-secret\r"}));
  }
  EXPECT_EQ(details()["protocol"]["policy"]["url"], healthy_.url() + "/v1");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_ / "out")) {
    if (entry.is_regular_file()) EXPECT_FALSE(contains(read_file(entry), {"-secret"})) << entry;
  }
}

}  // namespace
}  // namespace sinew::test
