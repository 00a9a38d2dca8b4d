#include <ATen/ATen.h>

#include "cli/commands.h"
#include "policies/checkpoint_folder.h"
#include "policies/mlp/actor_file.h"
#include "policies/mlp/c_header.h"
#include "policies/mlp/rsl_rl.h"
#include "policies/registry.h"

namespace sinew {
namespace {

struct ActorExportOptions {
  PolicyOptions policy{.device = "cpu"};
  std::string activation;
  fs::path output;
  std::string name = "actor";

  void describe(Options& options) {
    options
        .add("policy.path", policy.path, "an mlp policy: a run, a folder, or rsl_rl's model_N.pt")
        .positional()
        .required();
    options.add("output", output, "the file to write; it ends in .safetensors or .h")
        .positional()
        .required();
    options.add("name", name, "of a header: how its functions, arrays and macros begin");
    options.add("policy.activation", activation, "of rsl_rl's file, if no cfgs.pkl lies beside it");
    options.add("policy.pretrained_revision", policy.pretrained_revision,
                "its branch, tag or commit on the Hub");
  }

  [[nodiscard]] bool wants_header() const { return output.extension() == ".h"; }
};

void check_export_flags(const ActorExportOptions& chosen, const Options& options) {
  if (!chosen.wants_header() && chosen.output.extension() != ".safetensors") {
    fail_usage("--output is {}. End it in .safetensors, or in .h for a C header.", chosen.output);
  }
  if (!chosen.wants_header() && options.given("name")) {
    fail_usage("--name is for a C header. Leave it out, or end --output in .h.");
  }
  if (!mlp::is_c_prefix(chosen.name)) {
    fail_usage(
        "--name is {:?}, and must suit a C identifier: up to 40 letters and digits, a letter "
        "first, with single underscores between them.",
        chosen.name);
  }
}

void check_export_source(const ActorExportOptions& chosen) {
  const CheckpointFolder source({.name = chosen.policy.path.string(),
                                 .what = "--policy.path",
                                 .revision = chosen.policy.pretrained_revision});
  if (source.type() != mlp::kType) {
    fail_usage("{} is no mlp policy, and only those can be exported. Name one with --policy.path.",
               chosen.policy.path);
  }
  for (const fs::path& weights : {source.path(), source.path() / "model.safetensors"}) {
    if (std::error_code error; fs::equivalent(weights, chosen.output, error)) {
      fail_usage("--output is the policy's own file, {}. Name another.", weights);
    }
  }
}

}  // namespace

int export_command(Arguments arguments) {
  ActorExportOptions chosen;
  Options options;
  chosen.describe(options);
  const CommandHelp help{
      .usage = "sinew export --policy.path=P --output=actor.safetensors|actor.h [FLAGS]",
      .summary =
          "Writes an mlp policy's actor alone, with its normaliser and its range of actions: as "
          "safetensors, or as one header for C99 and C++ that depends on nothing."};
  if (!parse_or_help(options, arguments, help)) return 0;
  check_export_flags(chosen, options);
  check_export_source(chosen);
  if (!chosen.activation.empty()) chosen.policy.settings["activation"] = chosen.activation;

  // For inference the weights would be packed.
  const std::unique_ptr<Policy> built =
      plan_policy(chosen.policy, {})->build(PolicyUse::kTraining, 0);
  const auto& policy = dynamic_cast<const mlp::ActorCritic&>(*built);
  for (const auto& [name, tensor] : mlp::actor_state_dict(policy)) {
    if (tensor.isfinite().all().item<bool>()) continue;
    fail("{} holds NaN or infinity in the actor's {}. Export an earlier checkpoint.",
         chosen.policy.path, name);
  }
  if (chosen.wants_header()) {
    write_file(chosen.output, mlp::c_header(policy, chosen.name));
  } else {
    mlp::write_actor_file(chosen.output, policy);
  }
  fmt::print("{}\n", chosen.output);
  return 0;
}

}  // namespace sinew
