#include "cli/memory_check.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/log_silence.h"
#include "base/progress.h"
#include "base/system.h"
#include "cli/memory_model.h"
#include "device/card.h"
#include "parallel/world.h"

namespace sinew {
namespace {

constexpr std::int64_t kMostAdvisedRanks = 1024;

/// With room for the estimate's usual error.
bool is_safely_below(std::int64_t bytes, std::int64_t limit) {
  constexpr double kShare = 0.96;
  return static_cast<double>(bytes) <= kShare * static_cast<double>(limit);
}

std::string size_text(std::int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

/// What one rank may take in all. On a CPU the ranks of a node share its memory.
std::int64_t rank_memory_limit(const MemoryOptions& options, c10::Device device) {
  const Card* card = card_of(device);
  rlimit address_space{};
  getrlimit(RLIMIT_AS, &address_space);
  const int sharers = address_space.rlim_cur == RLIM_INFINITY ? world().local_size() : 1;
  const std::int64_t limit = card != nullptr
                                 ? card->free_bytes()
                                 : resident_bytes() + (available_memory_bytes() / sharers);
  world().barrier();
  return options.limit_gb > 0 ? static_cast<std::int64_t>(options.limit_gb * 1e9) : limit;
}

/// A run is refused only if this much is too much. Caches shrink with what is available, and a
/// card's fused kernels keep less than the operators that are rehearsed in their place.
std::int64_t certain_bytes(const MemoryEstimate& estimate, c10::Device device) {
  return estimate.total() - estimate.caches - estimate.heap_slack -
         (device.is_cpu() ? 0 : estimate.activations / 2);
}

/// Finds flags with which a run fits, by estimating it anew under each.
class MemoryAdviser {
 public:
  MemoryAdviser(const TrainingSetup& setup, const StepChoice& given, std::int64_t limit)
      : setup_(&setup), given_(given), limit_(limit) {}

  /// With the same model, and so the same updates.
  void try_other_steps(MemoryModel& model) {
    try_with(model, given_, {}, "the same updates");
    const std::int64_t ranks = given_.division.ranks;
    for (const ParallelMode mode : {ParallelMode::kZero2, ParallelMode::kFsdp}) {
      if (ranks == 1 || mode <= given_.mode) continue;
      StepChoice sharded = given_;
      sharded.mode = mode;
      try_with(model, sharded, {fmt::format("--parallel={}", name_of(mode))}, "the same updates");
    }
    if (!lines_.empty()) return;
    for (std::int64_t more = 2 * ranks; more <= kMostAdvisedRanks; more *= 2) {
      StepChoice spread = given_;
      spread.mode = ParallelMode::kFsdp;
      spread.division.ranks = more;
      const std::string remark =
          fmt::format("the same updates, on {} {} with this much memory each", more,
                      model.placement().device.is_cpu() ? "ranks" : "cards");
      if (try_with(model, spread, {"--parallel=fsdp"}, remark)) return;
    }
  }

  /// Only flags that themselves lower the run's `expected` bytes.
  void try_other_models(Precision precision, std::int64_t steps, std::int64_t expected) {
    const PolicyOptions& given = setup_->options.policy;
    const auto attempt = [&](const PolicyOptions& policy, std::optional<Precision> other,
                             const std::string& flag, std::string_view remark) {
      try {
        MemoryModel model(*setup_, policy, other, steps);
        if (!is_safely_below(model.estimate(given_).total(), expected)) return;
        try_with(model, given_, {flag}, remark);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // This run cannot take the flag.
      }
    };
    if (precision == Precision::kFp32) {
      attempt(given, Precision::kBf16, "--precision=bf16", "rounds the products");
    }
    if (setup_->options.resume) return;
    if (!given.peft.is_given() && !given.checkpoint().empty()) {
      PolicyOptions adapted = given;
      adapted.peft.r = PeftOptions::kUsualRank;
      attempt(adapted, {}, fmt::format("--peft.r={}", PeftOptions::kUsualRank),
              "trains only a LoRA adapter");
    }
    for (const char* setting : {"freeze_vision_encoder", "train_expert_only"}) {
      if (given.settings.contains(setting)) continue;
      PolicyOptions frozen = given;
      frozen.settings[setting] = true;
      attempt(frozen, {}, fmt::format("--policy.{}=true", setting), "trains fewer weights");
    }
  }

  [[nodiscard]] std::string advice() const {
    if (lines_.empty())
      return "No flag was found to make it fit: use a larger machine or a smaller model.";
    return fmt::format("It fits with any one of these lines:\n  {}", fmt::join(lines_, "\n  "));
  }

 private:
  bool fits(MemoryModel& model, const StepChoice& choice) const {
    try {
      return is_safely_below(model.lower_bound(choice).total(), limit_) &&
             is_safely_below(model.estimate(choice).total(), limit_);
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Lowers the batch size as little as will do, in equal passes.
  bool shrink_to_fit(MemoryModel& model, StepChoice& choice) const {
    const std::int64_t size = choice.division.batch_size;
    std::vector<std::int64_t> divisors;
    for (std::int64_t divisor = 1; divisor <= size; ++divisor) {
      if (size % divisor == 0) divisors.push_back(divisor);
    }
    const auto too_large = std::ranges::partition_point(divisors, [&](std::int64_t divisor) {
      choice.division.batch_size = divisor;
      return fits(model, choice);
    });
    if (too_large == divisors.begin()) return false;
    choice.division.batch_size = *std::prev(too_large);
    return true;
  }

  [[nodiscard]] std::vector<std::string> flags_of(const StepChoice& choice,
                                                  std::vector<std::string> flags) const {
    const TrainOptions& options = setup_->options;
    if (choice.stride != given_.stride) {
      if (given_.stride == 0) flags.emplace_back("--policy.gradient_checkpointing=true");
      if (options.policy.gradient_checkpointing_stride != 1) {
        flags.emplace_back("--policy.gradient_checkpointing_stride=1");
      }
    }
    const BatchDivision& division = choice.division;
    const bool is_smaller = division.batch_size != given_.division.batch_size;
    if (is_smaller) flags.push_back(fmt::format("--batch_size={}", division.batch_size));
    if (options.global_batch_size > 0) return flags;
    if (division.ranks != given_.division.ranks) {
      flags.push_back(fmt::format("--global_batch_size={}", division.global_size));
    } else if (is_smaller) {
      flags.push_back(fmt::format("--gradient_accumulation_steps={}", division.passes()));
    }
    return flags;
  }

  /// Adds what else `choice` needs to fit: nothing, recomputation, a smaller batch or both. With no
  /// `flags` of its own, each of the two that will do alone gets a line.
  bool try_with(MemoryModel& model, const StepChoice& choice, const std::vector<std::string>& flags,
                std::string_view remark) {
    const std::size_t before = lines_.size();
    const auto offer = [&](const StepChoice& found) {
      lines_.push_back(fmt::format("{}  ({}: {})", fmt::join(flags_of(found, flags), " "),
                                   size_text(model.estimate(found).total()), remark));
    };
    if (fits(model, choice)) {
      offer(choice);
      return true;
    }
    StepChoice recomputed = choice;
    recomputed.stride = 1;
    if (fits(model, recomputed)) offer(recomputed);
    if (StepChoice smaller = choice;
        (flags.empty() || lines_.size() == before) && shrink_to_fit(model, smaller)) {
      offer(smaller);
    }
    if (lines_.size() == before && shrink_to_fit(model, recomputed)) offer(recomputed);
    return lines_.size() > before;
  }

  const TrainingSetup* setup_;
  StepChoice given_;
  std::int64_t limit_;
  std::vector<std::string> lines_;
};

struct MemoryVerdict {
  MemoryEstimate estimate;
  /// Why no pass could be rehearsed, or nothing. That must not stop a run, whose own pass may work.
  std::string obstacle;
  /// Empty if it fits.
  std::string advice;
};

MemoryVerdict judge_memory(const TrainingSetup& setup, std::int64_t steps, std::int64_t limit) {
  const log::Silence silence;
  const TrainOptions& options = setup.options;
  const StepChoice given{.division = setup.division,
                         .mode = setup.parallel.mode,
                         .stride = options.policy.recomputation_stride()};
  MemoryAdviser adviser(setup, given, limit);
  MemoryVerdict verdict;
  Precision precision = Precision::kFp32;
  {
    MemoryModel model(setup, options.policy, {}, steps);
    try {
      verdict.estimate = model.estimate(given);
    } catch (const std::bad_alloc&) {
      verdict.obstacle = "it needs more address space than the system gives";
    } catch (const std::exception& error) {
      verdict.obstacle = error.what();
      verdict.obstacle = verdict.obstacle.substr(0, verdict.obstacle.find('\n'));
    }
    if (!verdict.obstacle.empty()) verdict.estimate = model.lower_bound(given);
    if (verdict.estimate.total() <= limit) return verdict;
    adviser.try_other_steps(model);
    precision = model.placement().precision;
  }
  adviser.try_other_models(precision, steps, verdict.estimate.total());
  verdict.advice = adviser.advice();
  return verdict;
}

}  // namespace

Json check_training_memory(const TrainingSetup& setup, std::int64_t steps) {
  const MemoryOptions& options = setup.options.memory;
  const c10::Device device = setup.plan->parameters().placement().device;
  const std::int64_t limit = rank_memory_limit(options, device);
  const auto [estimate, obstacle, advice] = judge_memory(setup, steps, limit);
  malloc_trim(0);  // Of the second policy, whose tokenizer can be large.

  if (!obstacle.empty()) {
    log::warn("The estimate lacks activations, as no pass could be rehearsed: {}", obstacle);
  }

  const std::string figures = fmt::format(
      "{}{} {} ({}), and {} is {}", obstacle.empty() ? "" : "more than ",
      size_text(estimate.total()),
      !device.is_cpu() ? "per card" : (world().size() > 1 ? "per rank" : "of memory"),
      estimate.breakdown(), size_text(limit), options.limit_gb > 0 ? "allowed" : "available");
  if (advice.empty()) {
    log::info("Expecting to use {}.", figures);
  } else if (options.check && !options.estimate_only && certain_bytes(estimate, device) > limit) {
    fail("The run does not fit in memory: it needs {}. {}\nTo try regardless: --memory.check=false",
         figures, advice);
  } else {
    log::warn("The run may not fit in memory: it is expected to use {}. {}", figures, advice);
  }
  return memory_record(estimate, device, limit);
}

}  // namespace sinew
