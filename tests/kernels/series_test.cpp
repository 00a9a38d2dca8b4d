// The operators that work on series [B, T, C]: windows, and the group norm with its Mish.

#include <ATen/ATen.h>

#include "kernels/group_norm.h"
#include "kernels/twins.h"
#include "kernels/windows.h"

namespace sinew::test {
namespace {

constexpr int kSeriesCases = 12;

TEST(Windows, GatheringAndOverlappingEqualTheirTwins) {
  for_each_case(kSeriesCases, [](Random& random) {
    const std::int64_t size = between(random, 1, 5);
    const kernels::Windowing windowing{size, between(random, 1, 3), between(random, 0, size / 2)};
    const std::int64_t batch = between(random, 1, 9);
    const std::int64_t steps = between(random, size, 40);
    const std::int64_t channels = between(random, 1, 70);
    expect_twins(
        random, [&](const Tensors& in) { return kernels::gather_windows(in[0], windowing); },
        [&](const Tensors& in) { return kernels::plain::gather_windows(in[0], windowing); },
        {scattered(random, {batch, steps, channels})});
    expect_twins(
        random,
        [&](const Tensors& in) { return kernels::overlap_windows(in[0], windowing, steps); },
        [&](const Tensors& in) { return kernels::plain::overlap_windows(in[0], windowing, steps); },
        {scattered(random, {batch, windowing.count(steps), channels * size})});
  });
}

TEST(GroupNormMish, EqualsItsTwinWithAnyModulation) {
  for_each_case(2 * kSeriesCases, [](Random& random) {
    const std::int64_t groups = between(random, 1, 4);
    const std::int64_t batch = between(random, 1, 9);
    const std::int64_t channels = groups * between(random, 2, 40);
    // A large gain reaches both tails of Mish.
    Tensors inputs{scattered(random, {batch, between(random, 2, 30), channels}).add_(3),
                   scattered(random, {channels}).mul_(random.below(2) == 0 ? 1 : 30),
                   scattered(random, {channels})};
    for (auto i = random.below(3); i > 0; --i)
      inputs.push_back(scattered(random, {batch, channels}));
    const auto with = [groups](auto function) {
      return [=](Tensors in) {
        in.resize(5);
        return function(in[0], {groups, in[1], in[2]}, {.scale = in[4], .shift = in[3]});
      };
    };
    expect_twins(random, with(kernels::group_norm_mish), with(kernels::plain::group_norm_mish),
                 inputs);
  });
}

}  // namespace
}  // namespace sinew::test
