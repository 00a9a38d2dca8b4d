#include "train/validation.h"

#include <ATen/ATen.h>

#include <cmath>
#include <map>

#include "base/interrupt.h"
#include "base/log.h"
#include "parallel/sharding.h"
#include "parallel/world.h"
#include "policies/inputs.h"
#include "train/profile/trace.h"

namespace sinew {
namespace {

LoaderSettings held_out_loading(LoaderSettings loader, std::int64_t frames,
                                std::int64_t max_samples) {
  loader.shuffle = max_samples > 0 && max_samples < frames;
  loader.start = 0;
  loader.dropped_last_frames = 0;
  loader.end = loader.shuffle ? max_samples : frames;
  loader.image_transforms.enable = false;
  loader.crops_and_jitters = false;
  // Ranks take whole batches in turn, so their number does not change the figure.
  loader.stride = loader.batch_size * world().size();
  loader.parts = {{.offset = loader.batch_size * world().rank(), .size = loader.batch_size}};
  return loader;
}

}  // namespace

Validation::Validation(Policy& policy, const Dataset& dataset,
                       std::span<const std::int64_t> episodes, const Settings& settings)
    : policy_(&policy), dataset_(&dataset), period_(settings.period) {
  const DatasetInfo& info = dataset.info();
  std::map<std::size_t, std::vector<std::int64_t>> by_part;
  for (const std::int64_t index : episodes) by_part[info.part_of_episode(index)].push_back(index);
  for (const auto& [number, own] : by_part) {
    const std::int64_t most =
        (settings.max_samples + std::ssize(by_part) - 1) / std::ssize(by_part);
    parts_.push_back({.episodes = own,
                      .loader = held_out_loading(settings.loader, info.frame_count(own), most)});
    if (info.parts.empty()) continue;
    const DatasetPart& part = info.parts[number];
    parts_.back().name = part.name;
    parts_.back().weight = part.weight_for(info.frame_count(part.split.train));
  }
}

void Validation::on_start(std::int64_t steps_done) {
  if (steps_done > 0) return;
  std::string line;
  for (const auto& [name, loss] : measure()) line += fmt::format(" {}:{:.4g}", name, loss);
  if (!line.empty()) log::info("step:0{}", line);
}

void Validation::after_step(StepReport& report) {
  if (!report.is_due(period_)) return;
  for (const auto& [name, loss] : measure()) report.measurements[name] = loss;
}

std::map<std::string, double> Validation::measure() const {
  double total_weight = 0;
  for (const HeldOut& part : parts_) total_weight += part.weight;
  std::map<std::string, double> losses;
  for (const HeldOut& part : parts_) {
    const std::optional<double> loss = measure(part);
    if (!loss) return {};
    if (!part.name.empty()) losses["eval_loss/" + part.name] = *loss;
    losses["eval_loss"] += *loss * (part.weight / total_weight);
  }
  return losses;
}

std::optional<double> Validation::measure(const HeldOut& part) const {
  const profile::OpaqueRange range(phase::kEvaluation);
  const at::NoGradGuard no_gradients;
  Loader loader(*dataset_, part.episodes, part.loader);
  const at::Tensor total = at::zeros({1}, at::kDouble);
  bool is_cut_short = false;
  Sharding::of(policy_->parameters()).run_apart([&] {
    std::int64_t first = part.loader.parts.front().offset;
    for (Batch batch = loader.next(); batch.size() > 0; batch = loader.next()) {
      is_cut_short = stop_requested();
      if (is_cut_short) return;
      std::vector<Random> streams =
          sample_streams(part.loader.seed, "validation", first, batch.size());
      total.add_(policy_->loss(batch, streams).item<double>() * static_cast<double>(batch.size()));
      first += part.loader.stride;
    }
  });
  if (world().any(is_cut_short)) return std::nullopt;
  world().all_reduce(total).wait();
  const auto sum = total.item<double>();
  if (!std::isfinite(sum)) {
    fail(
        "The held-out loss is NaN or infinite: the weights have diverged, and were not saved. "
        "Lower --policy.optimizer_lr.");
  }
  return sum / static_cast<double>(*part.loader.end);
}

}  // namespace sinew
