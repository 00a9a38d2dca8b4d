#include <cstdio>

#include "base/api_key.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/speedup_record.h"
#include "cli/commands.h"
#include "cli/speedup_scope.h"
#include "device/runtime.h"
#include "policies/registry.h"
#include "policies/unnorm_key.h"
#include "serve/access.h"
#include "serve/batching.h"
#include "serve/server.h"

namespace sinew {
namespace {

struct ServeOptions {
  PolicyOptions policy;
  std::optional<RenameMap> rename_map;
  fs::path api_key_file;
  ServerOptions server;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.group("policy", policy);
    options.add("rename_map", rename_map, "from requests' keys to the policy's feature names");
    options.add("api_key_file", api_key_file,
                "holds the key that clients must send; otherwise SINEW_API_KEY does, if set");
    server.describe(options);
    runtime.describe(options);
  }
};

/// A misspelt target would leave its camera to be placed by its role, or masked.
void check_rename_targets(const RenameMap& rename_map, const PolicySpec& spec) {
  for (const auto& [key, target] : rename_map) {
    if (find_feature(spec.inputs, target) == nullptr) {
      log::warn(
          R"(--rename_map turns "{}" into "{}", which the policy does not read. It reads {}.)", key,
          target, feature_names(spec.inputs));
    }
  }
}

/// As with OpenVLA's server, the choice among several statistics can be left to the requests.
std::unique_ptr<PolicyPlan> plan_to_serve(ServeOptions& chosen) {
  try {
    return plan_policy(chosen.policy, chosen.rename_map);
  } catch (const UndecidedStatistics& undecided) {
    chosen.server.unnorm_keys = undecided.keys();
  }
  log::info("Without --policy.unnorm_key, each request must name its statistics by unnorm_key.");
  chosen.policy.unnorm_key = chosen.server.unnorm_keys.front();
  return plan_policy(chosen.policy, chosen.rename_map);
}

}  // namespace

int serve_command(Arguments arguments) {
  ServeOptions chosen;
  Options options;
  chosen.describe(options);
  if (!parse_or_help(
          options, arguments,
          {.usage = "sinew serve --policy.path=DIR [--host=127.0.0.1] [--port=8000] [FLAGS]",
           .summary = "Answers robots over openpi's WebSocket protocol and OpenVLA's POST /act. It "
                      "prints its URL once it is ready, and stops on SIGTERM or Ctrl-C.",
           .more = policy_settings_help()})) {
    return 0;
  }
  chosen.server.api_key = read_api_key(chosen.api_key_file);
  start_runtime(chosen.runtime);
  const std::unique_ptr<PolicyPlan> plan = plan_to_serve(chosen);
  Server server(chosen.server);
  rule_out_for_inference(plan.get(), chosen.policy, nullptr);
  if (chosen.rename_map) check_rename_targets(*chosen.rename_map, plan->spec());
  const std::unique_ptr<Policy> policy = plan->build(PolicyUse::kInference, chosen.server.seed);
  warm_up(*policy);
  require_named_speedups();

  const InterruptGuard interrupts;
  server.listen();
  const PolicySpec& spec = policy->spec();
  log::info("Serving the {} policy, {}. It reads {}, and gives {} actions of {} values.", spec.type,
            chosen.server.api_key.empty() ? "with no API key" : "to clients with the API key",
            fmt::join(feature_names(spec.inputs), ", "), spec.chunk_size,
            spec.action.value_count());
  fmt::print("{}\n", server.url());
  std::fflush(stdout);
  server.run(*policy, stop_requested);
  log::info("Stopped.");
  return 0;
}

}  // namespace sinew
