#include "data/rlds/transform.h"

#include <c10/core/DynamicCast.h>

#include <algorithm>

#include "base/error.h"
#include "data/dataset_view.h"

namespace sinew::rlds {
namespace {

/// The leaf of the first of `names` that there is. `fits` tells which leaves are of the right kind.
template <class Fits>
const Leaf& named_leaf(const Schema& schema, std::initializer_list<std::string> names,
                       std::string_view kind, const Fits& fits) {
  for (const std::string& name : names) {
    if (const Leaf* leaf = schema.find(name); leaf != nullptr && fits(*leaf)) return *leaf;
  }
  std::vector<std::string> offered;
  for (const Leaf& leaf : schema.leaves) {
    if (fits(leaf)) offered.push_back(leaf.feature.name);
  }
  fail("There is no {} \"{}\". The dataset has: {}.", kind, *names.begin(),
       offered.empty() ? "none" : fmt::to_string(fmt::join(offered, ", ")));
}

bool is_text(const Leaf& leaf) { return leaf.storage == Storage::kText; }
bool is_picture(const Leaf& leaf) { return leaf.feature.is_camera(); }

}  // namespace

Transform::Transform(const Schema& schema, const Mapping& mapping, bool is_for_openvla,
                     const std::string& source)
    : task_(usual_task(schema)),
      first_step_(mapping.drop_first_steps),
      moved_values_(mapping.action_from_state) {
  gripper_rules_.push_back(find_gripper_rule(mapping.gripper));
  if (is_for_openvla) gripper_rules_.push_back(find_gripper_rule(mapping.openvla_gripper));
  std::erase(gripper_rules_, nullptr);
  try {
    if (!mapping.task.empty()) task_ = &named_leaf(schema, {mapping.task}, "text", is_text);
    show_cameras(schema, mapping.cameras);
    show_numbers(schema, mapping.composition, source);
    check_action(mapping);
  } catch (const Error& error) {
    fail_usage(
        "{} does not fit {}. {} `sinew dataset info` shows the features, and --dataset.mapping "
        "takes a file that maps them.",
        source, mapping.origin, error.what());
  }
}

void Transform::show_cameras(const Schema& schema, const Json& cameras) {
  if (cameras.is_null()) {
    for (const Leaf& leaf : schema.leaves) {
      if (is_picture(leaf)) shown_.push_back({.feature = leaf.feature, .leaf = &leaf});
    }
    return;
  }
  const std::string prefix(kCameraPrefix);
  for (const auto& [name, value] : cameras.items()) {
    const auto stored = json_as<std::string>(value, "The camera " + name);
    const Leaf& leaf = named_leaf(schema, {stored, prefix + stored}, "camera", is_picture);
    Shown camera{.feature = leaf.feature, .leaf = &leaf};
    camera.feature.name = name.starts_with(prefix) ? name : prefix + name;
    if (width_of(camera.feature.name) != 0) fail("Two cameras are named {}.", camera.feature.name);
    shown_.push_back(std::move(camera));
  }
}

void Transform::show_numbers(const Schema& schema, Composition composition,
                             const std::string& source) {
  const bool changes_action = moved_values_ > 0 || !gripper_rules_.empty();
  if (changes_action && composition.action.empty()) composition.action = {kAction};
  if (moved_values_ > 0 && composition.state.empty()) composition.state = {kState};
  DatasetInfo stored{.source = source};
  for (const Leaf& leaf : schema.leaves) {
    if (is_text(leaf) || is_picture(leaf)) continue;
    stored.features.push_back(leaf.feature);
    const std::string& name = leaf.feature.name;
    const bool is_replaced = (name == kState && !composition.state.empty()) ||
                             (name == kAction && !composition.action.empty());
    if (!is_replaced) shown_.push_back({.feature = leaf.feature, .leaf = &leaf});
  }
  const auto compose_of = [&](const char* name, const std::vector<std::string>& columns) {
    Slices slices;
    std::int64_t width = 0;
    for (const std::string& text : columns) {
      const ColumnSlice slice = parse_slice(stored, text, name);
      slices.push_back(
          {.leaf = schema.find(slice.column->name), .first = slice.first, .count = slice.count});
      width += slice.count;
    }
    if (width > 0) shown_.push_back({.feature = {.name = name, .shape = {width}}});
    return slices;
  };
  state_ = compose_of(kState, composition.state);
  action_ = compose_of(kAction, composition.action);
}

void Transform::check_action(const Mapping& mapping) const {
  const std::int64_t width = width_of(kAction);
  if (moved_values_ > std::min(width, width_of(kState))) {
    fail("action_from_state is {}, but the action has {} values and the state {}.", moved_values_,
         width, width_of(kState));
  }
  if (!mapping.action_mask.empty() && std::ssize(mapping.action_mask) != width) {
    fail("action_mask has {} values, and the action {}.", mapping.action_mask.size(), width);
  }
}

std::int64_t Transform::width_of(std::string_view name) const {
  for (const Shown& shown : shown_) {
    if (shown.feature.name == name) return shown.feature.value_count();
  }
  return 0;
}

std::vector<float> Transform::join(const Slices& slices, StepRows& rows, std::int64_t first,
                                   std::int64_t end) {
  std::size_t width = 0;
  for (const LeafSlice& slice : slices) width += slice.count;
  std::vector<float> values(width * (end - first));
  float* next = values.data();
  for (std::int64_t step = first; step < end; ++step) {
    for (const auto& [leaf, begin, count] : slices) {
      const char* numbers = rows.numbers(*leaf, step);
      if (leaf->type == at::kFloat) {
        next = std::copy_n(reinterpret_cast<const float*>(numbers) + begin, count, next);
        continue;
      }
      for (std::int64_t i = begin; i < begin + count; ++i) {
        *next++ = c10::fetch_and_cast<float>(leaf->type, numbers + (i * elementSize(leaf->type)));
      }
    }
  }
  return values;
}

void Transform::compose(const Feature& feature, const StoredEpisode& episode, std::int64_t first,
                        std::int64_t end, StepRows& rows, std::vector<float>& values) const {
  if (feature.name == kState) {
    rows.load(episode, first, end);
    values = join(state_, rows, first, end);
    return;
  }
  const bool needs_all = std::ranges::any_of(gripper_rules_, &GripperRule::needs_whole_episode);
  const std::int64_t from = needs_all ? first_step_ : first;
  const std::int64_t to = needs_all ? episode.place.steps : end + (moved_values_ > 0 ? 1 : 0);
  rows.load(episode, from, to);
  values = join(action_, rows, first, end);
  const std::int64_t width = feature.value_count();
  if (moved_values_ > 0) {
    const std::vector<float> states = join(state_, rows, first, end + 1);
    const std::int64_t state_width = std::ssize(states) / (end + 1 - first);
    for (std::int64_t row = 0; row < end - first; ++row) {
      const float* now = &states[row * state_width];
      for (std::int64_t i = 0; i < moved_values_; ++i) {
        values[(row * width) + i] = now[state_width + i] - now[i];
      }
    }
  }
  if (gripper_rules_.empty()) return;
  const LeafSlice& last = action_.back();
  std::vector<float> commands =
      join({{.leaf = last.leaf, .first = last.first + last.count - 1, .count = 1}}, rows, from, to);
  for (const GripperRule* rule : gripper_rules_) rule->apply(commands);
  for (std::int64_t step = first; step < end; ++step) {
    values[((step - first + 1) * width) - 1] = commands[step - from];
  }
}

}  // namespace sinew::rlds
