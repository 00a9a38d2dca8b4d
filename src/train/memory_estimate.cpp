#include "train/memory_estimate.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "device/card.h"
#include "parallel/world.h"

namespace sinew {
namespace {

constexpr int kMemoryRecordVersion = 1;
/// By then the heap has all but stopped growing.
constexpr std::int64_t kStepsToSettle = 10;

std::int64_t scaled_bytes(std::int64_t bytes, double factor) {
  return static_cast<std::int64_t>(static_cast<double>(bytes) * factor);
}

}  // namespace

void MemoryOptions::describe(Options& options) {
  options.add("memory.check", check,
              "refuse a run that cannot fit, and name flags with which it would");
  options.add("memory.estimate_only", estimate_only,
              "print the expected memory as JSON, and do not train");
  options
      .add("memory.limit_gb", limit_gb, "the memory that one rank may take; 0 is what is available")
      .at_least(0)
      .at_most(1e6);
  options
      .add("disable-outer-suffix-checkpoint", has_one_level,
           "accepted, and always so: --policy.gradient_checkpointing recomputes each block once, "
           "and never a whole stack around them")
      .alias("disable_outer_suffix_checkpoint");
}

std::vector<std::pair<std::string_view, std::int64_t>> MemoryEstimate::parts() const {
  return {{"weights", weights},       {"gradients", gradients},
          {"optimizer", optimizer},   {"EMA", ema},
          {"in transit", in_transit}, {"activations", activations},
          {"heap slack", heap_slack}, {"batches", batches},
          {"caches", caches},         {"program", program}};
}

std::int64_t MemoryEstimate::total() const {
  std::int64_t sum = 0;
  for (const auto& [label, bytes] : parts()) sum += bytes;
  return sum;
}

std::string MemoryEstimate::breakdown() const {
  constexpr std::int64_t kSmallestShare = 200;
  std::vector<std::string> listed;
  for (const auto& [label, bytes] : parts()) {
    if (bytes <= total() / kSmallestShare) continue;
    listed.push_back(fmt::format("{} {}", label, format_bytes(static_cast<double>(bytes))));
  }
  return fmt::to_string(fmt::join(listed, ", "));
}

// Gradients come as activations go, so the peak is less than the sum of the two.
MemoryEstimate estimate_step(const PassTrace& trace, const StepSetting& step) {
  const HeldBytes& held = step.held;
  MemoryEstimate estimate{.weights = held.weights,
                          .gradients = held.gradients,
                          .optimizer = scaled_bytes(held.moment, step.moments),
                          .ema = step.has_ema ? held.moment : 0,
                          .in_transit = held.in_transit};
  const double held_share = static_cast<double>(held.gradients) /
                            static_cast<double>(std::max<std::int64_t>(trace.gradient_bytes, 1));
  for (const PassTrace::Moment& moment : trace.moments) {
    const std::int64_t gradients = step.accumulates ? held.gradients + moment.new_gradient
                                                    : scaled_bytes(moment.gradients, held_share);
    if (moment.activations + gradients <= estimate.activations + estimate.gradients) continue;
    estimate.activations = moment.activations;
    estimate.gradients = gradients;
  }
  return estimate;
}

std::int64_t resident_bytes() {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

Json memory_record(const MemoryEstimate& estimate, c10::Device device, std::int64_t limit_bytes) {
  Json record{{"version", kMemoryRecordVersion},
              {"device", device.str()},
              {"limit_bytes", limit_bytes},
              {"expected_bytes", estimate.total()}};
  for (const auto& [label, bytes] : estimate.parts()) record["parts"][std::string(label)] = bytes;
  return record;
}

MemoryLog::MemoryLog(const fs::path& output_dir, Json record, c10::Device device)
    : path_(output_dir / "memory.json"), record_(std::move(record)), device_(device) {}

void MemoryLog::on_start(std::int64_t steps_done) {
  settled_step_ = steps_done + kStepsToSettle;
  if (world().is_leader()) write_json(path_, record_);
}

bool MemoryLog::reads_weights(const StepReport& report) const {
  return report.is_last || report.step == settled_step_ || report.is_traced;
}

void MemoryLog::after_step(StepReport& report) {
  if (!reads_weights(report)) return;
  const std::int64_t peak = write_peak();
  is_final_ = is_final_ || report.is_traced;
  if (!report.is_last) return;
  log::info("Peak memory: {}, where {} was expected.", format_bytes(static_cast<double>(peak)),
            format_bytes(record_["expected_bytes"].get<double>()));
}

void MemoryLog::on_interrupt(const StepReport& /*report*/) { write_peak(); }

std::int64_t MemoryLog::write_peak() {
  if (is_final_) return record_["measured_bytes"];
  const Card* card = card_of(device_);
  const std::int64_t own = card != nullptr ? card->peak_bytes() : peak_memory_bytes();
  std::vector<std::int64_t> peaks;
  for (const std::string& text : world().exchange(std::to_string(own))) {
    peaks.push_back(std::stoll(text));
  }
  const std::int64_t highest = std::ranges::max(peaks);
  record_["measured_bytes"] = highest;
  record_["measured_bytes_by_rank"] = peaks;
  if (world().is_leader()) write_json(path_, record_);
  return highest;
}

}  // namespace sinew
