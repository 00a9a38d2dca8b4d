#include "serve/server.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <semaphore>
#include <thread>

#include "formats/json_numpy.h"
#include "formats/msgpack.h"
#include "formats/safetensors.h"
#include "serve/client.h"
#include "serve/echo_policy.h"
#include "serve/requests.h"
#include "support/ranks.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using Opcode = RawClient::Opcode;

std::string json_body_of(const Message& request) {
  Json body = request.values;
  for (const auto& [key, array] : request.arrays) body[key] = to_json_numpy(array);
  return dump_json(body);
}

at::Tensor array_in(const std::string& body) {
  return parse_json_numpy("{\"it\": " + body + "}", "The reply").arrays.at("it");
}

float mark_in(const Message& reply) { return reply.arrays.at("actions")[0][0].item<float>(); }

int close_code_of(const RawClient::Frame& frame) {
  EXPECT_EQ(frame.opcode, Opcode::kClose);
  return (frame.payload.at(0) << 8) | static_cast<unsigned char>(frame.payload.at(1));
}

/// A server whose policy waits for `gate` when its instruction is "hold".
class Serving : public ::testing::Test {
 protected:
  void start(ServerOptions options = {}, PolicySpec spec = echo_spec()) {
    options.port = 0;
    policy_.emplace(std::move(spec));
    policy_->before = [this](const Batch& batch) {
      rows_ += batch.size();
      if (batch.task.front() != "hold") return;
      entered_.release();
      gate_.acquire();
    };
    server_.emplace(options);
    server_->listen();
    running_ = std::async(std::launch::async, [this] {
      server_->run(*policy_, [this] {
        ++ticks_;
        return stops_.load();
      });
    });
  }
  void TearDown() override {
    stops_ = true;
    gate_.release();
    running_.get();
  }

  [[nodiscard]] RawClient connect() const { return RawClient(server_->port()); }
  [[nodiscard]] RawClient robot() const {
    RawClient client = connect();
    EXPECT_EQ(client.upgrade().status, 101);
    EXPECT_TRUE(client.receive().values.contains("sinew"));
    return client;
  }
  /// A robot whose request the policy is working on.
  RawClient holder() {
    RawClient client = robot();
    client.send(libero_request(99, {{"prompt", "hold"}}));
    entered_.acquire();
    return client;
  }
  void await_metric(const std::string& line) const {
    for (int attempt = 0; attempt < 3000; ++attempt) {
      if (connect().http("GET /metrics").body.find("\n" + line + "\n") != std::string::npos) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    FAIL() << line << " is not in\n" << connect().http("GET /metrics").body;
  }

  CapturedLog log_;
  std::optional<EchoPolicy> policy_;
  std::optional<Server> server_;
  std::counting_semaphore<> entered_{0};
  std::counting_semaphore<> gate_{0};
  std::atomic<std::int64_t> rows_ = 0;
  std::atomic<std::int64_t> ticks_ = 0;
  std::atomic<bool> stops_ = false;
  std::future<void> running_;
};

TEST_F(Serving, RepliesInOrderWithTimings) {
  start();
  const RawClient client = robot();
  Message large = libero_request(3);
  large.arrays["observation/image"] = flat_picture(30, {700, 700, 3});
  for (const Message& request : {libero_request(1), libero_request(2), large}) client.send(request);
  EXPECT_FALSE(client.receive().values["server_timing"].contains("prev_total_ms"));
  const Message second = client.receive();
  EXPECT_EQ(mark_in(second), 2);
  EXPECT_GT(second.values["server_timing"]["prev_total_ms"], 0);
  EXPECT_GT(second.values["policy_timing"]["infer_ms"], 0);
  EXPECT_EQ(client.receive().arrays.at("actions")[9][4].item<float>(), 30);
  await_metric(R"(sinew_requests_total{endpoint="websocket",code="200"} 3)");
  await_metric(R"(sinew_request_seconds_bucket{le="30"} 3)");
}

TEST_F(Serving, ActAnswersAsOpenVlasServerDoes) {
  PolicySpec spec = echo_spec();
  spec.chunk_size = spec.n_action_steps = 1;
  start({}, spec);
  const RawClient client = connect();
  const std::string body = json_body_of(libero_request(5, {{"seed", 1}}));
  const RawClient::HttpReply plain = client.http("POST /act", body);
  EXPECT_TRUE(contains(plain.head, {"200 OK", "Server-Timing: queue;dur="}));
  const at::Tensor action = array_in(plain.body);
  EXPECT_EQ(action.scalar_type(), at::kDouble);
  EXPECT_TRUE(close(action.narrow(0, 0, 6), at::tensor({5.0, 5.0, 5.0, 5.0, 10.0, 20.0}), 0));
  EXPECT_EQ(Json::parse(client.http("POST /act", dump_json({{"encoded", body}})).body), plain.body);

  for (const auto& [wrong, status, word] : std::vector<std::tuple<std::string, int, std::string>>{
           {R"({"observation/state": [1, NaN]})", 400, "observation/state"},
           {json_body_of(libero_request(1, {{"prompt", "diverge"}})), 500, "NaN"}}) {
    const RawClient::HttpReply reply = client.http("POST /act", wrong);
    EXPECT_EQ(reply.status, status);
    EXPECT_TRUE(contains(Json::parse(reply.body).at("error").get<std::string>(), {word}));
  }
  EXPECT_EQ(client.http("POST /act", body).body, plain.body);
  EXPECT_EQ(client.http("GET /act").status, 405);
  EXPECT_EQ(client.http("GET /").status, 404);
  EXPECT_EQ(client.http("POST /act", body, "Content-Type: text/plain\r\n").status, 415);
}

TEST_F(Serving, AnErrorIsATextFrameAndThenAClose) {
  start();
  for (const auto& [frame, word] : std::vector<std::pair<RawClient::Frame, std::string>>{
           {{.payload = "\x81\xA2\xFFk\xC1"}, "k\" is not valid msgpack"},
           {{.opcode = Opcode::kText, .payload = "{}"}, "text frame"},
           {{.payload = pack_message(libero_request(1, {{"prompt", "diverge"}}))}, "NaN"}}) {
    const RawClient client = robot();
    client.write(RawClient::frame_bytes(frame));
    const RawClient::Frame error = client.read_frame();
    EXPECT_EQ(error.opcode, Opcode::kText);
    EXPECT_TRUE(contains(error.payload, {word}));
    EXPECT_EQ(error.payload.find('\xFF'), std::string::npos);
    EXPECT_EQ(close_code_of(client.read_frame()), 1011);
  }
  const RawClient garbler = connect();
  garbler.write("\x16\x03\x01 hello\r\n\r\n");
  EXPECT_EQ(garbler.read_http().status, 400);
}

TEST_F(Serving, WaitingRequestsShareABatchAndKeepTheirEpisodesApart) {
  PolicySpec spec = echo_spec();
  spec.history_steps = 2;
  start({.batch_size = 3}, spec);
  std::vector<RawClient> robots;
  for (int i = 0; i < 5; ++i) {
    robots.push_back(robot());
    robots[i].send(libero_request(i));
    EXPECT_EQ(mark_in(robots[i].receive()), i);
  }
  const RawClient first = holder();
  for (int i = 0; i < 5; ++i) {
    Message request = libero_request(10 + i);
    if (i == 1) request.arrays["noise"] = at::zeros({2});
    robots[i].send(request);
    await_metric(fmt::format("sinew_queue_length {}", i + 1));
  }
  gate_.release();
  for (int i = 0; i < 5; ++i) {
    const Message reply = robots[i].receive();
    EXPECT_EQ(mark_in(reply), 10 + i);
    EXPECT_EQ(reply.arrays.at("actions")[0][2].item<float>(), i);
    EXPECT_EQ(reply.values["server_timing"]["batch_size"], i == 1 || i == 4 ? 1 : 3);
  }
}

TEST_F(Serving, ARequestCanWaitForCompany) {
  start({.batch_size = 2, .batch_wait_ms = 30000});
  const RawClient first = robot();
  first.send(libero_request());
  await_metric("sinew_queue_length 1");
  const RawClient second = robot();
  second.send(libero_request());
  EXPECT_EQ(first.receive().values["server_timing"]["batch_size"], 2);
}

TEST_F(Serving, TheNetworkIsServedWhileThePolicyWorks) {
  start({.max_connections = 3, .max_queue = 1});
  const RawClient first = holder();
  first.write(RawClient::frame_bytes({.opcode = Opcode::kPing}));
  EXPECT_EQ(first.read_frame().opcode, Opcode::kPong);
  const RawClient second = robot();
  second.send(libero_request(2));
  await_metric("sinew_queue_length 1");
  const RawClient third = robot();

  EXPECT_TRUE(contains(connect().upgrade().body, {"--max_connections"}));
  EXPECT_EQ(connect().http("POST /act", "{}").status, 503);
  EXPECT_EQ(connect().http("GET /healthz").body, "OK\n");
  third.send(libero_request());
  EXPECT_TRUE(fails_with([&] { std::ignore = third.receive(); }, {"--max_queue"}));
  gate_.release();
  EXPECT_EQ(mark_in(first.receive()), 99);
  EXPECT_EQ(mark_in(second.receive()), 2);
}

TEST_F(Serving, ALargeRequestIsRefusedBeforeItHasArrived) {
  start({.max_request_mb = 1});
  const RawClient client = robot();
  client.write(RawClient::frame_bytes({.payload = std::string(1100000, 'a')}).substr(0, 100));
  EXPECT_EQ(close_code_of(client.read_frame()), 1009);
  const RawClient poster = connect();
  poster.write("POST /act HTTP/1.1\r\nContent-Length: 1100000\r\n\r\n");
  const RawClient::HttpReply reply = poster.read_http();
  EXPECT_EQ(reply.status, 413);
  EXPECT_TRUE(contains(reply.body, {"--max_request_mb"}));
}

TEST_F(Serving, AVanishedClientsRequestIsNotComputed) {
  start();
  const RawClient first = holder();
  {
    const RawClient vanishing = robot();
    vanishing.send(libero_request());
    await_metric("sinew_queue_length 1");
  }
  // Two exchanges later, the network thread has seen the close.
  for (int i = 0; i < 2; ++i) EXPECT_EQ(connect().http("GET /healthz").status, 200);
  gate_.release();
  await_metric("sinew_connections 1");
  EXPECT_EQ(rows_, 1);
}

TEST_F(Serving, APostWhoseClientGaveUpIsNotComputed) {
  start();
  const RawClient first = holder();
  {
    const RawClient impatient = connect();
    const std::string body = json_body_of(libero_request());
    impatient.write(
        fmt::format("POST /act HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", body.size(), body));
    await_metric("sinew_queue_length 1");
  }
  for (const std::int64_t seen = ticks_ + 3; ticks_ < seen;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  gate_.release();
  await_metric("sinew_connections 1");
  EXPECT_EQ(rows_, 1);
}

TEST_F(Serving, StalledClientsAreDropped) {
  PolicySpec spec = echo_spec();
  spec.chunk_size = 400000;  // A reply that no socket's buffers can hold.
  start({.timeout_s = 0.5}, spec);
  const RawClient silent = connect();
  const RawClient half_posted = connect();
  half_posted.write("POST /act HTTP/1.1\r\nContent-Length: 100\r\n\r\n{");
  const RawClient half_sent = robot();
  half_sent.write(RawClient::frame_bytes({.payload = std::string(200, 'a')}).substr(0, 50));
  const RawClient deaf = robot();
  deaf.send(libero_request());
  deaf.send(libero_request());
  await_metric("sinew_connections 0");
  for (const RawClient* client : {&silent, &half_posted, &half_sent, &deaf}) {
    EXPECT_TRUE(client->is_dropped());
  }
}

TEST_F(Serving, TheKeyAndTheOriginGuardAllButTheHealthCheck) {
  start({.api_key = "sesame"});
  const std::string key = "Authorization: Api-Key sesame\r\n";
  EXPECT_EQ(connect().http("GET /healthz").status, 200);
  EXPECT_EQ(connect().upgrade().status, 401);
  EXPECT_EQ(connect().http("GET /metrics").status, 401);
  EXPECT_EQ(connect().http("POST /act", "{}").status, 401);
  EXPECT_EQ(connect().upgrade(key).status, 101);
  EXPECT_EQ(connect().upgrade(key + "Origin: https://page.example\r\n").status, 403);
}

TEST_F(Serving, AStopFinishesTheRequestsInHand) {
  start();
  const RawClient idle = robot();
  const RawClient first = holder();
  const RawClient waiting = connect();
  auto posted = std::async(std::launch::async, [&] {
    return waiting.http("POST /act", json_body_of(libero_request(2)));
  });
  await_metric("sinew_queue_length 1");
  stops_ = true;
  EXPECT_EQ(close_code_of(idle.read_frame()), 1001);
  EXPECT_TRUE(fails_with([&] { std::ignore = connect(); }, {"refused"}));
  gate_.release();
  EXPECT_EQ(mark_in(first.receive()), 99);
  EXPECT_EQ(close_code_of(first.read_frame()), 1001);
  EXPECT_EQ(array_in(posted.get().body)[0][0].item<float>(), 2);
}

TEST_F(Serving, ABusyPortIsReportedAtOnce) {
  start();
  EXPECT_TRUE(fails_with([&] { Server({.port = server_->port()}); }, {"in use", "--port"}));
}

TEST(ServeCommand, GivesWhatPredictGivesAndStopsOnSigterm) {
  const TemporaryFolder folder;
  const std::string policy = "--policy.path=" + fixture("pi05/checkpoint").string();
  const std::string port = std::to_string(Server({.port = 0}).port());
  const std::string words = "--policy.tokenizer=" + fixture("tokenizers/gemma").string();
  Program server({"serve", policy, words, "--port=" + port, "--threads=1"},
                 {"SINEW_API_KEY=open-sesame"});
  Batch input = read_batch(fixture("pi05/inputs.safetensors")).slice(0, 1);
  std::erase_if(input.tensors, [](const auto& named) { return !named.first.starts_with("obs"); });
  write_batch(folder / "in", input);
  ASSERT_EQ(
      run_sinew({"predict", policy, words, "--seed=5", "--threads=1",
                 "--input=" + (folder / "in").string(), "--output=" + (folder / "out").string()})
          .status,
      0);

  server.wait_for_log("Serving the pi05 policy");
  {
    const RawClient client(std::stoi(port));
    ASSERT_EQ(client.upgrade("Authorization: Api-Key open-sesame\r\n").status, 101);
    EXPECT_EQ(client.receive().values["sinew"]["policy_type"], "pi05");
    Message request{.values = {{"task", input.task[0]}, {"seed", 5}}};
    for (const auto& [name, tensor] : input.tensors) request.arrays[name] = tensor[0];
    client.send(request);
    EXPECT_TRUE(
        close(client.receive().arrays.at("actions"), read_batch(folder / "out").at(kAction)[0], 0));
  }
  ::kill(server.pid(), SIGTERM);
  const Finished finished = server.wait();
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(finished.out, "ws://127.0.0.1:" + port + "\n");
  EXPECT_EQ(finished.err.find("sesame"), std::string::npos);
}

}  // namespace
}  // namespace sinew::test
