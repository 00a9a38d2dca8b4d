#include "data/dataset_view.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "data/frame_tensors.h"
#include "data/statistics.h"

namespace sinew {
namespace {

/// An index as Python reads it, or `absent` for no text.
std::optional<std::int64_t> slice_bound(std::string_view text, std::int64_t absent,
                                        std::int64_t size) {
  const std::string digits(trim(text));
  if (digits.empty()) return absent;
  std::int64_t bound = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, bound);
  if (error != std::errc() || stop != end) return std::nullopt;
  return bound < 0 ? bound + size : bound;
}

const Feature& numeric_column(const DatasetInfo& info, const std::string& name,
                              std::string_view target) {
  const Feature* column = find_feature(info.features, name);
  if (column != nullptr && !column->is_camera()) return *column;
  std::vector<std::string> numeric;
  for (const Feature& feature : info.features) {
    if (!feature.is_camera()) numeric.push_back(feature.name);
  }
  const std::string nearest = nearest_word(name, numeric);
  fail_usage("{} is to be made of \"{}\", but {} has no such column of numbers. {}", target, name,
             info.source,
             nearest.empty() ? fmt::format("It has: {}.", fmt::join(numeric, ", "))
                             : fmt::format("Did you mean {}?", nearest));
}

/// The column's name is part of it, since flags such as relative_exclude_joints look for words.
std::string label_of(const Feature& column, std::int64_t index, std::string_view target) {
  const bool has_labels = std::ssize(column.names) == column.value_count();
  if (has_labels && column.name == target) return column.names[index];
  if (column.value_count() == 1) return column.name;
  return fmt::format("{}.{}", column.name,
                     has_labels ? column.names[index] : std::to_string(index));
}

/// The statistics that are stored for every one of the columns.
FeatureStatistics joined_statistics(Statistics& stored, std::span<const ColumnSlice> slices) {
  FeatureStatistics joined;
  for (const std::string name : kStatisticNames) {
    const bool is_count = name == "count";
    const auto is_stored = [&](const ColumnSlice& slice) {
      const FeatureStatistics& all = stored[slice.column->name];
      return all.contains(name) &&
             std::ssize(all.at(name)) == (is_count ? 1 : slice.column->value_count());
    };
    if (!std::ranges::all_of(slices, is_stored)) continue;
    for (const ColumnSlice& slice : is_count ? slices.first(1) : slices) {
      const auto first = stored[slice.column->name][name].begin() + (is_count ? 0 : slice.first);
      joined[name].insert(joined[name].end(), first, first + (is_count ? 1 : slice.count));
    }
  }
  return joined;
}

class DatasetView final : public Dataset {
 public:
  DatasetView(std::unique_ptr<Dataset> source, const Composition& composition,
              const std::map<std::string, std::string>& rename_map)
      : source_(std::move(source)), info_(source_->info()) {
    info_.features.clear();
    for (const Feature& feature : source_->info().features) {
      const auto other = rename_map.find(feature.name);
      const std::string& name = other == rename_map.end() ? feature.name : other->second;
      if (name == kState && !composition.state.empty()) continue;
      if (name == kAction && !composition.action.empty()) continue;
      if (!originals_.emplace(name, &feature).second) {
        fail_usage("After renaming, two features of {} are named \"{}\". Give each its own name.",
                   info_.source, name);
      }
      info_.features.push_back(feature);
      info_.features.back().name = name;
    }
    compose(kState, composition.state);
    compose(kAction, composition.action);
    follow_action_mask();
  }

  [[nodiscard]] const DatasetInfo& info() const override { return info_; }

  [[nodiscard]] const std::string& task(std::int64_t frame) const override {
    return source_->task(frame);
  }

  void read_feature(const Feature& feature, std::span<const std::int64_t> frames,
                    const at::Tensor& destination) const override {
    const auto composed = composed_.find(feature.name);
    if (composed == composed_.end()) {
      source_->read_feature(*originals_.at(feature.name), frames, destination);
      return;
    }
    const std::int64_t rows = std::ssize(frames);
    std::int64_t filled = 0;
    for (const auto& [column, first, count] : composed->second) {
      const at::Tensor values = empty_frames(*column, rows);
      source_->read_feature(*column, frames, values);
      destination.view({rows, feature.value_count()})
          .narrow(1, filled, count)
          .copy_(values.view({rows, column->value_count()}).narrow(1, first, count));
      filled += count;
    }
  }

  void verify_files(std::span<const std::string> features,
                    std::span<const std::int64_t> episodes) const override {
    std::vector<std::string> columns;
    for (const std::string& name : features) {
      if (!composed_.contains(info_.feature(name).name)) {
        columns.push_back(originals_.at(name)->name);
        continue;
      }
      for (const ColumnSlice& slice : composed_.at(name)) columns.push_back(slice.column->name);
    }
    std::ranges::sort(columns);
    columns.erase(std::ranges::unique(columns).begin(), columns.end());
    source_->verify_files(columns, episodes);
  }

  [[nodiscard]] std::string file_of(std::int64_t frame) const override {
    return source_->file_of(frame);
  }

  [[nodiscard]] Statistics stored_statistics() const override {
    Statistics stored = source_->stored_statistics();
    Statistics result;
    for (const auto& [name, original] : originals_) {
      if (stored.contains(original->name)) result[name] = stored[original->name];
    }
    for (const auto& [name, slices] : composed_) {
      FeatureStatistics joined = joined_statistics(stored, slices);
      if (!joined.empty()) result[name] = std::move(joined);
    }
    return result;
  }

  [[nodiscard]] StoredFeature stored(const Feature& feature,
                                     const Episode& episode) const override {
    if (composed_.contains(feature.name)) return {};
    const auto original = originals_.find(feature.name);
    return source_->stored(original == originals_.end() ? feature : *original->second, episode);
  }

  [[nodiscard]] const lerobot::Files* lerobot_files() const override {
    return source_->lerobot_files();
  }

 private:
  /// Values that come from the source's action keep their part of its mask.
  void follow_action_mask() {
    const std::vector<bool> mask = std::exchange(info_.action_mask, {});
    if (mask.empty()) return;
    if (const auto own = originals_.find(kAction); own != originals_.end()) {
      if (own->second->name == kAction) info_.action_mask = mask;
      return;
    }
    if (!composed_.contains(kAction)) return;
    for (const auto& [column, first, count] : composed_.at(kAction)) {
      for (std::int64_t i = first; i < first + count; ++i) {
        info_.action_mask.push_back(column->name != kAction || mask[i]);
      }
    }
  }

  void compose(const std::string& target, std::span<const std::string> columns) {
    if (columns.empty()) return;
    Feature feature{.name = target};
    for (const std::string& text : columns) {
      const ColumnSlice slice = parse_slice(source_->info(), text, target);
      composed_[target].push_back(slice);
      for (std::int64_t i = slice.first; i < slice.first + slice.count; ++i) {
        feature.names.push_back(label_of(*slice.column, i, target));
      }
    }
    feature.shape = {std::ssize(feature.names)};
    info_.features.push_back(std::move(feature));
  }

  std::unique_ptr<Dataset> source_;
  DatasetInfo info_;
  /// By the names that this view shows.
  std::map<std::string, const Feature*> originals_;
  std::map<std::string, std::vector<ColumnSlice>> composed_;
};

bool mentions(const Feature& feature, std::initializer_list<std::string_view> words) {
  const std::string name = lower_case(feature.name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

}  // namespace

ColumnSlice parse_slice(const DatasetInfo& info, const std::string& text, std::string_view target) {
  const std::size_t open = text.rfind('[');
  if (open == std::string::npos || !text.ends_with(']') ||
      find_feature(info.features, text) != nullptr) {
    const Feature& column = numeric_column(info, text, target);
    return {.column = &column, .first = 0, .count = column.value_count()};
  }
  const Feature& column = numeric_column(info, text.substr(0, open), target);
  const std::int64_t size = column.value_count();
  const std::string_view range = std::string_view(text).substr(open + 1, text.size() - open - 2);
  const std::size_t colon = range.find(':');
  const bool is_one = colon == std::string_view::npos;
  const auto first = slice_bound(range.substr(0, colon), is_one ? -1 : 0, size);
  const auto end = is_one ? std::optional(std::min(first.value_or(0), size) + 1)
                          : slice_bound(range.substr(colon + 1), size, size);
  if (!first || !end || *first < 0 || *first >= *end || *end > size) {
    fail_usage(
        "{0} is to be made of \"{1}\", but {2} has {3} values in {4}. Write one of them as {2}[0], "
        "and several as {2}[0:{3}].",
        target, text, column.name, size, info.source);
  }
  return {.column = &column, .first = *first, .count = *end - *first};
}

std::unique_ptr<Dataset> view_of(std::unique_ptr<Dataset> source, const Composition& composition,
                                 const std::map<std::string, std::string>& rename_map) {
  if (composition.state.empty() && composition.action.empty() && rename_map.empty()) return source;
  return std::make_unique<DatasetView>(std::move(source), composition, rename_map);
}

std::vector<std::string> propose_columns(const Features& features, std::string_view target) {
  Features candidates;
  for (const Feature& feature : features) {
    const bool is_action = mentions(feature, {"action"});
    const bool is_state = !is_action && mentions(feature, {"state", "observation", "proprio"}) &&
                          feature.type() != FeatureType::kEnvironment;
    if (!feature.is_camera() && (target == kAction ? is_action : is_state)) {
      candidates.push_back(feature);
    }
  }
  Features positions = candidates;
  std::erase_if(positions, [](const Feature& feature) {
    return mentions(feature, {"vel", "delta", "torque", "effort"});
  });
  if (!positions.empty()) candidates = positions;
  const auto is_gripper = [](const Feature& feature) { return mentions(feature, {"gripper"}); };
  const auto joints = std::ranges::count_if(candidates, [&](const Feature& feature) {
    return mentions(feature, {"joint"}) && !is_gripper(feature);
  });
  if (joints == 0) return feature_names(candidates);

  // Each arm has a gripper, whose opening is the narrowest of the columns about it.
  Features grippers;
  std::ranges::copy_if(candidates, std::back_inserter(grippers), is_gripper);
  std::ranges::stable_sort(grippers, {}, &Feature::value_count);
  grippers.resize(std::min(std::ssize(grippers), joints));
  std::erase_if(candidates, [&](const Feature& feature) {
    return is_gripper(feature) || !mentions(feature, {"joint"});
  });
  candidates.insert(candidates.end(), grippers.begin(), grippers.end());
  return feature_names(candidates);
}

std::string composition_advice(const Features& features) {
  std::vector<std::string> flags;
  for (const auto& [flag, target] : {std::pair{"state", kState}, {"action", kAction}}) {
    if (find_feature(features, target) != nullptr) continue;
    const std::vector<std::string> columns = propose_columns(features, target);
    if (columns.empty()) continue;
    flags.push_back(
        fmt::format("--dataset.{}={}", flag, shell_quote(fmt::to_string(fmt::join(columns, ",")))));
  }
  if (flags.empty()) return "";
  return fmt::format(" If these columns are right, add:\n  {}", fmt::join(flags, " "));
}

}  // namespace sinew
