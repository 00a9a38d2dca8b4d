#include "envs/libero/goal.h"

#include <algorithm>
#include <cmath>

#include "envs/libero/matrix.h"

namespace sinew::libero {
namespace {

class Judge {
 public:
  Judge(const Scene& scene, const mjData& data, std::span<const GeomPair> touching)
      : scene_(&scene), data_(&data), touching_(touching) {}

  [[nodiscard]] Vector3 position(int index) const {
    const Entity& thing = entity(index);
    return thing.kind == Entity::Kind::kRegion ? Vector3::read(data_->site_xpos, thing.site)
                                               : Vector3::read(data_->xpos, thing.body);
  }

  [[nodiscard]] bool on(int subject, int support) const {
    const Entity& below = entity(support);
    const Vector3 offset = position(subject) - position(support);
    if (below.kind != Entity::Kind::kRegion) {
      return offset[2] >= 0 && std::hypot(offset[0], offset[1]) < 0.03 && touch(subject, support);
    }
    // LIBERO turns the offset by the site's rotation, where the inverse would be right.
    const Vector3 turned = rotation(below) * offset;
    const Vector3 half = half_size(below);
    return std::abs(turned[0]) < half[0] && std::abs(turned[1]) < half[1] &&
           turned[2] > half[2] - 0.005 && turned[2] < half[2] + 0.10 &&
           (below.owner < 0 || touch(subject, below.owner));
  }

  [[nodiscard]] bool in(int subject, int region) const {
    // A box along the world's axes, which is the region only if that is turned by right angles.
    const Vector3 corner = rotation(entity(region)) * half_size(entity(region));
    const Vector3 offset = position(subject) - position(region);
    return std::abs(offset[0]) < std::abs(corner[0]) && std::abs(offset[1]) < std::abs(corner[1]) &&
           offset[2] < std::abs(corner[2]) && offset[2] > -std::abs(corner[2]) - 0.01;
  }

  /// How many of a thing's joints are in a state of its category, and how many are not.
  [[nodiscard]] std::array<int, 2> joints_in(int index, Predicate state) const {
    const Entity& thing = entity(index);
    std::array<int, 2> counts{};
    for (const int address : thing.joint_qpos) {
      ++counts[thing.category->state(state).value().holds(data_->qpos[address]) ? 0 : 1];
    }
    return counts;
  }

 private:
  [[nodiscard]] const Entity& entity(int index) const { return scene_->entities[index]; }

  [[nodiscard]] Matrix3 rotation(const Entity& region) const {
    return Matrix3::read(data_->site_xmat, region.site);
  }

  [[nodiscard]] Vector3 half_size(const Entity& region) const {
    return Vector3::read(scene_->model->site_size, region.site);
  }

  [[nodiscard]] bool touch(int first, int second) const {
    return std::ranges::any_of(touching_, [&](const GeomPair& pair) {
      const int a = scene_->geom_entity[pair[0]];
      const int b = scene_->geom_entity[pair[1]];
      return (a == first && b == second) || (a == second && b == first);
    });
  }

  const Scene* scene_;
  const mjData* data_;
  std::span<const GeomPair> touching_;
};

}  // namespace

bool holds(const Scene& scene, const Condition& condition, const mjData& data,
           std::span<const GeomPair> touching) {
  const Judge judge(scene, data, touching);
  const int subject = condition.subject;
  switch (condition.predicate) {
    case Predicate::kTrue:
      return true;
    case Predicate::kFalse:
      return false;
    case Predicate::kOn:
      return judge.on(subject, condition.object);
    case Predicate::kIn:
      return judge.in(subject, condition.object);
    case Predicate::kUp:
      return judge.position(subject)[2] >= 1;
    case Predicate::kOpen:
    case Predicate::kTurnOn:
      return judge.joints_in(subject, condition.predicate)[0] > 0;
    case Predicate::kClose:
    case Predicate::kTurnOff:
      return judge.joints_in(subject, condition.predicate)[1] == 0;
  }
  return false;
}

}  // namespace sinew::libero
