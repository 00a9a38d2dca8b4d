#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "base/speedups.h"
#include "train/profile/summary.h"

namespace sinew::profile {
namespace {

/// Shares of a step from which a phase is worth a word.
constexpr double kMuchWaiting = 0.1;
constexpr double kMuchOverhead = 0.25;
/// By how much the slowest rank's work exceeds the others' median.
constexpr double kStraggling = 1.15;
/// Of the matrix rate, while the model computes.
constexpr double kLowRate = 0.3;

class Findings {
 public:
  explicit Findings(const Json& summary)
      : summary_(&summary), ranks_(&summary["ranks"]), step_ms_(summary["step_ms"]) {}

  Json all() {
    check_data();
    check_straggler();
    check_communication();
    check_phases();
    check_rate();
    return with_tracing_checked();
  }

  Json of_ppo() {
    if (const double share = share_of(*summary_, phase::kData); share >= 0.5) {
      add("data",
          "The rollout takes {:.0f}% of a step. Give it more cores, or learn more from each one "
          "with --ppo.num_learning_epochs.",
          100 * share);
    }
    const double talking = (*summary_)["communication"]["exposed_ms"].get<double>() / step_ms_;
    if (const double share = share_of(*summary_, phase::kOptimizer) + talking;
        share >= kMuchOverhead) {
      add("optimizer",
          "The optimizer and communication take {:.0f}% of a step, and as long for any minibatch. "
          "Raise --ppo.num_envs or lower --ppo.num_mini_batches.",
          100 * share);
    }
    return with_tracing_checked();
  }

 private:
  Json with_tracing_checked() {
    const Json& untraced = (*summary_)["untraced_step_ms"];
    if (!untraced.is_null() && step_ms_ > (1 + kMuchOverhead) * untraced.get<double>()) {
      add("tracing",
          "The traced steps took {:.0f}% longer than those before, so small operators look "
          "costlier here than they are, and the FLOP/s lower.",
          100 * ((step_ms_ / untraced.get<double>()) - 1));
    }
    return std::move(found_);
  }

  template <class... Args>
  void add(const char* kind, fmt::format_string<Args...> text, Args&&... args) {
    found_.push_back(
        Json{{"kind", kind}, {"text", fmt::format(text, std::forward<Args>(args)...)}});
  }

  [[nodiscard]] double share_of(const Json& figures, std::string_view name) const {
    return figures["phases_ms"][name].get<double>() / step_ms_;
  }

  [[nodiscard]] bool gathers() const {
    return (*summary_)["communication"]["all_gather_bytes"] > 0;
  }

  /// One rank without data holds up all.
  void check_data() {
    const Json* worst = &ranks_->front();
    for (const Json& rank : *ranks_) {
      if (share_of(rank, phase::kData) > share_of(*worst, phase::kData)) worst = &rank;
    }
    if (share_of(*worst, phase::kData) < kMuchWaiting) return;
    add("data", "{} waits for data for {:.0f}% of a step. {}",
        ranks_->size() > 1 ? fmt::format("Rank {}", (*worst)["rank"].get<int>()) : "The trainer",
        100 * share_of(*worst, phase::kData),
        enabled(Speedup::kPrefetch)
            ? "Give it more cores (--threads) or a local disk; `sinew bench data` times the loader."
            : "Try --opt.prefetch=true.");
  }

  void check_straggler() {
    if (ranks_->size() < 2) return;
    const Json& slowest = (*ranks_)[(*summary_)["slowest_rank"].get<std::size_t>()];
    std::vector<std::pair<double, double>> work_and_flops;
    for (const Json& rank : *ranks_) work_and_flops.emplace_back(rank["work_ms"], rank["flops"]);
    std::ranges::sort(work_and_flops);
    const auto [usual_ms, usual_flops] = work_and_flops[(work_and_flops.size() - 2) / 2];
    const double work_ms = slowest["work_ms"];
    if (work_ms < kStraggling * usual_ms || work_ms - usual_ms < kMuchWaiting * step_ms_) return;
    const bool has_more = slowest["flops"].get<double>() > (1 + kMuchWaiting) * usual_flops;
    add("slow_rank", "Rank {} works for {:.1f} ms a step and the others, who wait, for {:.1f}. {}",
        slowest["rank"].get<int>(), work_ms, usual_ms,
        has_more ? "It has more to compute: make --global_batch_size a multiple of the ranks."
                 : "It has no more to compute: look for other jobs on its device, or throttling.");
  }

  void check_communication() {
    const double share = (*summary_)["communication"]["exposed_ms"].get<double>() / step_ms_;
    if (share < kMuchWaiting) return;
    const char* remedy = gathers() ? "Raise --batch_size, or use --parallel=ddp if it fits."
                                   : "Raise --batch_size or --gradient_accumulation_steps.";
    add("communication", "Every rank spends {:.0f}% of a step or more on communication. {}",
        100 * share, enabled(Speedup::kOverlapReduce) ? remedy : "Try --opt.overlap_reduce=true.");
  }

  void check_phases() {
    if (const double share = share_of(*summary_, phase::kRecomputation); share >= kMuchWaiting) {
      add("recomputation",
          "Recomputation takes {:.0f}% of a step. If memory allows, raise "
          "--policy.gradient_checkpointing_stride.",
          100 * share);
    }
    if (const double share = share_of(*summary_, phase::kOptimizer); share >= kMuchOverhead) {
      add("optimizer",
          "The optimizer takes {:.0f}% of a step, and as long for any batch. Raise --batch_size or "
          "--gradient_accumulation_steps{}.",
          100 * share,
          ranks_->size() > 1 && !gathers() ? ", or divide it with --parallel=zero2" : "");
    }
    if (const double share = share_of(*summary_, kCardIdle); share >= kMuchOverhead) {
      add("card_idle",
          "The card is idle for {:.0f}% of a step, since the host queues work too slowly. Raise "
          "--batch_size.",
          100 * share);
    }
  }

  void check_rate() {
    const bool is_on_card = (*summary_)["device"] != "cpu";
    const double computing =
        share_of(*summary_, phase::kForward) + share_of(*summary_, phase::kBackward);
    if (is_on_card && (*summary_)["times_of"] != "card") {
      add("no_card_activity",
          "The trace has none of the card's work, so the times are the host's. This LibTorch "
          "cannot trace the card, or another profiler is attached.");
    } else if (is_on_card && (*summary_)["precision"] == "fp32" && computing >= 0.5) {
      add("precision", "The model computes in fp32 for {:.0f}% of a step. Try --precision=bf16.",
          100 * computing);
    } else if (const double rate = (*summary_)["compute"]["share_of_matrix_rate"];
               computing >= 0.5 && rate > 0 && rate / computing < kLowRate) {
      const bool is_plain = !enabled(Speedup::kFastMatmul) || !enabled(Speedup::kFusedAttention);
      add("low_rate", "The forward and backward passes reach {:.0f}% of the matrix rate. {}",
          100 * rate / computing,
          is_plain ? "Speed-ups are off: see `sinew opt list`, or try --opt.all=true."
                   : "If the operators' inputs have few rows, raise --batch_size.");
    }
  }

  const Json* summary_;
  const Json* ranks_;
  double step_ms_;
  Json found_ = Json::array();
};

}  // namespace

Json find_bottlenecks(const Json& summary) { return Findings(summary).all(); }

Json find_ppo_bottlenecks(const Json& summary) { return Findings(summary).of_ppo(); }

}  // namespace sinew::profile
