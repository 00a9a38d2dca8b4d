#include "device/cards.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "device/gpu.h"
#include "device/simulated_card.h"
#include "device/simulated_memory.h"
#include "kernels/attention_probes.h"
#include "kernels/cuda/launch.h"

namespace sinew::test {
namespace {

std::atomic<std::int64_t> kernel_count = 0;

/// What a block of threads does in launch.cu, one pack after another.
struct HostBlock {
  int packs;

  template <class Visit>
  void each(const Visit& visit) const {
    for (int pack = packs - 1; pack >= 0; --pack) visit(pack);
  }

  template <class Value>
  [[nodiscard]] float sum(const Value& value) const {
    float total = 0;
    each([&](int pack) { total += value(pack); });
    return total;
  }

  template <class Value>
  [[nodiscard]] float max(const Value& value) const {
    float largest = -std::numeric_limits<float>::infinity();
    each([&](int pack) { largest = std::max(largest, value(pack)); });
    return largest;
  }
};

/// A kernel's arguments, with the card's addresses turned into the host's.
template <class Body>
Body unmarked(const Body& body) {
  std::array<std::uint64_t, sizeof(Body) / sizeof(std::uint64_t)> words{};
  std::memcpy(words.data(), &body, sizeof(Body));
  for (std::uint64_t& word : words) {
    if (word >> 48U == simulated::kAddressMark >> 48U) word ^= simulated::kAddressMark;
  }
  return std::bit_cast<Body>(words);
}

template <class Body>
void run_body(const Body& body) {
  if constexpr (kernels::cuda::ItemKernel<Body>) {
    TORCH_CHECK(body.items() > 0, "a card refuses an empty grid");
    for (int item = body.items() - 1; item >= 0; --item) body(item);
  } else {
    TORCH_CHECK(body.rows > 0 && body.packs > 0, "a card refuses an empty grid");
    for (int row = body.rows - 1; row >= 0; --row) body(row, HostBlock{body.packs});
  }
}

void launch_on_host(const kernels::cuda::Kernel& kernel, c10::Device /*device*/) {
  ++kernel_count;
  simulated::enqueue(
      [kernel] { std::visit([](const auto& body) { run_body(unmarked(body)); }, kernel); });
}

c10::Device install_simulated_card() {
  simulated::register_device("simulated");
  kernels::cuda::set_launcher(c10::kPrivateUse1, launch_on_host);
  return add_card(simulated::make_card({.name = "simulated card", .has_graphs = true})).device();
}

struct ProcessCard {
  c10::Device device;
  /// Why the card is not a real one.
  std::string obstacle;
};

ProcessCard choose_card() {
  try {
    return {open_device("cuda"), ""};
  } catch (const Error& error) {
    return {install_simulated_card(), error.what()};
  }
}

/// A probe waits for the card, once in a process. Tests count the waits of the work itself.
void probe_attention_beforehand(c10::Device device) {
  using enum kernels::AttentionKernel;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    for (const bool has_gradients : {false, true}) {
      const c10::AutoGradMode mode(has_gradients);
      for (const auto kernel : {kLibTorch, kFlash}) {
        kernels::attends_rightly(kernel, at::empty({0}, at::device(device).dtype(type)));
      }
    }
  }
}

}  // namespace

void CardTest::SetUp() {
  static const ProcessCard card = choose_card();
  if (is_simulated() && card.device.is_cuda()) GTEST_SKIP() << "a real card is tested instead";
  if (!is_simulated() && !card.device.is_cuda()) {
    GTEST_SKIP() << card.obstacle.substr(0, card.obstacle.find(". "));
  }
  device_ = card.device;
  probe_attention_beforehand(device_);
}

CardCounts CardTest::count(const std::function<void()>& work) {
  const CardCounts before{simulated::wait_count(), simulated::fence_wait_count(), kernel_count,
                          simulated::recording_count()};
  work();
  return {simulated::wait_count() - before.waits,
          simulated::fence_wait_count() - before.fence_waits, kernel_count - before.kernels,
          simulated::recording_count() - before.recordings};
}

std::string name_of_kind(const ::testing::TestParamInfo<CardKind>& info) {
  return info.param == CardKind::kSimulated ? "Simulated" : "Real";
}

}  // namespace sinew::test
