#include "envs/libero/start.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "envs/numpy_random.h"

namespace sinew::libero {
namespace {

constexpr int kTriesPerObject = 5000;
/// LIBERO begins again without end where an object finds no room.
constexpr int kMaxResets = 200;
/// LIBERO adds a sampler for each joint fact whenever it builds the scene, and never drops one.
/// LeRobot has built it twice before its first episode does so again.
constexpr int kBuildsAtFirstEpisode = 3;
/// How far above the table, the floor or another object an object is let go.
constexpr double kDropHeight = 0.01;

using StartQuaternion = std::array<double, 4>;

struct PlacedItem {
  const Entity* entity = nullptr;
  std::array<double, 3> position{};
  StartQuaternion quaternion{};
};

/// Where one object is sampled: in one of `ranges` around `origin`, which is under its lowest
/// point.
struct PlacementArea {
  std::vector<std::array<double, 4>> ranges{{0, 0, 0, 0}};
  std::array<double, 3> origin{};
  double margin = 0;
  bool avoids_others = true;
};

/// LIBERO's samplers, draw for draw.
class StartSampler {
 public:
  StartSampler(const Scene& scene, std::uint64_t seed) : scene_(scene), random_(seed) {}

  /// One `reset`. Returns the placement that found no room, or null.
  const Placement* reset(int builds, const mjModel& model, mjData& data) {
    // The arm's noise is drawn although it is multiplied by zero.
    for (std::size_t i = 0; i < kHomePose.size(); ++i) random_.normal();
    for (int build = 0; build < builds; ++build) {
      for (const Fact& fact : scene_.task.joint_facts) {
        const Entity& entity = entity_named(fact.subject);
        const JointState& state = *entity.category->state(fact.predicate);
        const double position = random_.uniform(state.low, state.high);
        for (const int address : entity.joint_qpos) data.qpos[address] = position;
      }
    }
    // Everything is still at the origin, so a site's position is relative to its owner.
    mj_kinematics(&model, &data);
    placed_.clear();
    for (const Placement& placement : scene_.task.placements) {
      if (!place(placement, data)) return &placement;
    }
    return nullptr;
  }

  [[nodiscard]] const std::vector<PlacedItem>& placed() const { return placed_; }

 private:
  [[nodiscard]] const Entity& entity_named(const std::string& name) const {
    return scene_.entities.at(scene_.find(name));
  }

  [[nodiscard]] const Region& region_of(const Placement& placement) const {
    return *std::ranges::find(scene_.task.problem.regions, placement.fact.object, &Region::name);
  }

  [[nodiscard]] PlacementArea area_of(const Placement& placement, const Entity& entity,
                                      const mjData& data) const {
    if (placement.kind == Placement::Kind::kOnWorkspace) {
      const Arena& arena = *scene_.task.arena;
      const bool movable = entity.kind == Entity::Kind::kObject;
      PlacementArea area{.ranges = region_of(placement).ranges,
                         .origin = arena.origin,
                         .margin = movable && arena.keeps_objects_inside ? entity.radius : 0,
                         .avoids_others = movable};
      area.origin[2] += movable ? kDropHeight : arena.fixture_height;
      return area;
    }
    const PlacedItem& support =
        *std::ranges::find(placed_, &entity_named(placement.support), &PlacedItem::entity);
    PlacementArea area{.origin = support.position};
    if (placement.kind != Placement::Kind::kInRegion) area.origin[2] += support.entity->top;
    if (placement.kind == Placement::Kind::kOnObject) {
      area.origin[2] += kDropHeight;
      area.avoids_others = false;
      return area;
    }
    const int site = entity_named(placement.fact.object).site;
    StartQuaternion turn = support.quaternion;
    mju_normalize4(turn.data());
    std::array<double, 3> offset{};
    mju_rotVecQuat(offset.data(), data.site_xpos + 3 * site, turn.data());
    mju_addTo3(area.origin.data(), offset.data());
    if (placement.kind == Placement::Kind::kOnRegion) {
      const mjtNum* size = scene_.model->site_size + 3 * site;
      area.ranges = {{-size[0] / 2, -size[1] / 2, size[0] / 2, size[1] / 2}};
      area.margin = entity.radius;
    }
    return area;
  }

  [[nodiscard]] bool is_free(const PlacedItem& item) const {
    return std::ranges::none_of(placed_, [&](const PlacedItem& other) {
      const double distance =
          std::hypot(item.position[0] - other.position[0], item.position[1] - other.position[1]);
      return distance <= other.entity->radius + item.entity->radius &&
             item.position[2] - other.position[2] <= other.entity->top - item.entity->bottom;
    });
  }

  StartQuaternion draw_turn(const Turn& turn) {
    const double angle =
        random_.uniform(std::min(turn.low, turn.high), std::max(turn.low, turn.high));
    StartQuaternion quaternion{std::cos(angle / 2), 0, 0, 0};
    quaternion.at(1 + turn.axis - 'x') = std::sin(angle / 2);
    return quaternion;
  }

  StartQuaternion draw_object_turns(const Category& category) {
    StartQuaternion turn = draw_turn(*category.turns[0]);
    if (category.turns[1]) {
      const StartQuaternion second = draw_turn(*category.turns[1]);
      const StartQuaternion first = turn;
      mju_mulQuat(turn.data(), second.data(), first.data());
    }
    // LIBERO lists it as (x, y, z, w) and MuJoCo reads (w, x, y, z). The objects' files expect
    // that.
    std::ranges::rotate(turn, turn.begin() + 1);
    return turn;
  }

  bool place(const Placement& placement, const mjData& data) {
    const Entity& entity = entity_named(placement.fact.subject);
    const PlacementArea area = area_of(placement, entity, data);
    for (int attempt = 0; attempt < kTriesPerObject; ++attempt) {
      const auto [left, near, right, far] = area.ranges[random_.below(area.ranges.size())];
      const double x = random_.uniform(left + area.margin, right - area.margin);
      const double y = random_.uniform(near + area.margin, far - area.margin);
      PlacedItem item{&entity,
                      {x + area.origin[0], y + area.origin[1], area.origin[2] - entity.bottom}};
      if (area.avoids_others && !is_free(item)) continue;
      if (entity.kind == Entity::Kind::kObject) {
        item.quaternion = draw_object_turns(*entity.category);
      } else {
        const auto [low, high] = region_of(placement).yaw;
        item.quaternion = draw_turn({'z', low, high});
      }
      placed_.push_back(item);
      return true;
    }
    return false;
  }

  const Scene& scene_;
  numpy::RandomState random_;
  std::vector<PlacedItem> placed_;
};

}  // namespace

EpisodeModel::EpisodeModel(std::shared_ptr<const Scene> scene)
    : scene_(std::move(scene)),
      model_(*scene_->model),
      body_pos_(model_.body_pos, model_.body_pos + 3 * model_.nbody),
      body_quat_(model_.body_quat, model_.body_quat + 4 * model_.nbody),
      site_rgba_(model_.site_rgba, model_.site_rgba + 4 * model_.nsite) {
  model_.body_pos = body_pos_.data();
  model_.body_quat = body_quat_.data();
  model_.site_rgba = site_rgba_.data();
}

void EpisodeModel::start(std::uint64_t seed, std::int64_t episode, mjData& data) {
  const mjModel& compiled = *scene_->model;
  std::copy_n(compiled.body_pos, body_pos_.size(), body_pos_.begin());
  std::copy_n(compiled.body_quat, body_quat_.size(), body_quat_.begin());
  std::copy_n(compiled.site_rgba, site_rgba_.size(), site_rgba_.begin());
  mj_resetData(&model_, &data);
  std::ranges::copy(kHomePose, data.qpos);
  std::ranges::copy(kHomeFingers, data.qpos + kHomePose.size());

  const Task& task = scene_->task;
  StartSampler sampler(*scene_, seed);
  for (int resets = 0;; ++resets) {
    const Placement* failed = sampler.reset(kBuildsAtFirstEpisode + resets, model_, data);
    if (failed == nullptr) break;
    if (resets < kMaxResets) continue;
    fail_at(task.problem.file, failed->fact.position,
            fmt::format("{}: It finds no room. Widen the region, or move the others away.",
                        to_string(failed->fact)));
  }
  for (const auto& [entity, position, quaternion] : sampler.placed()) {
    const bool movable = entity->kind == Entity::Kind::kObject;
    mjtNum* pose = data.qpos + std::max(entity->pose_qpos, 0);
    std::ranges::copy(position, movable ? pose : model_.body_pos + 3 * entity->body);
    std::ranges::copy(quaternion, movable ? pose + 3 : model_.body_quat + 4 * entity->body);
  }

  if (!task.init_states.defined()) return;
  const double* row = task.init_states.const_data_ptr<double>() +
                      (episode % task.init_states.size(0)) * task.init_states.size(1);
  data.time = row[0];
  std::copy_n(row + 1, model_.nq, data.qpos);
  std::copy_n(row + 1 + model_.nq, model_.nv, data.qvel);
}

}  // namespace sinew::libero
