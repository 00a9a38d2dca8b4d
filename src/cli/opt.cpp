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

int list_speedups(Arguments arguments) {
  bool json = false;
  Options options;
  options.add("json", json, "print one JSON object");
  const CommandHelp help{.usage = "sinew opt list [--json]",
                         .summary = "Lists the speed-ups that --opt.NAME switches."};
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
  const std::string action = arguments.empty() ? "" : arguments.front();
  if (action == "list") return list_speedups(arguments.subspan(1));
  if (action == "verify") return verify_speedups(arguments.subspan(1));
  if (action != "--help" && action != "-h") {
    fail_usage("Name the action first: sinew opt list, or sinew opt verify TRAIN_FLAGS.");
  }
  fmt::print(
      "Usage: sinew opt ACTION [FLAGS]\n\n"
      "  list    each speed-up, its exactness, when it applies and what it depends on\n"
      "  verify  what each does to the loss, gradients, time and memory of a training command\n\n"
      "`sinew opt ACTION --help` lists an action's flags.\n");
  return 0;
}

}  // namespace sinew
