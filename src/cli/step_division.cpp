#include "cli/step_division.h"

#include "base/log.h"
#include "cli/saved_options.h"
#include "parallel/world.h"
#include "train/checkpoints.h"

namespace sinew {
namespace {

constexpr std::int64_t kMostPasses = 4096;

/// LeRobot's checkpoints have only the first two of these files.
BatchDivision saved_division(const fs::path& checkpoint) {
  const auto number = [&](const fs::path& file, const char* key) -> std::int64_t {
    const fs::path path = checkpoint / file;
    if (!fs::exists(path)) return 1;
    return std::max(json_get_or<std::uint32_t>(read_json(path), key, 1, path.string()), 1U);
  };
  const fs::path policy = kPolicyFolder;
  const std::int64_t ranks = number(fs::path(kStateFolder) / "training_step.json", "num_processes");
  const std::int64_t batch_size = number(policy / kSavedOptionsFile, "batch_size");
  const std::int64_t passes = number(policy / kOwnOptionsFile, "gradient_accumulation_steps");
  return {.global_size = batch_size * passes * ranks, .batch_size = batch_size, .ranks = ranks};
}

}  // namespace

BatchDivision divide_steps(TrainOptions& options) {
  BatchDivision division{.batch_size = options.batch_size, .ranks = world().size()};
  division.global_size = division.batch_size * options.gradient_accumulation_steps * division.ranks;
  if (options.global_batch_size == 0 && !options.resumed_checkpoint.empty()) {
    const BatchDivision saved = saved_division(options.resumed_checkpoint);
    if (saved.global_size != division.global_size && saved.ranks != division.ranks) {
      options.global_batch_size = saved.global_size;
      log::info("The run keeps its global batch of {}. To change it, use --global_batch_size.",
                saved.global_size);
    } else if (saved.global_size != division.global_size) {
      log::info(
          "The global batch changes from {0} to {1}. To keep it, add --global_batch_size={0}.",
          saved.global_size, division.global_size);
    }
  }
  if (options.global_batch_size > 0) division.global_size = options.global_batch_size;
  if (division.passes() > kMostPasses) {
    fail_usage(
        "A global batch of {} takes {} passes of {} samples on each rank, and the limit is {}. "
        "Raise --batch_size, or lower --global_batch_size.",
        division.global_size, division.passes(), division.batch_size, kMostPasses);
  }
  if (division.global_size < division.ranks) {
    log::warn("A global batch of {} leaves {} of the {} ranks without a sample.",
              division.global_size, division.ranks - division.global_size, division.ranks);
  }
  return division;
}

std::string describe_division(const BatchDivision& division, const TrainOptions& options) {
  const std::int64_t passes = division.passes();
  if (division.ranks == 1 && passes == 1 && options.parallel == "ddp") return {};
  return fmt::format("A step takes {} samples: {} pass{} of up to {} on {} rank{} under {}.",
                     division.global_size, passes, passes == 1 ? "" : "es",
                     division.shares(0).front().size, division.ranks,
                     division.ranks == 1 ? "" : "s", options.parallel);
}

}  // namespace sinew
