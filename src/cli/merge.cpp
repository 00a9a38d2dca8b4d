#include "cli/commands.h"
#include "policies/adapter.h"
#include "policies/checkpoint_folder.h"
#include "policies/registry.h"

namespace sinew {

int merge_command(Arguments arguments) {
  PolicyOptions policy{.device = "cpu"};
  fs::path output;
  Options options;
  options.add("policy.path", policy.path, "the adapter: a folder, a run or a Hub name")
      .positional()
      .required();
  options.add("output_dir", output, "a new folder for the merged policy").positional().required();
  options.add("policy.pretrained_revision", policy.pretrained_revision,
              "the adapter's branch, tag or commit on the Hub");
  options.add("policy.adapter_base", policy.adapter_base, "where its base model is now");
  options.add("policy.unnorm_key", policy.unnorm_key,
              "OpenVLA with several sets of statistics: any of them, since all are kept");
  const CommandHelp help{
      .usage = "sinew merge ADAPTER OUTPUT_DIR [FLAGS]",
      .summary =
          "Adds a LoRA adapter to its base model, one tensor at a time, and writes an ordinary "
          "policy folder that needs neither of them."};
  if (!parse_or_help(options, arguments, help)) return 0;

  require_new_folder(output, "--output_dir");
  CheckpointFolder source({.name = policy.path.string(),
                           .what = "The adapter",
                           .revision = policy.pretrained_revision});
  if (!Adapter::is_used_in(source.complete())) {
    fail_usage("{} is a whole policy already, and has no adapter to merge.", source.path());
  }
  const std::unique_ptr<PolicyPlan> plan = plan_policy(policy, {});
  AtomicFolder folder(output);
  plan->write_merged(folder.temporary_path(), fs::absolute(output));
  folder.commit();
  fmt::print("{}\n", output);
  return 0;
}

}  // namespace sinew
