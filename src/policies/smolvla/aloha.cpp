#include "policies/smolvla/aloha.h"

#include <ATen/ATen.h>

namespace sinew::smolvla {
namespace {

struct Span {
  double low;
  double high;

  [[nodiscard]] at::Tensor at(const at::Tensor& share) const {
    return (share * (high - low)) + low;
  }
  [[nodiscard]] at::Tensor share_of(const at::Tensor& x) const { return (x - low) / (high - low); }
};

/// The fingers' travel in metres, and the gripper joint's range in radians in each convention.
constexpr Span kFingerTravel{.low = 0.01844, .high = 0.058};
constexpr Span kPiGripper{.low = 0.4, .high = 1.5};
constexpr Span kAlohaGripper{.low = -0.6213, .high = 1.491};

template <class Convert>
at::Tensor convert_joints(const at::Tensor& values, const Convert& convert_gripper) {
  at::Tensor result = values.clone();
  for (const std::int64_t joint : {1, 2, 8, 9}) result.select(-1, joint).neg_();
  for (const std::int64_t joint : {6, 13}) {
    result.select(-1, joint).copy_(convert_gripper(values.select(-1, joint)));
  }
  return result;
}

}  // namespace

at::Tensor state_from_aloha(const at::Tensor& state) {
  return convert_joints(state, [](const at::Tensor& opening) {
    constexpr double kArm = 0.036;
    constexpr double kHorn = 0.022;
    const at::Tensor travel = kFingerTravel.at(opening);
    const at::Tensor sine =
        ((kHorn * kHorn) + travel.square() - (kArm * kArm)) / (2 * kHorn * travel);
    return kPiGripper.share_of(sine.clamp(-1, 1).asin());
  });
}

at::Tensor actions_from_aloha(const at::Tensor& actions) {
  return convert_joints(actions, [](const at::Tensor& share) {
    return kPiGripper.share_of(kAlohaGripper.at(share));
  });
}

at::Tensor actions_to_aloha(const at::Tensor& actions) {
  return convert_joints(actions, [](const at::Tensor& share) {
    return kAlohaGripper.share_of(kPiGripper.at(share));
  });
}

}  // namespace sinew::smolvla
