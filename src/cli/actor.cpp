#include "cli/actor.h"

#include <set>
#include <system_error>

#include "base/secrets.h"
#include "eval/conventions.h"
#include "eval/evaluate.h"
#include "policies/checkpoint_folder.h"
#include "policies/digest.h"

namespace sinew {
namespace {

/// The weights, settings and statistics. Other files, such as results, may lie beside them.
std::set<fs::path> policy_files(const fs::path& checkpoint) {
  // The set's order must not depend on how the checkpoint was named.
  const fs::path whole = fs::absolute(checkpoint).lexically_normal();
  std::set<fs::path> files{whole};
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(run_folder_of(checkpoint), ignored)) {
    const std::string name = entry.path().filename().string();
    if (name == "dataset_statistics.json" ||
        (fs::is_directory(checkpoint) && name.ends_with("_checkpoint.pt"))) {
      files.insert(entry.path());
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(whole, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".safetensors") || name.starts_with("policy_") || name == "config.json" ||
        name == "adapter_config.json" || name == "sinew.json" ||
        name == "preprocessor_config.json") {
      files.insert(entry.path());
    }
  }
  for (const auto& entry : fs::recursive_directory_iterator(whole / "assets", ignored)) {
    if (entry.path().filename() == "norm_stats.json") files.insert(entry.path());
  }
  std::erase_if(files, [&](const fs::path& path) { return !fs::is_regular_file(path, ignored); });
  return files;
}

fs::path complete_folder(const PolicyOptions& policy) {
  return CheckpointFolder({.name = policy.checkpoint().string(),
                           .what = "--policy.path",
                           .revision = policy.pretrained_revision})
      .complete();
}

std::string digest_of_policy(const fs::path& folder) {
  constexpr std::size_t kPieceBytes = std::size_t{32} << 20U;
  Digest digest;
  for (const fs::path& path : policy_files(folder)) {
    const MappedFile file(path);
    for (std::size_t at = 0; at < file.bytes().size(); at += kPieceBytes) {
      const std::string_view piece = file.bytes().substr(at, kPieceBytes);
      digest.add(piece);
      file.release(piece);
    }
  }
  return digest.hex();
}

/// Of a checkpoint's flags, only this one is not the server's business.
std::optional<std::int64_t> remote_action_steps(PolicyOptions policy) {
  std::optional<std::int64_t> rows;
  if (policy.settings.contains("n_action_steps")) {
    Options options;
    options.add("policy.n_action_steps", rows, "").at_least(1).at_most(4096);
    options.apply({{"policy.n_action_steps", policy.settings["n_action_steps"]}}, "");
    policy.settings.erase("n_action_steps");
  }
  const auto values_of = [](PolicyOptions flags) {
    Options options;
    flags.describe(options);
    return options.to_json();
  };
  const Json usual = values_of({});
  const Json given = values_of(policy);
  for (const auto& [name, value] : given.items()) {
    if (usual.contains(name) && usual[name] == value) continue;
    fail_usage(
        "--policy.{} cannot go with --policy.url. Give it to the server, or leave out the URL.",
        name);
  }
  return rows;
}

}  // namespace

std::string sampled_digest_of(const PolicyOptions& policy) {
  constexpr std::size_t kPieces = 256;
  constexpr std::size_t kPieceBytes = 16384;
  Digest digest;
  for (const fs::path& path : policy_files(complete_folder(policy))) {
    const MappedFile file(path);
    const std::size_t size = file.bytes().size();
    digest.add(std::to_string(size));
    for (std::size_t at = 0; at < size; at += std::max(size / kPieces, kPieceBytes)) {
      digest.add(file.bytes().substr(at, kPieceBytes));
    }
  }
  return digest.hex();
}

void ActorFlags::describe(Options& options) {
  options.group("policy", policy);
  options.group("policy", server);
  options.add("rename_map", rename_map,
              "from the simulator's feature names to the policy's, or to a request's keys");
}

const PolicySpec* ActorFlags::Prepared::spec() const {
  if (remote) return &remote->spec();
  return plan ? &plan->spec() : nullptr;
}

ActorFlags::Prepared ActorFlags::prepare(const EnvOptions& env) const {
  // The simulator comes first, so that a mistake in its flags shows before weights are downloaded.
  Prepared prepared{.simulator = make_simulator(env)};
  if (!server.url.empty()) {
    const std::optional<std::int64_t> rows = remote_action_steps(policy);
    PolicyServer reached = PolicyServer::reach(server);
    const EnvOptions suited = reached.suit(env);
    if (suited.settings != env.settings) prepared.simulator = make_simulator(suited);
    prepared.remote = std::make_unique<RemotePolicy>(std::move(reached), prepared.simulator->spec(),
                                                     rename_map.value_or(RenameMap()), rows);
    check_policy_fits(prepared.remote->spec(), prepared.simulator->spec());
    return prepared;
  }
  if (server != RemotePolicyOptions()) {
    fail_usage(
        "--policy.api_key_file, dialect, image_size, wait_s and timeout_s are for a server. Give "
        "--policy.url, or leave them out.");
  }
  if (!policy.checkpoint().empty()) {
    PolicyOptions deployed = policy;
    deployed.deployment.simulator = env.type;
    for (const EnvTask& task : prepared.simulator->spec().tasks) {
      deployed.deployment.task_groups.insert(task.group);
    }
    prepared.plan = plan_policy(deployed, rename_map);
    const EnvOptions suited = with_conventions_of(prepared.plan->spec(), env);
    if (suited.settings != env.settings) prepared.simulator = make_simulator(suited);
    check_policy_fits(prepared.plan->spec(), prepared.simulator->spec());
    return prepared;
  }
  if (!policy.type.empty() || !policy.size.empty() || !policy.settings.empty() || rename_map) {
    fail_usage(
        "--policy.* and --rename_map need a checkpoint at --policy.path. Leave them out to run "
        "the scripted expert.");
  }
  return prepared;
}

Json ActorFlags::describe_checkpoint() const {
  const fs::path& path = policy.checkpoint();
  Json overrides = policy.settings;
  if (!policy.unnorm_key.empty()) overrides["unnorm_key"] = policy.unnorm_key;
  if (!policy.adapter_base.empty()) overrides["adapter_base"] = policy.adapter_base;
  return redacted_options({{"path", fs::exists(path) ? fs::absolute(path) : path},
                           {"digest", digest_of_policy(complete_folder(policy))},
                           {"overrides", overrides}});
}

}  // namespace sinew
