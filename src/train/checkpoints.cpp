#include "train/checkpoints.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "device/ranges.h"
#include "parallel/world.h"
#include "train/weight_average.h"

namespace sinew {
namespace {

bool fits_bfloat16(const at::Tensor& values) {
  constexpr std::int64_t kValuesAtOnce = 1 << 20;
  return std::ranges::all_of(values.split(kValuesAtOnce), [](const at::Tensor& part) {
    return part.to(at::kBFloat16).to(part.scalar_type()).equal(part);
  });
}

/// The tensors that may be narrowed, and of which every rank's piece fits.
std::set<std::string> find_narrow_tensors(const WeightFile& file, const Sharding& sharding) {
  std::vector<std::string> names;
  std::string own;
  for (const auto& [name, stored] : file.tensors) {
    if (!stored.may_narrow) continue;
    names.push_back(name);
    own += fits_bfloat16(sharding.piece(*stored.parameter).values) ? 'y' : 'n';
  }
  std::set<std::string> narrow(names.begin(), names.end());
  for (const std::string& verdicts : world().exchange(own)) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (verdicts[i] == 'n') narrow.erase(names[i]);
    }
  }
  return narrow;
}

/// `source` is the trainee's sharding, or an average.
template <class Source>
TensorFile policy_tensors(const fs::path& folder, const WeightFile& layout, const Source& source,
                          const std::set<std::string>& narrow) {
  TensorFile file{.path = folder / layout.name, .metadata = {{"format", "pt"}}};
  for (const auto& [name, stored] : layout.tensors) {
    Piece piece = stored.parameter != nullptr ? source.piece(*stored.parameter) : Piece();
    piece.name = name;
    piece.shape = stored.shape;
    // These change in the forward pass, which does not wait for the writer.
    if (stored.parameter != nullptr && stored.parameter->is_buffer) {
      piece.values = piece.values.clone();
    }
    file.tensors.push_back({.piece = std::move(piece),
                            .stored_type = narrow.contains(name) ? at::kBFloat16 : at::kFloat});
  }
  return file;
}

TensorFile optimizer_tensors(const Optimizer& optimizer) {
  TensorFile file{.path = fs::path(kStateFolder) / Trainee::kOptimizerFile};
  for (Piece& piece : optimizer.pieces()) file.tensors.push_back({.piece = std::move(piece)});
  for (const auto& [name, count] : optimizer.step_counts()) {
    file.tensors.push_back({.piece = {.name = name, .values = at::full({1}, count, at::kFloat)}});
  }
  return file;
}

}  // namespace

std::string step_name(std::int64_t step, std::int64_t total_steps) {
  return fmt::format("{:0{}}", step, std::max<std::size_t>(6, std::to_string(total_steps).size()));
}

fs::path last_checkpoint(const fs::path& output_dir) {
  std::optional<fs::path> found = find_last_checkpoint(output_dir);
  if (!found) {
    fail(
        "{} holds no checkpoint to resume from. If the run was mirrored, add its --remote.url. "
        "Otherwise start again without --resume, in a new folder, or use --resume=auto.",
        output_dir / "checkpoints");
  }
  return std::move(*found);
}

void prepare_output(const fs::path& output_dir, std::int64_t bytes) {
  const AtomicFile probe(output_dir / "metrics.jsonl");
  std::error_code error;
  const std::uintmax_t available = fs::space(output_dir, error).available;
  if (!error && std::cmp_less(available, bytes)) {
    fail(
        "The disk of {} is too full: a checkpoint takes about {}, and {} is free. Free some space "
        "or name another --output_dir.",
        output_dir, format_bytes(static_cast<double>(bytes)),
        format_bytes(static_cast<double>(available)));
  }
}

Checkpointer::Checkpointer(const Trainee& trainee, Settings settings, bool is_in_background)
    : trainee_(&trainee),
      settings_(std::move(settings)),
      is_in_background_(is_in_background),
      weights_(trainee.policy().weight_file()),
      writer_(settings_.output_dir / "checkpoints") {
  if (world().is_leader()) {
    best_value_ = series_.emplace(settings_.output_dir, settings_.series).best_value();
  }
  if (writer_.is_shared()) return;
  log::info("The nodes do not share {}, so rank 0 writes the checkpoints{}.", settings_.output_dir,
            trainee.sharding().mode() == ParallelMode::kDdp
                ? ""
                : ", and training waits while the others send it their shards");
}

Checkpointer::Checkpointer(Trainee& trainee, Settings settings)
    : Checkpointer(trainee, std::move(settings), /*is_in_background=*/true) {
  trainee.before_update([this] {
    if (!writer_.is_at_work()) return;
    const ProfileRange range(phase::kCheckpoint);
    writer_.release_tensors();
  });
}

Checkpointer::Checkpointer(const Trainee& trainee, const fs::path& output_dir, std::int64_t period,
                           WriteOptions write_options)
    : Checkpointer(
          trainee,
          {.output_dir = output_dir, .period = period, .write_options = std::move(write_options)},
          /*is_in_background=*/false) {}

bool Checkpointer::is_best_so_far(const StepReport& report) const {
  const auto found = report.measurements.find(settings_.series.metric);
  return series_ && found != report.measurements.end() &&
         series_->is_better(found->second, best_value_);
}

// A step with a measurement is one that the loop has not run ahead of.
void Checkpointer::after_step(StepReport& report) {
  const bool is_due = report.is_due(settings_.period);
  if (is_due || (settings_.saves_improvements && world().any(is_best_so_far(report)))) {
    const ProfileRange range(phase::kCheckpoint);
    save(report, /*is_extra=*/!is_due);
    if (report.is_last || !is_in_background_) writer_.finish();
  }
}

void Checkpointer::on_interrupt(const StepReport& report) {
  if (saved_step_ != report.step) save(report, /*is_extra=*/false);
  writer_.finish();
}

std::vector<TensorFile> Checkpointer::tensor_files() {
  std::vector<TensorFile> files{optimizer_tensors(trainee_->optimizer())};
  if (std::vector<Piece> pieces = trainee_->simulation_pieces(); !pieces.empty()) {
    files.push_back({.path = fs::path(kStateFolder) / Trainee::kSimulationsFile});
    for (Piece& piece : pieces) {
      const at::ScalarType type = piece.values.scalar_type();
      files.back().tensors.push_back({.piece = std::move(piece), .stored_type = type});
    }
  }
  if (weights_.tensors.empty()) return files;
  if (!narrow_) narrow_ = find_narrow_tensors(weights_, trainee_->sharding());
  files.push_back(policy_tensors(kPolicyFolder, weights_, trainee_->sharding(), *narrow_));
  if (settings_.average != nullptr) {
    files.push_back(policy_tensors(kAveragedPolicyFolder, weights_, *settings_.average, *narrow_));
  }
  return files;
}

void Checkpointer::add_small_files(const fs::path& folder, const fs::path& final_folder) const {
  const auto describe_policy = [&](const char* name) {
    if (weights_.tensors.empty()) {
      trainee_->policy().save(folder / name, final_folder / name);
    } else {
      trainee_->policy().save_settings(folder / name, final_folder / name);
    }
    settings_.write_options(folder / name);
  };
  describe_policy(kPolicyFolder);
  trainee_->save_progress(folder / kStateFolder);
  if (settings_.average == nullptr || weights_.tensors.empty()) return;
  describe_policy(kAveragedPolicyFolder);
  settings_.average->save_progress(folder / kStateFolder);
}

void Checkpointer::save(const StepReport& report, bool is_extra) {
  const std::string name = step_name(report.step, trainee_->total_steps());
  const fs::path path = settings_.output_dir / "checkpoints" / name;
  const auto commit = [this, path, step = report.step, is_extra, measured = report.measurements](
                          AtomicFolder& folder, FileSums files) {
    // A run goes on well without it.
    files.erase((fs::path(kStateFolder) / Trainee::kLossScaleFile).string());
    series_->commit(
        folder, path.filename().string(),
        {.step = step, .is_extra = is_extra, .measurements = measured, .files = std::move(files)});
    log::info("Saved {}", path);
  };
  const auto derive_files = [this](const fs::path& folder) {
    weights_.write_torch_files(folder / kPolicyFolder);
    if (settings_.average != nullptr) weights_.write_torch_files(folder / kAveragedPolicyFolder);
  };
  writer_.start({.name = name,
                 .files = tensor_files(),
                 .add_small_files = [&](const fs::path& folder) { add_small_files(folder, path); },
                 .derive_files = derive_files,
                 .commit = commit});
  saved_step_ = report.step;
  if (is_best_so_far(report)) best_value_ = report.measurements.at(settings_.series.metric);
}

}  // namespace sinew
