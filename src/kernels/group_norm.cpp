#include "kernels/group_norm.h"

#include <ATen/ATen.h>

#include "device/ranges.h"
#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

/// The operands of `group_norm_mish`, cut into one task for each sample and group.
class GroupTasks {
 public:
  /// `inputs` are x, gain, bias, scale and shift, with dense rows.
  GroupTasks(const Tensors& inputs, std::int64_t groups, double eps)
      : inputs_(&inputs), groups_(groups), eps_(static_cast<float>(eps)) {}

  /// The part of a tensor shaped like x, or of one [B, C], that starts at this channel.
  struct Corner {
    std::int64_t sample;
    std::int64_t channel;

    template <class T>
    [[nodiscard]] simd::Rows<T> in(simd::Rows<T> samples, std::int64_t channels = 0) const {
      return {samples.from(sample, channel).data, channels};
    }
  };

  void run(c10::function_ref<void(const simd::Group&, Corner)> work) const {
    constexpr std::int64_t kCyclesPerValue = 3;
    const Tensors& in = *inputs_;
    const simd::Extent extent{in[0].size(1), in[0].size(2) / groups_};
    const std::int64_t cycles = extent.rows * extent.columns * kCyclesPerValue;
    for_each_share({in[0].size(0) * groups_, cycles}, [&](Range tasks) {
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        const Corner corner{task / groups_, task % groups_ * extent.columns};
        work({.extent = extent,
              .x = corner.in(input_rows(in[0]), in[0].size(2)),
              .gain = corner.in(input_rows(in[1])).data,
              .bias = corner.in(input_rows(in[2])).data,
              .scale = corner.in(input_rows(in[3])).data,
              .shift = corner.in(input_rows(in[4])).data,
              .eps = eps_},
             corner);
      }
    });
  }

 private:
  const Tensors* inputs_;
  std::int64_t groups_;
  float eps_;
};

Tensors group_norm_mish_backward(const GroupTasks& tasks, const at::Tensor& grad) {
  const std::int64_t channels = grad.size(2);
  Tensors gradients{allocate(grad.sizes())};
  while (gradients.size() < 5) gradients.push_back(allocate({grad.size(0), channels}));
  tasks.run([&](const simd::Group& group, GroupTasks::Corner corner) {
    simd::loops()->group_norm_mish_backward(group, corner.in(input_rows(grad), channels),
                                            {.x = corner.in(output_rows(gradients[0]), channels),
                                             .gain = corner.in(output_rows(gradients[1])).data,
                                             .bias = corner.in(output_rows(gradients[2])).data,
                                             .scale = corner.in(output_rows(gradients[3])).data,
                                             .shift = corner.in(output_rows(gradients[4])).data});
  });
  gradients[1] = sum_of_parts(gradients[1]);
  gradients[2] = sum_of_parts(gradients[2]);
  return gradients;
}

}  // namespace

at::Tensor group_norm_mish(const at::Tensor& x, const GroupNorm& norm, const Film& film) {
  const OperatorRange range("sinew::group_norm_mish", {&x});
  TORCH_CHECK(x.dim() == 3 && x.size(2) % norm.groups == 0 && norm.gain.numel() == x.size(2) &&
                  norm.bias.numel() == x.size(2),
              "group_norm_mish: x is ", x.sizes());
  for (const at::Tensor& term : {film.scale, film.shift}) {
    TORCH_CHECK(!term.defined() || term.sizes() == at::IntArrayRef({x.size(0), x.size(2)}),
                "group_norm_mish: x is ", x.sizes(), ", but its modulation ", term.sizes());
  }
  Tensors inputs{x, norm.gain, norm.bias, film.scale, film.shift};
  if (!takes_fast_path(Speedup::kFusedNorm, inputs)) return plain::group_norm_mish(x, norm, film);
  for (at::Tensor& input : inputs) input = with_dense_rows(input);
  at::Tensor y = allocate(x.sizes());
  GroupTasks(inputs, norm.groups, norm.eps)
      .run([&](const simd::Group& group, GroupTasks::Corner corner) {
        simd::loops()->group_norm_mish(group, corner.in(output_rows(y), x.size(2)));
      });
  return with_gradient(
      std::move(y), inputs,
      [groups = norm.groups, eps = norm.eps](const at::Tensor& grad, const Tensors& saved) {
        return group_norm_mish_backward(GroupTasks(saved, groups, eps), grad);
      });
}

at::Tensor plain::group_norm_mish(const at::Tensor& x, const GroupNorm& norm, const Film& film) {
  const at::Tensor planes = x.transpose(1, 2).to(norm.gain.scalar_type()).contiguous();
  at::Tensor y =
      at::mish(at::group_norm(planes, norm.groups, norm.gain, norm.bias, norm.eps)).transpose(1, 2);
  if (film.scale.defined()) y = y * film.scale.unsqueeze(1);
  return film.shift.defined() ? y + film.shift.unsqueeze(1) : y;
}

}  // namespace sinew::kernels
