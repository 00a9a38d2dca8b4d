#include "cli/opt_verify.h"

#include <c10/util/Exception.h>

#include <algorithm>

#include "base/log.h"
#include "base/progress.h"
#include "base/quiet_log.h"
#include "base/speedup_record.h"
#include "cli/speedup_trial.h"
#include "parallel/job.h"
#include "parallel/world.h"

namespace sinew {
namespace {

struct VerifyOptions {
  std::vector<std::string> only;
  std::int64_t steps = 5;
  std::optional<double> tolerance;
  fs::path write_recipe;

  void describe(Options& options) {
    std::vector<std::string> names{"all"};
    for (const SpeedupEntry& entry : speedup_catalogue()) names.emplace_back(entry.name);
    options.add("only", only, "the entries to try, as a list; `all` is all of them together")
        .one_of(std::move(names));
    options.add("steps", steps, "steps to time on each side, after the one that is compared")
        .at_least(1)
        .at_most(10'000);
    options
        .add("tolerance", tolerance,
             "how far rounding may move the gradient, relative to its norm; by default 1e-3 in "
             "fp32, 3e-2 in fp16 and 1e-1 in bf16")
        .at_least(0);
    options.add("write_recipe", write_recipe,
                "a JSON file for --opt.recipe: what held is on, and what did not is off");
  }

  [[nodiscard]] bool covers(std::string_view name) const {
    return only.empty() || std::ranges::find(only, name) != only.end();
  }
};

/// This command's own arguments, and those that `train` would get.
std::pair<std::vector<std::string>, std::vector<std::string>> separate_flags(Arguments arguments) {
  std::vector<std::string> own;
  std::vector<std::string> of_train;
  bool is_own = false;
  for (const std::string& word : arguments) {
    if (word.starts_with("--")) {
      is_own = word.starts_with("--verify.") || word == "--json" || word.starts_with("--json=");
    }
    (is_own || word == "--help" || word == "-h" ? own : of_train).push_back(word);
  }
  return {own, of_train};
}

/// Runs the user's own choice, then that with one switch turned for each finding, and then the
/// user's choice again.
class Verifier {
 public:
  Verifier(TrainOptions train, VerifyOptions options)
      : train_(std::move(train)),
        options_(std::move(options)),
        own_{.choice = settled_speedups(), .timed_steps = options_.steps},
        first_(run_trial(train_, own_)) {
    own_.precision = first_.precision;
  }

  Verification run() {
    Verification result{
        .subject = first_.subject,
        .loss = first_.loss,
        .tolerance = options_.tolerance.value_or(rounding_tolerance(first_.precision)),
        .timed_steps = options_.steps,
        .findings = plan_findings()};
    const auto is_due = [](const SpeedupFinding& finding) { return finding.reason.empty(); };
    Progress progress("verifying", std::ranges::count_if(result.findings, is_due) + 1, "trials");
    std::vector<std::vector<double>> turned_s(result.findings.size());
    for (std::size_t i = 0; i < turned_s.size(); ++i) {
      if (!is_due(result.findings[i])) continue;
      progress.set_note(std::string(result.findings[i].name()));
      turned_s[i] = try_turning(result.findings[i]);
      progress.advance();
    }
    const FinishedTrial last = run_quietly(own_);
    progress.advance();
    result.repetition = {.change = TrialChange::between(first_, last),
                         .time = TimeChange::between(first_.step_s, last.step_s)};
    // Steps from both ends, so that a machine that drifts does not pass for a gain.
    std::vector<double> own_s = first_.step_s;
    own_s.insert(own_s.end(), last.step_s.begin(), last.step_s.end());
    for (std::size_t i = 0; i < turned_s.size(); ++i) {
      if (turned_s[i].empty()) continue;
      SpeedupFinding& finding = result.findings[i];
      const std::vector<double>& kept_s = finding.is_warm ? warm_->step_s : own_s;
      finding.time = finding.is_chosen ? TimeChange::between(kept_s, turned_s[i])
                                       : TimeChange::between(turned_s[i], kept_s);
      finding.time.is_clear = finding.time.is_clear && finding.time.exceeds(result.repetition.time);
      // Not the first trial's, which alone pays for what the process sets up once.
      (finding.is_chosen ? finding.peak_on : finding.peak_off) =
          finding.is_warm ? warm_->peak_bytes : last.peak_bytes;
      judge(finding, result);
    }
    return result;
  }

  /// The user's choice, with what held named and what exceeded off. Times decide nothing.
  [[nodiscard]] SpeedupOptions recipe(const Verification& verification) const {
    SpeedupOptions choice = own_.choice;
    bool has_changed = false;
    for (const SpeedupFinding& finding : verification.findings) {
      if (!finding.speedup || !finding.is_chosen || !finding.is_measured()) continue;
      choice[*finding.speedup] = finding.verdict == Verdict::kHolds;
      has_changed = has_changed || finding.verdict == Verdict::kExceeds;
    }
    // A named entry that does not apply would stop the run, and one may need another that is now
    // off.
    const auto obstacles =
        has_changed ? run_quietly({.choice = choice, .precision = own_.precision, .timed_steps = 0})
                          .obstacles
                    : first_.obstacles;
    for (std::size_t i = 0; i < kSpeedupCount; ++i) {
      if (choice.entries.at(i) == true && !obstacles.at(i).empty()) choice.entries.at(i).reset();
    }
    return choice;
  }

 private:
  /// Those that need no trial come with their reason.
  [[nodiscard]] std::vector<SpeedupFinding> plan_findings() const {
    std::vector<SpeedupFinding> findings;
    for (const Speedup speedup : all_speedups()) {
      if (!options_.covers(entry_of(speedup).name)) continue;
      const auto i = static_cast<std::size_t>(speedup);
      const bool is_chosen = own_.choice.entries.at(i).value_or(own_.choice.all);
      findings.push_back(
          {.speedup = speedup,
           .reason = is_chosen || first_.is_ruled_out.at(i) ? first_.obstacles.at(i) : "",
           .is_chosen = is_chosen,
           .is_warm = speedup == Speedup::kFrameCache || speedup == Speedup::kFeatureCache});
    }
    if (options_.covers("all")) {
      findings.push_back({.is_chosen = std::ranges::any_of(first_.obstacles, &std::string::empty)});
    }
    return findings;
  }

  [[nodiscard]] FinishedTrial run_quietly(const TrialSettings& settings) const {
    const log::Quiet quiet;
    return run_trial(train_, settings);
  }

  /// The times of the steps with the switch turned, or none if the finding is settled without them.
  std::vector<double> turn(SpeedupFinding& finding) {
    TrialSettings settings = own_;
    settings.is_warm = finding.is_warm;
    if (finding.is_warm && !warm_) warm_ = run_quietly(settings);
    if (finding.speedup) {
      settings.choice[*finding.speedup] = !finding.is_chosen;
    } else {
      settings.choice = {.all = !finding.is_chosen};
    }
    FinishedTrial turned = run_quietly(settings);
    if (finding.speedup && !finding.is_chosen) {
      finding.reason = turned.obstacles.at(static_cast<std::size_t>(*finding.speedup));
      if (!finding.reason.empty()) return {};
    }
    finding.change = TrialChange::between(finding.is_warm ? *warm_ : first_, turned);
    (finding.is_chosen ? finding.peak_off : finding.peak_on) = turned.peak_bytes;
    return std::move(turned.step_s);
  }

  /// The plain way may well not fit in memory, which need not end the others' trials. But a rank
  /// that fails has left its peers in the middle of a step.
  std::vector<double> try_turning(SpeedupFinding& finding) {
    if (world().size() > 1) return turn(finding);
    std::string cause;
    try {
      return turn(finding);
    } catch (const c10::Error& error) {
      cause = error.msg();
    } catch (const std::exception& error) {
      cause = error.what();
    }
    finding.verdict = Verdict::kNotCompared;
    finding.reason = fmt::format("with it {}: {}", finding.is_chosen ? "off" : "on",
                                 cause.substr(0, cause.find('\n')));
    return {};
  }

  void judge(SpeedupFinding& finding, Verification& verification) const {
    if (!finding.change.is_comparable) {
      finding.verdict = Verdict::kNotCompared;
      finding.reason = "fp16 overflowed for longer on one side; use --precision=bf16 or fp32";
      return;
    }
    const Allowance allowance{.fidelity = finding.fidelity(),
                              .tolerance = verification.tolerance,
                              .covers_weights = finding.speedup == Speedup::kFusedOptimizer};
    finding.reason = find_excess(finding.change, allowance, verification.repetition.change);
    // Where rounding tips a ReLU or a maximum the other way, a whole term of the gradient changes.
    if (!finding.reason.empty() && allowance.fidelity == Fidelity::kWithinRounding &&
        !allowance.covers_weights && !options_.tolerance) {
      if (!verification.sensitivity) verification.sensitivity = measure_sensitivity();
      const TrialChange& nudged = *verification.sensitivity;
      // The nudge is far larger than rounding, so only single tensors may do worse, by chance.
      finding.is_excused = nudged.is_comparable &&
                           finding.change.gradients.relative() <=
                               std::max(allowance.tolerance, nudged.gradients.relative()) &&
                           find_excess(finding.change, allowance, nudged).empty();
      if (finding.is_excused) finding.reason.clear();
    }
    finding.verdict = finding.reason.empty() ? Verdict::kHolds : Verdict::kExceeds;
  }

  /// Of the gradients alone: the loss has no such steps, and must keep to the tolerance.
  [[nodiscard]] TrialChange measure_sensitivity() const {
    TrialSettings settings = own_;
    settings.is_nudged = true;
    settings.timed_steps = 0;
    const TrialChange change = TrialChange::between(first_, run_quietly(settings));
    return {.is_comparable = change.is_comparable, .gradients = change.gradients};
  }

  TrainOptions train_;
  VerifyOptions options_;
  TrialSettings own_;
  FinishedTrial first_;
  std::optional<FinishedTrial> warm_;
};

/// Logs each reason for status 1, and returns whether there is one.
bool report_failures(const Verification& verification, const SpeedupOptions& asked) {
  bool has_failed = false;
  for (const SpeedupFinding& finding : verification.findings) {
    if (finding.verdict == Verdict::kHolds) continue;
    std::string message = fmt::format("{} could not be compared.", finding.name());
    if (finding.verdict == Verdict::kExceeds) {
      message = fmt::format("{} is not {} here: {}.", finding.name(), name_of(finding.fidelity()),
                            finding.reason);
    } else if (finding.verdict == Verdict::kNotApplied) {
      if (asked.entries.at(static_cast<std::size_t>(*finding.speedup)) != true) continue;
      message = fmt::format("--opt.{}=true does not apply to a training step: {}.", finding.name(),
                            finding.reason);
    }
    if (world().is_leader()) log::write(log::Level::kError, message);
    has_failed = true;
  }
  return has_failed;
}

}  // namespace

int verify_speedups(Arguments arguments, const CommandHelp& help) {
  VerifyOptions chosen;
  bool json = false;
  Options options;
  options.group("verify", chosen);
  options.add("json", json, "print one JSON object");
  const auto [own_flags, train_flags] = separate_flags(arguments);
  if (!parse_or_help(options, own_flags, help)) return 0;
  TrainOptions train = *parse_train_options(train_flags, TrainOutput::kNone);
  if (train.is_ppo()) {
    fail_usage(
        "`sinew opt verify` compares steps of imitation. For PPO, train once more with "
        "--opt.all=false and compare the two runs with `sinew report`.");
  }
  if (!chosen.write_recipe.empty() && world().is_leader()) {
    const AtomicFile can_write(chosen.write_recipe);  // Fails before the work.
  }

  start_rank(train.runtime, train.launch, train.policy.device);
  train.runtime.threads = thread_count();
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the trials select others.
  const SpeedupOptions asked = selected_speedups();
  Verifier verifier(std::move(train), chosen);
  const Verification verification = verifier.run();
  if (world().is_leader()) {
    fmt::print("{}", json ? dump_json(verification_as_json(verification)) + "\n"
                          : format_verification(verification));
  }
  if (!chosen.write_recipe.empty()) {
    const SpeedupOptions recipe = verifier.recipe(verification);
    if (world().is_leader()) {
      write_speedup_recipe(chosen.write_recipe, recipe, "Verified for " + verification.subject);
      log::info("Wrote {0}. Train with --opt.recipe={0}", chosen.write_recipe);
    }
  }
  return report_failures(verification, asked) ? 1 : 0;
}

}  // namespace sinew
