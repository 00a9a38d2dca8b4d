#include "base/speedup_record.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/opt_verify.h"

namespace sinew {
namespace {

Json catalogue_as_json() {
  Json entries = Json::array();
  for (const SpeedupEntry& entry : speedup_catalogue()) {
    entries.push_back({{"name", entry.name},
                       {"exactness", name_of(entry.fidelity)},
                       {"effect", entry.effect},
                       {"applies_to", entry.limits},
                       {"depends_on", entry.depends_on.empty() ? Json() : Json(entry.depends_on)}});
  }
  return {{"version", 1}, {"speedups", entries}};
}

int list_speedups(Arguments arguments, const CommandHelp& help) {
  bool json = false;
  Options options;
  options.add("json", json, "print one JSON object");
  if (!parse_or_help(options, arguments, help)) return 0;
  if (json) {
    fmt::print("{}\n", dump_json(catalogue_as_json()));
    return 0;
  }
  for (const SpeedupEntry& entry : speedup_catalogue()) {
    fmt::print(
        "{} ({})\n{}{}{}", entry.name, name_of(entry.fidelity), wrap(entry.effect, 4),
        wrap(fmt::format("applies to: {}", entry.limits), 4),
        wrap(fmt::format("depends on: {}", entry.depends_on.empty() ? "nothing" : entry.depends_on),
             4));
  }
  fmt::print(
      "\nAll are on by default, and step aside where they cannot apply. `sinew opt verify` tries\n"
      "each of them on your own training command.\n");
  return 0;
}

}  // namespace

int opt_command(Arguments arguments) {
  const CommandHelp list{
      .usage = "sinew opt list [--json]",
      .summary = "Lists each speed-up, its exactness, when it applies and what it depends on."};
  const CommandHelp verify{
      .usage = "sinew opt verify TRAIN_FLAGS [FLAGS]",
      .summary =
          "Trains for a few steps with each speed-up on and off, on your own model, data and "
          "device, and reports the change in loss, gradients, time and memory. The status is 1 if "
          "one exceeds its exactness class. Nothing is written to --output_dir.",
      .also_flags_of = "train"};
  return run_subcommand(
      "sinew opt", {{"list", list_speedups, list}, {"verify", verify_speedups, verify}}, arguments);
}

}  // namespace sinew
