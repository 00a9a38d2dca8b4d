#include <ATen/ATen.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/speedup_record.h"
#include "cli/commands.h"
#include "cli/speedup_scope.h"
#include "device/runtime.h"
#include "formats/safetensors.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"
#include "policies/real_time.h"
#include "policies/registry.h"

namespace sinew {
namespace {

struct PredictOptions {
  PolicyOptions policy;
  fs::path input;
  fs::path output;
  std::optional<RenameMap> rename_map;
  std::uint64_t seed = 1000;
  std::int64_t batch_size = 8;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.group("policy", policy);
    options
        .add("input", input,
             "safetensors with observation.* [B, ...] or, for a policy with a history, [B, steps, "
             "...]; the metadata `task`; and optionally `noise`")
        .required();
    options.add("output", output, "safetensors to write, with `action` [B, chunk, A]").required();
    options.add("rename_map", rename_map, "from the input's names to the policy's");
    options.add("seed", seed, "decides the noise, where the input gives none");
    options.add("batch_size", batch_size, "observations computed at once").at_least(1);
    runtime.describe(options);
  }
};

void check_rows(Batch& batch, const fs::path& path, const PolicySpec& spec) {
  if (batch.task.empty() && !spec.reads_instruction && !batch.tensors.empty()) {
    const at::Tensor& first = batch.tensors.begin()->second;
    batch.task.resize(first.dim() > 0 ? first.size(0) : 1);
  }
  if (batch.task.empty()) {
    fail(
        "{} has no instructions. Put a JSON list with one per observation under `task` in its "
        "metadata.",
        path);
  }
  for (const auto& [name, tensor] : batch.tensors) {
    if (tensor.dim() == 0 || tensor.size(0) != batch.size()) {
      fail(
          "{}: \"{}\" has the shape {}, but there are {} instructions. Every tensor needs one row "
          "per instruction.",
          path, name, tensor.sizes().vec(), batch.size());
    }
  }
}

/// Of one frame. Fails if the policy has a history and one of its inputs lacks that axis.
Features features_of(const Batch& batch, const fs::path& path, const PolicySpec& spec) {
  Features features;
  for (const auto& [name, tensor] : batch.tensors) {
    at::IntArrayRef shape = tensor.sizes().slice(1);
    const Feature* input = find_feature(spec.inputs, renamed(name, spec.rename_map));
    if (const auto steps = spec.history_steps) {
      const bool has_steps = !shape.empty() && shape[0] == *steps &&
                             shape.size() > (input != nullptr ? input->shape.size() : 1);
      if (has_steps) {
        shape = shape.slice(1);
      } else if (input != nullptr && *steps > 1) {
        fail(
            "{0}: \"{1}\" has the shape {2}, but this policy reads the latest {3} frames. Give "
            "[{4}, {3}, ...], oldest first; at an episode's start, repeat its first frame.",
            path, name, tensor.sizes().vec(), *steps, batch.size());
      }
    }
    features.push_back(
        {.name = name, .dtype = shape.size() == 3 ? "image" : "float32", .shape = shape.vec()});
  }
  return features;
}

NamedTensors compute(Policy& policy, const Batch& input, const PredictOptions& options) {
  const at::NoGradGuard no_gradients;
  const bool wants_loss = input.contains(kAction) && input.at(kAction).dim() == 3;
  Progress progress("predicting", input.size(), "samples");
  std::vector<at::Tensor> parts;
  for (std::int64_t first = 0; first < input.size();) {
    const Batch batch =
        input.slice(first, first + std::min(options.batch_size, input.size() - first));
    std::vector<Random> streams = sample_streams(options.seed, "predict", first, batch.size());
    parts.push_back(wants_loss ? policy.loss(batch, streams).reshape({1}) * batch.size()
                               : policy.predict(batch, streams));
    first += batch.size();
    progress.advance(batch.size());
  }
  if (!wants_loss) return {{kAction, at::cat(parts)}};
  const at::Tensor loss = at::cat(parts).sum(0, /*keepdim=*/true) / input.size();
  if (!loss.isfinite().item<bool>()) {
    fail("The loss is NaN or infinite, so the policy's weights or statistics are damaged.");
  }
  return {{"loss", loss}};
}

}  // namespace

int predict_command(Arguments arguments) {
  PredictOptions chosen;
  Options options;
  chosen.describe(options);
  if (!parse_or_help(
          options, arguments,
          {.usage = "sinew predict --policy.path=DIR --input=IN --output=OUT [FLAGS]",
           .summary = "Computes one unnormalised action chunk per observation. If the input holds "
                      "`action` [B, chunk, A], and optionally `noise` and `time`, it computes the "
                      "training loss instead.",
           .more = policy_settings_help()})) {
    return 0;
  }
  if (std::error_code error; fs::equivalent(chosen.input, chosen.output, error)) {
    fail_usage("--output is the input file, {}. Name another.", chosen.input);
  }
  start_runtime(chosen.runtime);
  Batch input = read_batch(chosen.input);
  const std::unique_ptr<PolicyPlan> plan = plan_policy(chosen.policy, chosen.rename_map);
  rule_out_for_inference(plan.get(), chosen.policy, nullptr);
  check_rows(input, chosen.input, plan->spec());
  asks_for_guidance(input, plan->spec());  // Other policies would ignore it.
  match_inputs(plan->spec(), features_of(input, chosen.input, plan->spec()), chosen.input.string());
  const AtomicFile can_write(chosen.output);  // Fails now, and not after the work.

  const std::unique_ptr<Policy> policy = plan->build(PolicyUse::kInference, chosen.seed);
  NamedTensors result;
  try {
    result = compute(*policy, input, chosen);
  } catch (const Error& error) {
    fail("{} (The input is {}, and the policy {}.)", error.what(), chosen.input,
         chosen.policy.checkpoint());
  }
  require_named_speedups();
  write_safetensors(chosen.output, result);
  const auto& [name, tensor] = *result.begin();
  log::info("Wrote {} {} to {}", name, tensor.sizes().vec(), chosen.output);
  return 0;
}

}  // namespace sinew
