#include "kernels/sampling.h"

#include <ATen/ATen.h>

#include <bit>
#include <vector>

#include "base/speedups.h"
#include "device/transfer.h"
#include "kernels/cuda/tensors.h"

namespace sinew::kernels {
namespace {

at::Tensor beta_draws_on_host(std::span<const Random> streams, std::int64_t draws,
                              const ScaledBeta& law) {
  std::vector<float> drawn;
  for (Random stream : streams) {
    for (std::int64_t i = 0; i < draws; ++i) {
      drawn.push_back(
          static_cast<float>(law.offset + (law.scale * stream.beta(law.alpha, law.beta))));
    }
  }
  return at::tensor(drawn);
}

at::Tensor beta_draws_on_card(std::span<const Random> streams, std::int64_t draws,
                              const ScaledBeta& law, c10::Device device) {
  std::vector<std::int64_t> words;
  words.reserve(streams.size());
  for (const Random& stream : streams) words.push_back(std::bit_cast<std::int64_t>(stream));
  const at::Tensor states = to_device(at::tensor(words), device);
  at::Tensor drawn = at::empty(std::ssize(streams) * draws, states.options().dtype(at::kFloat));
  cuda::launch(cuda::BetaKernel{.streams = static_cast<int>(streams.size()),
                                .draws = static_cast<int>(draws),
                                .alpha = law.alpha,
                                .beta = law.beta,
                                .scale = law.scale,
                                .offset = law.offset,
                                .states = states.const_data_ptr<std::int64_t>(),
                                .result = drawn.mutable_data_ptr<float>()},
               device);
  return drawn;
}

}  // namespace

at::Tensor beta_draws(std::span<Random> streams, std::int64_t draws, const ScaledBeta& law,
                      c10::Device device) {
  const bool is_on_card =
      !streams.empty() && applies(Speedup::kDeviceSampling, cuda::launcher_of(device) != nullptr,
                                  "Sinew has no kernels for this device");
  at::Tensor drawn = is_on_card ? beta_draws_on_card(streams, draws, law, device)
                                : beta_draws_on_host(streams, draws, law);
  // The host cannot know how many candidates the card rejects, so the streams branch off instead.
  for (Random& stream : streams) stream = Random(stream.bits(), "after Beta");
  return drawn;
}

}  // namespace sinew::kernels
