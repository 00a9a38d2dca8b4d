#include "doctor/doctor.h"

#include <algorithm>
#include <cstdlib>
#include <future>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "device/determinism.h"
#include "device/drivers.h"
#include "doctor/child.h"
#include "doctor/known_errors.h"
#include "doctor/verdict.h"
#include "parallel/world.h"

namespace sinew::doctor {
namespace {

/// A new folder that is removed with this object. Where none can be made, it is a name that the
/// checks which need it will fail on.
class ScratchFolder {
 public:
  ScratchFolder() {
    const std::string parent = process_variable("TMPDIR");
    path_ = fs::path(parent.empty() ? "/tmp" : parent) / "sinew-doctor-XXXXXX";
    static_cast<void>(mkdtemp(path_.data()));
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::vector<int> speedups_that_are_off() {
  std::vector<int> positions;
  for (int position = 0; position < static_cast<int>(kSpeedupCount); ++position) {
    if (!enabled(static_cast<Speedup>(position))) positions.push_back(position);
  }
  return positions;
}

Section run_section(Request request, Stage stage, const std::string& device, double timeout_s) {
  request.stage = stage;
  request.device = device;
  request.precisions = {"bf16", "fp16"};
  if (device == "cpu") request.precisions.emplace_back("int8");
  const Stopwatch clock;
  Findings findings = run_stage(request, timeout_s);
  return {std::move(request), std::move(findings), clock.seconds()};
}

std::vector<std::string> listed_cards(const Section& drivers) {
  std::vector<std::string> devices;
  const Finding* listing = find_finding(drivers.findings, kListingCards);
  if (listing == nullptr || listing->result.is_failure()) return devices;
  for (const Json& card : listing->result.facts.at("cards")) devices.push_back(card.at("device"));
  return devices;
}

/// The kind of card that two ranks can each have one of, or else the CPU.
std::string device_for_two_ranks(const std::vector<std::string>& cards, std::string_view wanted) {
  const auto kind_of = [](std::string_view device) { return device.substr(0, device.find(':')); };
  for (const std::string& card : cards) {
    const bool is_wanted = wanted == "auto" || kind_of(wanted) == kind_of(card);
    if (is_wanted && card.ends_with(":1")) return std::string(kind_of(card));
  }
  return "cpu";
}

bool may_be_card(std::string_view device) {
  if (device != "auto") return device != "cpu";
  // A plug-in is not loaded here until a child has survived it.
  return !process_variable(kDevicePluginVariable).empty() || !drivers_on_host().empty();
}

/// Whether `--precision=auto` may come to bf16. Where that type raises an error or gives wrong
/// numbers, the choice of precision finds out by itself.
bool may_choose_bf16(const Findings& findings) {
  const Result& opening = find_finding(findings, kOpening)->result;
  const Status type = find_finding(findings, "using bf16")->result.status;
  return opening.works() && !opening.facts.value("emulates_bf16", false) &&
         type != Status::kFailed && type != Status::kWrong;
}

}  // namespace

std::vector<Section> examine(Request wishes, Extent extent, double timeout_s,
                             const std::function<void(const Section&)>& on_section) {
  const InterruptGuard interrupts;
  const ScratchFolder scratch;
  wishes.scratch = scratch.path();
  wishes.speedups_off = speedups_that_are_off();
  std::vector<Section> sections;
  const auto add = [&](Section section) {
    if (!section.findings.empty()) on_section(sections.emplace_back(std::move(section)));
  };
  const auto run = [&](Stage stage, const std::string& device = "cpu") {
    return run_section(wishes, stage, device, timeout_s);
  };
  const bool is_whole = extent == Extent::kEverything;
  const bool is_auto = wishes.device == "auto";
  // Starting a process is most of a stage's time, so those that disturb nothing start together.
  const auto start = [&](Stage stage, bool is_wanted) {
    const bool starts_now = is_wanted && has_children();
    return std::async(starts_now ? std::launch::async : std::launch::deferred,
                      [=] { return is_wanted ? run(stage) : Section(); });
  };
  std::future<Section> libraries = start(Stage::kLibraries, is_whole);
  std::future<Section> drivers = start(Stage::kDrivers, is_whole || is_auto);
  std::future<Section> video = start(Stage::kVideo, is_whole);
  std::future<Section> machine = start(Stage::kMachine, is_whole);

  add(libraries.get());
  const Section listing = drivers.get();
  add(listing);
  const std::vector<std::string> cards = listed_cards(listing);
  add(run(Stage::kDevice, is_auto ? "cpu" : wishes.device));
  if (is_auto) {
    for (const std::string& card : cards) add(run(Stage::kDevice, card));
  }
  if (is_whole) add(run(Stage::kRanks, device_for_two_ranks(cards, wishes.device)));
  add(video.get());
  if (is_whole) add(run(Stage::kRendering));
  add(machine.get());
  add(run(Stage::kNetwork));
  return sections;
}

void require_fit_for_training(std::string_view device, const RuntimeOptions& runtime,
                              const QuickOptions& options) {
  if (!options.enable || !may_be_card(device)) return;
  // `start_runtime` repeats both. Without children, the checks are the card's first work.
  select_speedups(runtime.opt);
  set_deterministic(runtime.deterministic);
  const bool is_auto = runtime.precision == "auto";
  std::string precision = runtime.precision == "fp16" ? "fp16" : "fp32";
  if (is_auto || runtime.precision == "bf16") precision = "bf16";
  Request request{.stage = Stage::kDevice,
                  .device = std::string(device),
                  .local_rank = world().size() > 1 ? world().local_rank() : -1,
                  .stops_early = true,
                  .speedups_off = speedups_that_are_off()};
  if (precision != "fp32") request.precisions = {precision};
  const Stopwatch clock;
  const Findings findings = run_stage(request, options.timeout_s);

  // That there is no such card needs no diagnosis: opening it here will say so.
  const Result& opening = findings.front().result;
  if (opening.status == Status::kFailed && !recognise_error(opening.detail)) return;
  if (is_auto && !may_choose_bf16(findings)) precision = "fp32";
  const auto ability_in = [&](const std::string& name) {
    return judge(findings, Stake::kTraining, {&name, 1});
  };
  Ability ability = ability_in("fp32");
  if (!ability.precisions.empty()) {
    ability = ability_in(precision);
    ability.advice = {fmt::format("Only {} is ruled out: use --precision=fp32.", precision)};
  }
  if (!ability.precisions.empty()) {
    log::debug("The device passed its checks in {:.1f} s.", clock.seconds());
    return;
  }
  ability.advice.push_back(
      fmt::format("`sinew doctor --policy.device={}` tells more; --doctor.enable=false skips this "
                  "check.",
                  device));
  const std::string name =
      opening.works() ? opening.facts.at("name").get<std::string>() : std::string(device);
  fail("The device {} failed its check. training: {}.\n  {}", name, ability.summary,
       fmt::join(ability.advice, "\n  "));
}

}  // namespace sinew::doctor
