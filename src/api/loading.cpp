#include "api/loading.h"

#include <optional>

#include "base/error.h"
#include "base/options.h"
#include "base/speedup_record.h"
#include "device/runtime.h"
#include "policies/registry.h"
#include "serve/batching.h"
#include "storage/object_store.h"

namespace sinew {
namespace {

struct EmbeddingOptions {
  PolicyOptions policy;
  std::optional<RenameMap> rename_map;
  std::uint64_t seed = 1000;
  StoreOptions remote;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.group("policy", policy);
    options.add("rename_map", rename_map, "from the observation's names to the policy's");
    options.add("seed", seed, "decides the noise");
    options.group("remote", remote);
    runtime.describe(options);
  }
};

std::shared_ptr<const Json> share_runtime(RuntimeOptions chosen) {
  static std::weak_ptr<const Json> in_force;
  Options options;
  chosen.describe(options);
  std::shared_ptr<const Json> shared = in_force.lock();
  if (!shared) {
    start_runtime(chosen);
    in_force = shared = std::make_shared<const Json>(options.to_json());
  }
  const Json wanted = options.to_json();
  for (const auto& [name, value] : wanted.items()) {
    if (value == shared->at(name)) continue;
    fail(
        "--{} holds for the whole process, and another policy is loaded with a different one. "
        "Give both the same, or destroy the other first.",
        name == "opt" ? "opt.*" : name);
  }
  return shared;
}

}  // namespace

EmbeddedPolicy load_embedded(const std::string& path, const std::vector<std::string>& flags) {
  if (path.empty()) fail("The policy's path is empty. Give a folder, a Hub name or a URL.");
  EmbeddingOptions chosen;
  Options options;
  chosen.describe(options);
  options.parse(flags);
  if (options.given("policy.path")) {
    fail("--policy.path is among the flags, but the path is the first argument. Leave it out.");
  }
  chosen.policy.path = options_detail::expand_home(path);
  store_options() = chosen.remote;

  EmbeddedPolicy loaded{.runtime = share_runtime(chosen.runtime), .seed = chosen.seed};
  loaded.policy =
      plan_policy(chosen.policy, chosen.rename_map)->build(PolicyUse::kInference, chosen.seed);
  warm_up(*loaded.policy);
  require_named_speedups();
  return loaded;
}

}  // namespace sinew
