#include "policies/robots.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>

#include "base/versioned.h"
#include "batch/mixed.h"
#include "device/transfer.h"
#include "policies/inputs.h"

namespace sinew {
namespace {

constexpr const char* kRobotsFile = "policy_robots.json";
constexpr int kRobotsVersion = 1;

}  // namespace

std::vector<RobotProfile> read_robots(const fs::path& folder) {
  std::vector<RobotProfile> robots;
  const fs::path path = folder / kRobotsFile;
  if (!fs::exists(path)) return robots;
  const std::string source = path.string();
  for (const Json& robot :
       json_get<std::vector<Json>>(read_versioned_json(path, kRobotsVersion), "robots", source)) {
    robots.push_back({.name = json_get<std::string>(robot, "name", source),
                      .rename_map = json_get_or<RenameMap>(robot, "rename_map", {}, source)});
  }
  return robots;
}

void write_robots(std::span<const RobotProfile> robots, const fs::path& folder) {
  if (robots.empty()) return;
  Json list = Json::array();
  for (const RobotProfile& robot : robots) {
    list.push_back({{"name", robot.name}, {"rename_map", robot.rename_map}});
  }
  write_json(folder / kRobotsFile, {{"version", kRobotsVersion}, {"robots", list}});
}

void prepare_robots(std::span<RobotProfile> robots, const Normalizer& all) {
  for (RobotProfile& robot : robots) {
    const auto size_of = [&](const char* feature) {
      const auto size = all.size_of(statistics_key(robot.name, feature));
      if (size) return *size;
      fail("{} lists the robot {}, for whose {} there are no statistics. Restore the checkpoint.",
           kRobotsFile, robot.name, feature);
    };
    robot.state_size = size_of(kState);
    robot.action_size = size_of(kAction);
    robot.normalizer = all.of_robot(robot.name);
    robot.normalizer.prepare({{.name = kState, .shape = {robot.state_size}},
                              {.name = kAction, .shape = {robot.action_size}}});
  }
}

RobotMix::RobotMix(const Batch& batch, std::span<const RobotProfile> robots) : batch_(&batch) {
  if (robots.empty() || !batch.contains(kRobotId)) return;
  std::map<std::int64_t, const RobotProfile*> by_id;
  std::vector<std::string_view> names;
  for (const RobotProfile& robot : robots) {
    by_id[robot_id(robot.name)] = &robot;
    names.emplace_back(robot.name);
  }
  const at::Tensor ids = batch.at(kRobotId).to(at::kLong).reshape({batch.size()}).contiguous();
  for (const std::int64_t id : std::span(ids.const_data_ptr<std::int64_t>(), ids.numel())) {
    if (!by_id.contains(id)) {
      fail(
          "The data has a robot that the policy lacks, which knows {}. To train on other robots, "
          "start a new run with --policy.path.",
          fmt::join(names, ", "));
    }
    robots_.push_back(by_id[id]);
  }
}

at::Tensor RobotMix::normalized(const std::string& name, std::vector<std::int64_t> shape,
                                std::int64_t RobotProfile::* size_of) const {
  std::map<const RobotProfile*, std::vector<std::int64_t>> samples;
  std::int64_t width = batch_->at(name).size(-1);
  for (std::int64_t i = 0; i < std::ssize(robots_); ++i) {
    samples[robots_[i]].push_back(i);
    width = std::max(width, robots_[i]->*size_of);
  }
  shape.push_back(width);
  const at::Tensor values = values_of(*batch_, name, shape);
  const at::Tensor result = at::zeros_like(values);
  for (const auto& [robot, numbers] : samples) {
    const at::Tensor rows = at::tensor(numbers);
    const at::Tensor own = values.narrow(-1, 0, robot->*size_of).index_select(0, rows);
    result.narrow(-1, 0, robot->*size_of)
        .index_copy_(0, rows, robot->normalizer.normalize(name, own));
  }
  return result;
}

at::Tensor RobotMix::states() const { return normalized(kState, {}, &RobotProfile::state_size); }

at::Tensor RobotMix::actions(std::int64_t steps) const {
  return normalized(kAction, {steps}, &RobotProfile::action_size);
}

at::Tensor RobotMix::mean_per_step(const at::Tensor& errors) const {
  const std::int64_t draws = errors.size(0) / std::ssize(robots_);
  std::vector<float> weights(errors.size(0) * errors.size(2));
  for (std::int64_t row = 0; row < errors.size(0); ++row) {
    const std::int64_t size = robots_[row / draws]->action_size;
    std::fill_n(weights.begin() + (row * errors.size(2)), size, 1 / static_cast<float>(size));
  }
  return (errors * to_device(at::tensor(weights).view({errors.size(0), 1, -1}), errors.device()))
      .sum(2);
}

}  // namespace sinew
