#include "doctor/doctor.h"

#include <cstdio>

#include "base/system.h"
#include "cli/commands.h"
#include "storage/object_store.h"

namespace sinew {
namespace {

struct DoctorOptions {
  bool json = false;
  bool quick = false;
  std::string device = "auto";
  bool hub = false;
  std::string hub_repo = "lerobot/smolvla_base";
  std::string bucket_url;
  fs::path output_dir = "outputs";
  int threads = 0;
  SpeedupOptions opt;
  doctor::QuickOptions limits;

  void describe(Options& options) {
    options.add("json", json, "print one object, fit for a bug report");
    options.add("quick", quick, "check only the devices");
    options.add("policy.device", device, "the device to check; auto is the CPU and every card");
    options.add("hub", hub, "also ask the Hub for a list of files");
    options.add("hub_repo", hub_repo, "the model to ask about; naming one implies --hub");
    options.add("remote.url", bucket_url, "also write, read and delete an object in this folder");
    options.add("output_dir", output_dir, "where runs will write; nothing is left there");
    limits.describe_timeout(options, "doctor.timeout");
    options.add("threads", threads, "CPU threads; 0 means the cores that this process may use")
        .at_least(0)
        .at_most(4096);
    options.group("opt", opt);
  }
};

/// For a child process, which has not seen the flags.
Json values_of_store_options() {
  Options options;
  store_options().describe(options);
  return options.to_json();
}

}  // namespace

int doctor_command(Arguments arguments) {
  DoctorOptions chosen;
  Options options;
  chosen.describe(options);
  const CommandHelp help = {
      .usage = "sinew doctor [--json] [--policy.device=D] [FLAGS]",
      .summary =
          "Tries what Sinew needs of this machine, and says what works and what to do about the "
          "rest. The status is 1 if a device, the Hub or a bucket was asked for and does not "
          "work."};
  if (!parse_or_help(options, arguments, help)) return 0;
  if (!chosen.bucket_url.empty()) parse_object_url(chosen.bucket_url, "--remote.url");
  select_speedups(chosen.opt);

  const std::vector<doctor::Section> sections =
      doctor::examine({.device = chosen.device,
                       .threads = chosen.threads > 0 ? chosen.threads : usable_cores(),
                       .output_dir = chosen.output_dir,
                       .hub_repo = chosen.hub || options.given("hub_repo") ? chosen.hub_repo : "",
                       .bucket_url = chosen.bucket_url,
                       .store = values_of_store_options()},
                      chosen.quick ? doctor::Extent::kDevices : doctor::Extent::kEverything,
                      chosen.limits.timeout_s, [&](const doctor::Section& section) {
                        if (!chosen.json) fmt::print("{}", doctor::format_section(section));
                        static_cast<void>(std::fflush(stdout));
                      });
  fmt::print("{}", chosen.json ? doctor::format_json(sections) : doctor::format_verdict(sections));

  const auto disappoints = [&](const doctor::Section& section) {
    const doctor::Stage stage = section.request.stage;
    const bool was_asked_for = stage == doctor::Stage::kNetwork ||
                               (stage == doctor::Stage::kDevice && chosen.device != "auto");
    return was_asked_for && !doctor::is_sound(section);
  };
  return std::ranges::any_of(sections, disappoints) ? 1 : 0;
}

}  // namespace sinew
