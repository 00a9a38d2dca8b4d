#include "train/profile/profiler.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "device/card.h"
#include "device/transfer.h"
#include "kernels/matrix_rate.h"
#include "kernels/work.h"
#include "layers/block_set.h"
#include "train/profile/summary.h"

namespace sinew {
namespace {

using Action = ProfileOptions::Action;

/// How many of the steps before a cycle say how long a step takes when it is not traced.
constexpr std::size_t kUntracedSteps = 15;

bool records(Action action) {
  return action == Action::kRecord || action == Action::kRecordAndSave;
}

/// Times the passes that `run_block` cannot put a range around. Only one thread calls at a time.
class BlockRanges final : public BlockObserver {
 public:
  explicit BlockRanges(BlockSet& blocks) : blocks_(&blocks) { blocks.add_observer(*this); }
  ~BlockRanges() override { blocks_->remove_observer(*this); }

  void before(const BlockCall& call) override {
    if (call.pass == BlockPass::kBackward) backward_start_ns_ = profile::now_ns();
    if (call.pass != BlockPass::kRecomputation) return;
    phase_range_.emplace(phase::kRecomputation);
    block_range_.emplace(call.block.name);
  }

  void after(const BlockCall& call) override {
    if (call.pass == BlockPass::kBackward) {
      backward_passes_.push_back({.name = call.block.name + std::string(profile::kBackwardSuffix),
                                  .start_ns = backward_start_ns_,
                                  .end_ns = profile::now_ns()});
    } else if (call.pass == BlockPass::kRecomputation) {
      block_range_.reset();
      phase_range_.reset();
    }
  }

  /// They begin within one of autograd's ranges and end within another, so they cannot share its
  /// row of a trace.
  [[nodiscard]] std::span<const profile::Event> backward_passes() const { return backward_passes_; }

 private:
  BlockSet* blocks_;
  std::optional<ProfileRange> phase_range_;
  std::optional<ProfileRange> block_range_;
  std::int64_t backward_start_ns_ = 0;
  std::vector<profile::Event> backward_passes_;
};

/// The last hook. The next step begins when it returns.
class Profiler final : public Hook {
 public:
  explicit Profiler(ProfilerSettings settings) : settings_(std::move(settings)) {}

  void on_start(std::int64_t steps_done) override {
    first_step_ = steps_done + 1;
    warn_if_run_is_short();
    begin_step(first_step_);
  }

  /// A card must be idle where a recorded step begins or ends.
  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return action_of(report.step) != Action::kNone || action_of(report.step + 1) != Action::kNone;
  }

  void after_step(StepReport& report) override {
    const Action action = action_of(report.step);
    if (action == Action::kRecordAndSave || (records(action) && report.is_last)) {
      finish_cycle(report.step);
    }
    if (!report.is_last) begin_step(report.step + 1);
  }

  void on_interrupt(const StepReport& report) override {
    if (measured_.steps > 0) {
      log::warn("The run was stopped, so the profile has {} of its {} steps.", measured_.steps,
                settings_.options.active);
      finish_cycle(report.step);
    } else if (cycles_ == 0) {
      log::warn("The run was stopped before a step was profiled.");
    }
    block_ranges_.reset();
    trace_.reset();
  }

  void end_step(StepReport& report) {
    const Action action = action_of(report.step);
    report.is_traced =
        records(action) || (action == Action::kWarmUp && !settings_.placement.device.is_cpu());
    if (records(action)) {
      synchronize(settings_.placement.device);
      step_range_.reset();
      ++measured_.steps;
      add_counters(1);
    } else if (!report.is_traced && report.step > first_step_ &&
               report.figures.contains("update_s")) {
      untraced_s_.push_back(report.figures["update_s"] + data_seconds(report));
      if (untraced_s_.size() > kUntracedSteps) untraced_s_.pop_front();
    }
  }

  /// The step that had been announced will not be taken.
  void cancel_step() {
    if (step_range_) add_counters(1);
    step_range_.reset();
  }

 private:
  static double data_seconds(const StepReport& report) {
    const auto found = report.figures.find("data_s");
    return found == report.figures.end() ? 0 : found->second;
  }

  /// The schedule's, except that no warm-up begins which the run's end would cut off.
  [[nodiscard]] Action action_of(std::int64_t step) const {
    const ProfileOptions& options = settings_.options;
    const std::int64_t done = step - first_step_;
    const std::int64_t cycle_start = step - (done % cycle_steps());
    const bool is_reached = cycle_start + options.wait + options.warmup <= settings_.total_steps;
    return is_reached ? options.action(done) : Action::kNone;
  }

  [[nodiscard]] std::int64_t cycle_steps() const {
    return settings_.options.wait + settings_.options.warmup + settings_.options.active;
  }

  void warn_if_run_is_short() const {
    const ProfileOptions& options = settings_.options;
    const std::int64_t left = settings_.total_steps - first_step_ + 1;
    const std::int64_t needed = cycle_steps() * std::max<std::int64_t>(options.repeat, 1);
    if (left >= needed) return;
    const std::int64_t recorded =
        (left / cycle_steps() * options.active) +
        std::max<std::int64_t>((left % cycle_steps()) - options.wait - options.warmup, 0);
    log::warn(
        "The profiler's schedule takes {} steps and the run has {}, so {} will be recorded. Raise "
        "--steps, or lower --profile-wait={}, --profile-warmup={}, --profile-active={} or "
        "--profile-repeat={}.",
        needed, left, recorded == 0 ? "none" : fmt::format("only {}", recorded), options.wait,
        options.warmup, options.active, options.repeat);
  }

  void begin_step(std::int64_t step) {
    const Action action = action_of(step);
    if (action == Action::kNone) return;
    if (!trace_) trace_.emplace(settings_.placement.device);
    if (!records(action)) return;
    synchronize(settings_.placement.device);
    if (!trace_->is_recording()) {
      if (settings_.blocks != nullptr) block_ranges_.emplace(*settings_.blocks);
      trace_->start();
      // Or whoever started first would seem to wait for communication.
      world().barrier();
    }
    add_counters(-1);
    step_range_.emplace(fmt::format("{}{}", profile::kStepPrefix, step));
  }

  /// With -1 before a step and 1 after it, what remains is the step's.
  void add_counters(std::int64_t sign) {
    measured_.flops += sign * kernels::requested_flops();
    const Traffic traffic = world().traffic();
    for (const auto counter :
         {&Traffic::calls, &Traffic::all_reduce_bytes, &Traffic::reduce_scatter_bytes,
          &Traffic::all_gather_bytes, &Traffic::other_bytes}) {
      measured_.traffic.*counter += sign * (traffic.*counter);
    }
  }

  /// Writes this rank's trace.
  profile::Measurements stop_recording(std::int64_t first_step) {
    profile::Measurements measured = std::exchange(measured_, {});
    measured.peak_rss_bytes = peak_memory_bytes();
    if (const Card* card = card_of(settings_.placement.device)) {
      measured.peak_device_bytes = card->peak_bytes();
    }
    if (block_ranges_) {
      trace_->add_row("backward", block_ranges_->backward_passes());
      for (const BlockInfo& block : settings_.blocks->all()) measured.blocks.push_back(block.name);
    }
    block_ranges_.reset();
    // TensorBoard's pattern: WORKER.SPAN.pt.trace.json.
    measured.trace_name =
        fmt::format("{}/rank{}.{:06}.pt.trace.json", kProfileFolder, world().rank(), first_step);
    measured.times = profile::tally(trace_->finish(settings_.output_dir / measured.trace_name),
                                    measured.steps, measured.blocks);
    trace_.reset();
    if (!untraced_s_.empty()) {
      std::vector<double> times(untraced_s_.begin(), untraced_s_.end());
      std::ranges::sort(times);
      measured.untraced_step_ms = 1e3 * times[(times.size() - 1) / 2];
    }
    return measured;
  }

  void finish_cycle(std::int64_t last_step) {
    const std::int64_t first_step = last_step - measured_.steps + 1;
    profile::Measurements measured = stop_recording(first_step);
    if (cycles_++ == 0) matrix_rate_ = measure_rate();
    measured.matrix_rate = matrix_rate_;
    const std::vector<std::string> texts =
        world().exchange(dump_json(profile::describe_rank(measured)));
    if (!world().is_leader()) return;

    std::vector<Json> ranks;
    ranks.reserve(texts.size());
    for (const std::string& text : texts) ranks.push_back(parse_json(text, "a rank's profile"));
    Json summary = profile::summarize(ranks, first_step, last_step, settings_.placement);
    if (settings_.is_ppo) summary["findings"] = profile::find_ppo_bottlenecks(summary);
    const fs::path folder = settings_.output_dir / kProfileFolder;
    log::info("{}  Traces, for Perfetto or chrome://tracing: {}", profile::format_summary(summary),
              folder);
    try {
      write_json(settings_.output_dir / kProfileSummaryFile, summary, Durability::kProcess);
      append_to_file(folder / "summaries.jsonl", dump_json(summary) + "\n");
    } catch (const Error& error) {
      log::warn("The run goes on without its profile. {}", error.what());
    }
  }

  /// Ranks that share a CPU share its cores, caches and memory in a step, so they do here too.
  [[nodiscard]] double measure_rate() const {
    if (settings_.matrix_rate) return settings_.matrix_rate();
    if (world().size() == 1) return kernels::matrix_rate(settings_.placement);
    return kernels::matrix_rate(settings_.placement, [] { world().barrier(); });
  }

  ProfilerSettings settings_;
  std::int64_t first_step_ = 1;
  std::int64_t cycles_ = 0;
  double matrix_rate_ = 0;
  std::deque<double> untraced_s_;
  profile::Measurements measured_;
  /// Ranges must end before their trace does.
  std::optional<profile::Trace> trace_;
  std::optional<ProfileRange> step_range_;
  std::optional<BlockRanges> block_ranges_;
};

/// The first hook.
class StepEnd final : public Hook {
 public:
  explicit StepEnd(Profiler& profiler) : profiler_(&profiler) {}

  void after_step(StepReport& report) override { profiler_->end_step(report); }
  [[nodiscard]] bool reads_weights(const StepReport& /*report*/) const override { return false; }
  void on_interrupt(const StepReport& /*report*/) override { profiler_->cancel_step(); }

 private:
  Profiler* profiler_;
};

}  // namespace

ProfileOptions::Action ProfileOptions::action(std::int64_t steps_done) const {
  const std::int64_t length = wait + warmup + active;
  const std::int64_t place = steps_done % length;
  if ((repeat > 0 && steps_done / length >= repeat) || place < wait) return Action::kNone;
  if (place < wait + warmup) return Action::kWarmUp;
  return place < length - 1 ? Action::kRecord : Action::kRecordAndSave;
}

void ProfileOptions::describe(Options& options) {
  const auto add_count = [&](const std::string& name, std::int64_t& field, std::string_view help,
                             double least, double most) {
    options.add("profile-" + name, field, help)
        .alias("profile_" + name)
        .at_least(least)
        .at_most(most);
  };
  options.add("profile", is_on, "write traces to OUTPUT_DIR/profile, and print a summary");
  add_count("wait", wait, "steps that begin a cycle and are not traced", 0, 4e9);
  add_count("warmup", warmup, "steps that follow, which are traced and discarded", 0, 1e6);
  add_count("active", active, "steps that end a cycle and are recorded, in memory", 1, 1000);
  add_count("repeat", repeat, "cycles; 0 goes on until the run ends", 0, 1e6);
}

void add_profiler(std::vector<std::unique_ptr<Hook>>& hooks, ProfilerSettings settings) {
  if (!settings.options.is_on) {
    if (settings.options != ProfileOptions{}) {
      log::warn("The --profile-* flags have no effect without --profile.");
    }
    return;
  }
  auto profiler = std::make_unique<Profiler>(std::move(settings));
  hooks.insert(hooks.begin(), std::make_unique<StepEnd>(*profiler));
  hooks.push_back(std::move(profiler));
}

void profile_calls(ProfilerSettings settings, const std::function<void()>& step) {
  const ProfileOptions options = settings.options;
  const std::int64_t steps =
      (options.wait + options.warmup + options.active) * std::max<std::int64_t>(options.repeat, 1);
  settings.total_steps = steps;
  std::vector<std::unique_ptr<Hook>> hooks;
  add_profiler(hooks, std::move(settings));
  for (const auto& hook : hooks) hook->on_start(0);
  for (std::int64_t number = 1; number <= steps && options.is_on; ++number) {
    const Stopwatch clock;
    step();
    StepReport report{
        .step = number, .is_last = number == steps, .figures = {{"update_s", clock.seconds()}}};
    for (const auto& hook : hooks) hook->after_step(report);
  }
}

}  // namespace sinew
