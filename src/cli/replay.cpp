#include "eval/replay.h"

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>

#include "base/speedup_record.h"
#include "cli/commands.h"
#include "cli/speedup_scope.h"
#include "device/runtime.h"
#include "envs/registry.h"
#include "formats/safetensors.h"

namespace sinew {

int replay_command(Arguments arguments) {
  EnvOptions env;
  fs::path input;
  fs::path output;
  ReplayOptions choice;
  RuntimeOptions runtime;
  Options options;
  options.group("env", env);
  options.add("input", input, "a safetensors file with `action` [T, A]").required();
  options.add("output", output, "gets the observations, `reward` and `success`").required();
  choice.describe(options);
  runtime.describe(options);
  const CommandHelp help{
      .usage = "sinew replay --env.type=TYPE --input=FILE --output=FILE [FLAGS]",
      .summary =
          "Plays the given actions from the start of an evaluation episode, and saves what a "
          "policy would have observed. It stops early where the episode ends.",
      .more = "\n" + env_settings_help()};
  if (!parse_or_help(options, arguments, help)) return 0;
  if (fs::weakly_canonical(input) == fs::weakly_canonical(output)) {
    fail_usage("--output would replace the actions in {}. Name another file.", input.string());
  }

  start_runtime(runtime);
  const std::unique_ptr<Simulator> simulator = make_simulator(env);
  rule_out_for_inference(nullptr, {}, &env);
  const Batch played = replay(*simulator, read_actions(input, simulator->spec()), choice);
  require_named_speedups();
  write_batch(output, played);
  const at::Tensor& success = played.at("success");
  const std::string& instruction = played.task.front();
  fmt::print("{}: {} after {} steps. Wrote {}\n",
             instruction.empty() ? simulator->spec().type : '"' + instruction + '"',
             success.any().item<bool>() ? "success" : "no success", success.size(0),
             output.string());
  return 0;
}

}  // namespace sinew
