// `sinew serve` around a policy that takes no time, for measuring the server alone. It has that
// command's flags for the server, and --history_steps and --delay_ms.

#include <chrono>
#include <cstdio>
#include <thread>

#include "base/interrupt.h"
#include "device/runtime.h"
#include "serve/batching.h"
#include "serve/echo_policy.h"
#include "serve/server.h"

int main(int count, char** words) {
  sinew::ServerOptions chosen{.port = 0};
  sinew::RuntimeOptions runtime;
  sinew::PolicySpec spec = sinew::test::echo_spec();
  int delay_ms = 0;
  sinew::Options options;
  chosen.describe(options);
  runtime.describe(options);
  options.add("history_steps", spec.history_steps, "frames that the policy reads");
  options.add("delay_ms", delay_ms, "how long each call sleeps");
  options.parse(std::vector<std::string>(words + 1, words + count));
  sinew::start_runtime(runtime);

  sinew::test::EchoPolicy policy(spec);
  sinew::warm_up(policy);
  policy.before = [&](const sinew::Batch&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(delay_ms));
  };
  const sinew::InterruptGuard interrupts;
  sinew::Server server(chosen);
  server.listen();
  fmt::print("{}\n", server.url());
  std::fflush(stdout);
  server.run(policy, sinew::stop_requested);
}
