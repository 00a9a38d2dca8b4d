#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/random.h"
#include "batch/batch.h"
#include "batch/features.h"
#include "policies/weight_file.h"

namespace sinew {

class ParameterSet;
struct FeatureCacheOptions;

/// From a dataset's or a simulator's feature names to a policy's.
using RenameMap = std::map<std::string, std::string>;

/// `size` consecutive actions, of which the first lies `first` frames after the sample's own.
struct ActionWindow {
  std::int64_t first = 0;
  std::int64_t size = 1;
};

/// What a policy takes and gives.
struct PolicySpec {
  /// "pi05".
  std::string type;
  /// Under the policy's own names, with cameras in the order in which it sees them.
  Features inputs;
  Feature action;
  /// Applied by the policy to every batch that it is given.
  RenameMap rename_map;
  /// Actions predicted by one call, and how many of them are executed before the next.
  std::int64_t chunk_size = 1;
  std::int64_t n_action_steps = 1;
  /// Integration steps per call, or 0 for a policy without a sampler.
  std::int64_t sampler_steps = 0;
  /// If set, every observation is [B, steps, ...]: the latest frames, oldest first.
  std::optional<std::int64_t> history_steps;
  /// If set, the actions of a training sample. Otherwise they are the chunk from its frame on.
  std::optional<ActionWindow> training_actions;
  /// Frames at the end of each episode that are never a training sample.
  std::int64_t dropped_last_frames = 0;
  /// If set, a chunk is predicted at every step, and the action is the mean of all predictions for
  /// that step, weighted by exp(-coefficient * i), where i = 0 is the oldest.
  std::optional<double> ensemble_coefficient;
  bool reads_instruction = true;
  /// Otherwise every camera must be given.
  bool masks_absent_cameras = true;
  /// Its checkpoint names no cameras, so those on offer are given their places by their roles.
  bool takes_any_cameras = false;
  /// It is quicker if a batch has `kPreviousAction`.
  bool reads_previous_action = false;
  /// It can continue the chunk that a robot is still executing: see `policies/real_time.h`.
  bool chunks_in_real_time = false;
  /// In training, its pictures get OpenVLA's crop and changes of colour.
  bool trains_on_crops = false;
  /// `predict` crops the centre of its pictures to match.
  bool crops_centre = false;
  /// The last value of its action is 1 for an open gripper and 0 for a closed one.
  bool gripper_is_openness = false;
  /// The name of its statistics, where a checkpoint names them all, as OpenVLA's does.
  std::string unnorm_key;
  /// What `Policy::measured_loss` measures, such as "action_accuracy".
  std::vector<std::string> figures;
};

/// [B, A]: the action that each sample's robot was given last. It never changes a prediction.
inline constexpr const char* kPreviousAction = "previous_action";

struct MeasuredLoss {
  at::Tensor loss;
  /// The batch's mean of each of `PolicySpec::figures`, on the device. Undefined if there are none.
  at::Tensor figures;
};

/// How a policy is usually optimised: LeRobot's training preset.
struct TrainingPreset {
  std::string optimizer = "adamw";
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  double grad_clip_norm = 10;
  std::int64_t warmup_steps = 0;
  std::int64_t decay_steps = 1;
  double decay_lr = 0;
  /// A `--scheduler.type`.
  std::string scheduler = "cosine_decay_with_warmup";
  /// The `--scheduler.name` of the type "diffuser".
  std::string scheduler_name = "cosine";
};

/// A model with its processors: raw observations in, unnormalised actions out. It keeps no episode
/// state. Sample i draws whatever it needs from `streams[i]`, so batching changes no draw.
class Policy {
 public:
  Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  virtual ~Policy() = default;

  [[nodiscard]] virtual const PolicySpec& spec() const = 0;

  /// [B, chunk_size, A], float32 on the CPU. A `noise` tensor in the batch replaces the first draw.
  virtual at::Tensor predict(const Batch& observations, std::span<Random> streams) = 0;

  /// As `predict`, for a caller that reads only the first `rows` of each chunk: [B, rows, A].
  virtual at::Tensor predict_first(const Batch& observations, std::span<Random> streams,
                                   std::int64_t rows) {
    return predict(observations, streams).narrow(1, 0, rows);
  }

  /// The scalar training loss, for a batch with `action` [B, chunk_size, A]. Tensors named `noise`
  /// and `time` in the batch replace those draws.
  virtual at::Tensor loss(const Batch& batch, std::span<Random> streams) = 0;
  virtual MeasuredLoss measured_loss(const Batch& batch, std::span<Random> streams) {
    return {.loss = loss(batch, streams)};
  }

  /// Offers a cache for the output of frozen layers, for a run over `frames` distinct frames. A
  /// policy that has no such layers ignores it.
  virtual void cache_features(const FeatureCacheOptions& /*options*/, std::int64_t /*frames*/) {}

  virtual ParameterSet& parameters() = 0;
  [[nodiscard]] virtual TrainingPreset training_preset() const = 0;

  /// The one large file of LeRobot's `pretrained_model` folder. It reads no value. A policy that
  /// lists no tensor here overrides `save`, and cannot be sharded or averaged.
  [[nodiscard]] virtual WeightFile weight_file() const;
  /// Writes the folder's other files. `final_folder` is where `folder` will be once it is complete,
  /// for the paths that LeRobot needs to be absolute.
  virtual void save_settings(const fs::path& folder, const fs::path& final_folder) const;
  /// Both of the above, from a process that holds all the weights.
  virtual void save(const fs::path& folder, const fs::path& final_folder) const;
};

/// The names among `offered` (a dataset's or a simulator's features) that the policy reads. Fails
/// if the state is missing or of another size, or if the cameras differ: then it prints both lists
/// and a ready `--rename_map`. `source` names the offer in messages ("the dataset at X").
std::vector<std::string> match_inputs(const PolicySpec& spec, const Features& offered,
                                      std::string_view source);

}  // namespace sinew
