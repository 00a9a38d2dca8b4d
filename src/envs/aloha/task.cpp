#include "envs/aloha/task.h"

#include <array>
#include <span>

#include "base/error.h"
#include "envs/numpy_random.h"

namespace sinew::aloha {
namespace {

constexpr std::array<double, kArmWidth> kArmStart{0, -0.96, 1.16, 0, -0.3, 0, 0.02239, -0.02239};

}  // namespace

Task::Task(Goal goal, const fs::path& folder) : goal_(goal) {
  const fs::path file = folder / fmt::format("bimanual_viperx_{}.xml", name());
  try {
    model_ = load_mjcf(file);
    const auto positions = std::ssize(start(0));
    if (model_->nq != positions || model_->nu != 2 * kArmWidth) {
      fail("The scene has {} positions and {} actuators, where the task has {} and {}.", model_->nq,
           model_->nu, positions, 2 * kArmWidth);
    }
    roles_.resize(model_->ngeom, kOther);
    assign(kTable, "table");
    // Only one finger of each hand counts.
    assign(kLeftHand, "vx300s_left/10_left_gripper_finger");
    assign(kRightHand, "vx300s_right/10_right_gripper_finger");
    assign(kObject, goal == Goal::kTransferCube ? "red_box" : "red_peg");
    if (goal == Goal::kInsertion) {
      for (const char* side : {"socket-1", "socket-2", "socket-3", "socket-4"}) {
        assign(kSocket, side);
      }
      assign(kPin, "pin");
    }
  } catch (const Error& error) {
    fail(
        "{}: {}\nThat folder must hold the files of gym_aloha/assets, from the Python package "
        "gym-aloha. Without --env.assets they are downloaded.",
        file.string(), error.what());
  }
}

void Task::assign(Role role, const char* geom) {
  roles_[mujoco_id(*model_, mjOBJ_GEOM, geom)] = role;
}

std::string_view Task::name() const {
  return goal_ == Goal::kTransferCube ? "transfer_cube" : "insertion";
}

std::vector<double> Task::start(std::uint64_t seed) const {
  std::vector<double> positions(kArmStart.begin(), kArmStart.end());
  positions.insert(positions.end(), kArmStart.begin(), kArmStart.end());
  numpy::RandomState random(seed);
  const auto add_object = [&](double lowest_x, double highest_x) {
    positions.insert(positions.end(),
                     {random.uniform(lowest_x, highest_x), random.uniform(0.4, 0.6),
                      random.uniform(0.05, 0.05), 1, 0, 0, 0});
  };
  if (goal_ == Goal::kTransferCube) {
    add_object(0, 0.2);
  } else {
    add_object(0.1, 0.2);
    add_object(-0.2, -0.1);
  }
  return positions;
}

int Task::reward(const mjData& data) const {
  std::array<std::array<bool, kRoles>, kRoles> touches{};
  for (const mjContact& contact : std::span(data.contact, data.ncon)) {
    if (contact.geom[0] < 0 || contact.geom[1] < 0) continue;
    const Role first = roles_[contact.geom[0]];
    const Role second = roles_[contact.geom[1]];
    touches[first][second] = touches[second][first] = true;
  }
  const bool lifted = !touches[kObject][kTable] && !touches[kSocket][kTable];
  if (goal_ == Goal::kTransferCube) {
    if (touches[kObject][kLeftHand]) return lifted ? kSuccessReward : 3;
    if (touches[kObject][kRightHand]) return lifted ? 2 : 1;
    return 0;
  }
  if (touches[kObject][kPin]) return kSuccessReward;
  if (touches[kObject][kSocket] && lifted) return 3;
  if (touches[kObject][kRightHand] && touches[kSocket][kLeftHand]) return lifted ? 2 : 1;
  return 0;
}

}  // namespace sinew::aloha
