#include "data/mixture.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "batch/mixed.h"
#include "data/dataset_view.h"
#include "data/reader_caches.h"
#include "data/sample_order.h"

namespace sinew {
namespace {

using Renaming = std::map<std::string, std::string>;

bool is_robot_vector(std::string_view name) { return name == kState || name == kAction; }

/// `wish`, or if that is taken, `wish_2` and so on.
std::string unused_name(const std::string& wish, const std::set<std::string>& taken) {
  std::string name = wish;
  for (int number = 2; taken.contains(name); ++number) name = fmt::format("{}_{}", wish, number);
  return name;
}

std::string robot_name(std::string_view text) {
  return replace_all(replace_all(text, ".", "_"), " ", "_");
}

/// The sizes of the state and the action, and with `labels` the names of their values.
std::string vector_layout(const DatasetInfo& info, bool labels) {
  std::vector<std::string> parts;
  for (const char* name : {kState, kAction}) {
    const Feature* feature = find_feature(info.features, name);
    if (feature == nullptr) continue;
    parts.push_back(fmt::format("{} of {}", name, feature->value_count()));
    if (labels) parts.push_back(fmt::format("{}", feature->names));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

DatasetOptions options_of(const MixtureEntry& entry, const DatasetOptions& mixture,
                          const std::shared_ptr<ReaderCaches>& caches) {
  return {.root = entry.root,
          .repo_id = entry.repo_id,
          .revision = entry.revision,
          .episodes = entry.episodes,
          .eval_split = entry.eval_split.value_or(0),
          .recompute_stats = mixture.recompute_stats,
          .cache_mb = mixture.cache_mb,
          .caches = caches,
          .has_default_cache = mixture.has_default_cache,
          .rlds = entry.rlds,
          .index_dir = mixture.index_dir,
          .is_for_openvla = mixture.is_for_openvla};
}

class Mixture final : public Dataset {
 public:
  Mixture(const DatasetOptions& options, const Renaming& rename_map) {
    const std::vector<MixtureEntry> entries = options.members();
    const auto caches = std::make_shared<ReaderCaches>(options.cache_mb, std::ssize(entries));
    std::set<std::string> names;
    for (const MixtureEntry& entry : entries) {
      const std::string name = unused_name(
          entry.name.empty() ? natural_name(entry.repo_id, entry.root) : entry.name, names);
      names.insert(name);
      try {
        add(name, entry, options_of(entry, options, caches), rename_map);
      } catch (const UsageError& error) {
        fail_usage("In the dataset {}: {}", name, error.what());
      } catch (const Error& error) {
        fail("In the dataset {}: {}", name, error.what());
      }
    }
    info_.source = fmt::format("mixture of {}", entries.size());
    info_.format = "mixture";
    warn_of_unused(rename_map);
    require_vectors();
    name_robots();
    choose_features();
    compare_rates();
    std::vector<double> weights;
    weights.reserve(info_.parts.size());
    for (const DatasetPart& part : info_.parts) {
      weights.push_back(part.weight_for(part.dataset->info().frame_count()));
    }
    blend_.emplace(0, weights);
  }

  [[nodiscard]] const DatasetInfo& info() const override { return info_; }

  [[nodiscard]] const std::string& task(std::int64_t frame) const override {
    const std::size_t part = part_of(frame);
    return members_[part]->task(frame - first_frames_[part]);
  }

  [[nodiscard]] std::string file_of(std::int64_t frame) const override {
    const std::size_t part = part_of(frame);
    return members_[part]->file_of(frame - first_frames_[part]);
  }

  void read_feature(const Feature& feature, std::span<const std::int64_t> frames,
                    const at::Tensor& destination) const override {
    const Batch batch = read(frames, {.features = {feature.name}});
    if (!batch.contains(feature.name) || batch.at(feature.name).numel() != destination.numel()) {
      fail("The datasets of the mixture differ in \"{}\". Read it from one of them.", feature.name);
    }
    destination.copy_(batch.at(feature.name).view_as(destination));
  }

  void verify_files(std::span<const std::string> features,
                    std::span<const std::int64_t> episodes) const override {
    const SampleSpec spec{.features = {features.begin(), features.end()}};
    for (const auto& [part, own] : by_part(episodes)) {
      members_[part]->verify_files(spec_for(part, spec).features, own);
    }
  }

  void verify(const SampleSpec& spec, std::span<const std::int64_t> episodes) const override {
    for (const auto& [part, own] : by_part(episodes)) {
      members_[part]->verify(spec_for(part, spec), own);
    }
  }

  [[nodiscard]] Batch allocate(std::int64_t size, const SampleSpec& spec) const override {
    SampleSpec plain = spec;
    std::erase_if(plain.features, [&](const std::string& name) { return packed_.contains(name); });
    Batch batch = Dataset::allocate(size, plain);
    for (auto& [name, tensor] : batch.tensors) {
      if (!is_robot_vector(name)) continue;
      std::vector<std::int64_t> shape = tensor.sizes().vec();
      shape.back() = widths_.at(name);
      tensor = at::zeros(shape, at::kFloat);
    }
    batch.tensors[kRobotId] = at::empty({size}, at::kLong);
    if (plain.features.size() < spec.features.size()) allocate_packed(batch, spec);
    // So that a batch that is never filled is a valid and typical one, to estimate memory with.
    for (std::int64_t row = 0; row < size; ++row)
      label(batch, row, info_.parts[blend_->at(row).source]);
    return batch;
  }

  void read_into(Batch& batch, std::int64_t first_row, std::span<const std::int64_t> frames,
                 const SampleSpec& spec) const override {
    // Neighbours from one dataset are read together, which decodes a video's frames once.
    for (std::size_t begin = 0; begin < frames.size();) {
      const std::size_t part = part_of(frames[begin]);
      std::vector<std::int64_t> own;
      for (std::size_t i = begin; i < frames.size() && part_of(frames[i]) == part; ++i) {
        own.push_back(frames[i] - first_frames_[part]);
      }
      place(members_[part]->read(own, spec_for(part, spec)), info_.parts[part], batch,
            first_row + static_cast<std::int64_t>(begin));
      begin += own.size();
    }
  }

 private:
  void add(const std::string& name, const MixtureEntry& entry, const DatasetOptions& options,
           const Renaming& common) {
    std::unique_ptr<Dataset> source = open_dataset(options);
    DatasetPart part{.name = name,
                     .robot = entry.robot,
                     .weight = entry.weight,
                     .rename_map = entry.rename_map,
                     .split = split_episodes(source->info(), options)};
    // RLDS says nothing of its robot, and OpenVLA keeps statistics for each dataset.
    if (const auto& rlds = source->info().rlds; rlds && part.robot.empty()) {
      part.robot = robot_name(rlds->name);
    }
    for (const auto& [from, to] : entry.rename_map) (void)source->info().feature(from);
    for (const auto& pair : common) {
      if (find_feature(source->info().features, pair.first) != nullptr)
        part.rename_map.insert(pair);
    }
    members_.push_back(view_of(std::move(source), entry.composition, part.rename_map));
    part.dataset = members_.back().get();
    append_episodes(part);
    info_.parts.push_back(std::move(part));
  }

  /// Also gives the part's split the mixture's numbers.
  void append_episodes(DatasetPart& part) {
    const DatasetInfo& own = part.dataset->info();
    part.first_episode = std::ssize(info_.episodes);
    first_frames_.push_back(info_.frame_count());
    for (Episode episode : own.episodes) {
      episode.index = std::ssize(info_.episodes);
      episode.first_frame += first_frames_.back();
      info_.episodes.push_back(std::move(episode));
    }
    for (auto* episodes : {&part.split.train, &part.split.held_out}) {
      for (std::int64_t& index : *episodes) {
        index = part.first_episode + (&own.episode(index) - own.episodes.data());
      }
    }
    info_.tasks.insert(info_.tasks.end(), own.tasks.begin(), own.tasks.end());
  }

  void warn_of_unused(const Renaming& rename_map) const {
    for (const auto& pair : rename_map) {
      const auto renames = [&](const DatasetPart& part) {
        return part.rename_map.contains(pair.first);
      };
      if (std::ranges::none_of(info_.parts, renames)) {
        log::warn("--rename_map renames \"{}\", which none of the datasets has.", pair.first);
      }
    }
  }

  /// Some policies do without a state, but none does with one in only some samples.
  void require_vectors() const {
    const bool needs_state = std::ranges::any_of(members_, [](const auto& member) {
      return find_feature(member->info().features, kState) != nullptr;
    });
    std::string faults;
    for (const DatasetPart& part : info_.parts) {
      const Features& features = part.dataset->info().features;
      const bool has_state = find_feature(features, kState) != nullptr;
      if (find_feature(features, kAction) != nullptr && (has_state || !needs_state)) continue;
      std::vector<std::string> keys;
      for (const auto& [key, target] : {std::pair{"state", kState}, {"action", kAction}}) {
        if (find_feature(features, target) != nullptr) continue;
        const std::vector<std::string> columns = propose_columns(features, target);
        keys.push_back(fmt::format("\"{}\": {}", key, dump_json(Json(columns))));
      }
      faults += fmt::format("\n  {}: {}", part.name, fmt::join(keys, ", "));
    }
    if (faults.empty()) return;
    fail(
        "Some datasets lack \"{}\" or \"{}\". List the datasets in --dataset.mixture, and name the "
        "columns in their entries. These are likely:{}",
        kState, kAction, faults);
  }

  /// Datasets are of one robot if they say so, or if they agree in the robot's type and in the
  /// sizes and labels of the state and the action.
  void name_robots() {
    std::set<std::string> taken;
    for (const DatasetPart& part : info_.parts) taken.insert(part.robot);
    std::map<std::string, std::string> by_layout;
    std::map<std::string, const DatasetPart*> first_of;
    for (DatasetPart& part : info_.parts) {
      const DatasetInfo& own = part.dataset->info();
      if (part.robot.empty()) {
        std::string& name = by_layout[own.robot_type + " " + vector_layout(own, true)];
        const std::string type = robot_name(own.robot_type);
        if (name.empty()) name = unused_name(type.empty() ? "robot" : type, taken);
        taken.insert(name);
        part.robot = name;
      }
      const DatasetPart& first = *first_of.emplace(part.robot, &part).first->second;
      if (own.action_mask != first.dataset->info().action_mask) {
        fail_usage(
            "{} and {} both name the robot {}, but OpenVLA would normalise their grippers "
            "differently. Give them different robots.",
            first.name, part.name, part.robot);
      }
      const std::string expected = vector_layout(first.dataset->info(), false);
      if (vector_layout(own, false) == expected) continue;
      fail_usage("{} and {} both name the robot {}, but one has {}, and the other {}. Rename one.",
                 first.name, part.name, part.robot, expected, vector_layout(own, false));
    }
  }

  void choose_features() {
    for (const auto& member : members_) {
      for (Feature feature : member->info().features) {
        if (is_robot_vector(feature.name)) {
          widths_[feature.name] = std::max(widths_[feature.name], feature.value_count());
          feature = {
              .name = feature.name, .shape = {feature.value_count()}, .names = feature.names};
        }
        if (find_feature(info_.features, feature.name) != nullptr) continue;
        const bool is_common = std::ranges::all_of(members_, [&](const auto& other) {
          const Feature* same = find_feature(other->info().features, feature.name);
          return same != nullptr && same->shape == feature.shape &&
                 same->is_camera() == feature.is_camera();
        });
        if (feature.is_camera() && !is_common) packed_.insert(feature.name);
        if (is_common || feature.is_camera() || is_robot_vector(feature.name)) {
          info_.features.push_back(std::move(feature));
        }
      }
    }
  }

  void compare_rates() {
    std::map<double, std::string> rates;
    for (const DatasetPart& part : info_.parts) {
      if (const auto fps = part.dataset->info().fps) rates.emplace(*fps, part.name);
    }
    if (rates.size() == 1) info_.fps = rates.begin()->first;
    if (rates.size() <= 1) return;
    log::warn(
        "The datasets' frame rates differ, from {:g} fps ({}) to {:g} ({}). Nothing is resampled, "
        "so a chunk of actions lasts longer in some. Run each robot at the rate of its own data.",
        rates.begin()->first, rates.begin()->second, rates.rbegin()->first, rates.rbegin()->second);
  }

  [[nodiscard]] std::size_t part_of(std::int64_t frame) const {
    (void)info_.episode_of_frame(frame);
    return std::ranges::upper_bound(first_frames_, frame) - first_frames_.begin() - 1;
  }

  /// The episodes under their own datasets' numbers.
  [[nodiscard]] std::map<std::size_t, std::vector<std::int64_t>> by_part(
      std::span<const std::int64_t> episodes) const {
    std::map<std::size_t, std::vector<std::int64_t>> own;
    for (const std::int64_t index : episodes) {
      const std::size_t part = info_.part_of_episode(info_.episode(index).index);
      const std::int64_t place = index - info_.parts[part].first_episode;
      own[part].push_back(members_[part]->info().episodes[place].index);
    }
    return own;
  }

  /// Without the cameras that this dataset lacks.
  [[nodiscard]] SampleSpec spec_for(std::size_t part, SampleSpec spec) const {
    std::erase_if(spec.features, [&](const std::string& name) {
      if (!packed_.contains(name)) return false;
      const Feature* own = find_feature(members_[part]->info().features, name);
      return own == nullptr || !own->is_camera();
    });
    return spec;
  }

  void allocate_packed(Batch& batch, const SampleSpec& spec) const {
    if (spec.history_steps > 0) fail("A history needs the same cameras in all datasets.");
    std::int64_t longest = 0;
    for (const auto& member : members_) {
      std::int64_t bytes = 0;
      for (const Feature& feature : member->info().features) {
        if (packed_.contains(feature.name) && std::ranges::count(spec.features, feature.name) > 0) {
          bytes += feature.value_count();
        }
      }
      longest = std::max(longest, bytes);
    }
    batch.tensors[kPackedPictures] = at::empty({batch.size(), longest}, at::kByte);
    for (const std::string& name : spec.features) {
      if (!packed_.contains(name)) continue;
      batch.tensors[picture_places(name)] = at::empty({batch.size(), 3}, at::kLong);
    }
  }

  /// Says that a row holds a sample of this dataset, and where its pictures lie. Returns their
  /// size.
  std::int64_t label(const Batch& batch, std::int64_t row, const DatasetPart& part) const {
    batch.at(kRobotId).mutable_data_ptr<std::int64_t>()[row] = robot_id(part.robot);
    std::int64_t used = 0;
    for (const std::string& name : packed_) {
      const auto places = batch.tensors.find(picture_places(name));
      if (places == batch.tensors.end()) continue;
      std::array<std::int64_t, 3> place{};
      const Feature* camera = find_feature(part.dataset->info().features, name);
      if (camera != nullptr && camera->is_camera()) {
        place = {used, camera->shape.at(0), camera->shape.at(1)};
        used += camera->value_count();
      }
      std::ranges::copy(place, places->second.mutable_data_ptr<std::int64_t>() + (row * 3));
    }
    return used;
  }

  /// Copies one dataset's samples into the batch's rows from `first` on.
  void place(const Batch& own, const DatasetPart& part, Batch& batch, std::int64_t first) const {
    std::ranges::copy(own.task, batch.task.begin() + first);
    for (std::int64_t row = first; row < first + own.size(); ++row) {
      const std::int64_t used = label(batch, row, part);
      if (batch.contains(kPackedPictures)) batch.at(kPackedPictures)[row].slice(0, used).zero_();
    }
    for (const auto& [name, values] : own.tensors) {
      if (packed_.contains(name)) {
        for (std::int64_t i = 0; i < own.size(); ++i)
          pictures_of(batch, name, first + i).copy_(values[i]);
        continue;
      }
      at::Tensor rows = batch.at(name).narrow(0, first, own.size());
      if (is_robot_vector(name)) {
        rows = rows.narrow(-1, 0, part.dataset->info().feature(name).value_count());
      }
      rows.copy_(values.view(rows.sizes()));
    }
  }

  std::vector<std::unique_ptr<Dataset>> members_;
  std::vector<std::int64_t> first_frames_;
  DatasetInfo info_;
  std::optional<Blend> blend_;
  /// The cameras that some dataset lacks, or has in another size.
  std::set<std::string> packed_;
  /// The widest state and action.
  std::map<std::string, std::int64_t> widths_;
};

}  // namespace

std::unique_ptr<Dataset> open_mixture(const DatasetOptions& options, const Renaming& rename_map) {
  return std::make_unique<Mixture>(options, rename_map);
}

}  // namespace sinew
