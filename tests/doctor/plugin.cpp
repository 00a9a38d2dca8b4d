// A device plug-in: the simulated card under the name "npu". Sinew's CUDA kernels do not run on it,
// so it takes the paths that an Ascend card takes.
//
// SINEW_TEST_CARDS lists the cards' names, and SINEW_TEST_FAULTS the faults of the last of them.

#include <ATen/ATen.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/expand_native.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "device/driver.h"
#include "device/simulated_card.h"

namespace sinew::test {
namespace {

std::vector<std::string> list_in(const char* variable, const char* fallback) {
  const char* text = std::getenv(variable);
  std::istringstream stream(text != nullptr ? text : fallback);
  std::vector<std::string> items;
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

/// The backward pass of a sum spreads the gradient with this.
at::Tensor expand_only_forwards(const at::Tensor& x, at::IntArrayRef sizes, bool implicit) {
  TORCH_CHECK(torch::autograd::get_current_graph_task_id() < 0,
              "NPU function error: call aclnnExpand failed, error code is 500001");
  return at::native::expand(x, sizes, implicit);
}

at::Tensor convert_without_bf16(const at::Tensor& x, std::optional<at::ScalarType> type,
                                std::optional<at::Layout> layout, std::optional<at::Device> device,
                                std::optional<bool> pinned, bool non_blocking,
                                std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(type.value_or(x.scalar_type()) != at::kBFloat16, "DT_BFLOAT16 is not supported");
  return at::native::_to_copy(x, type, layout, device, pinned, non_blocking, format);
}

at::Tensor wrong_silu(const at::Tensor& x) { return x * (x * 1.25).sigmoid(); }

[[noreturn]] void crash() {
  // Libraries print what they should not.
  for (const std::string& token : list_in("HF_TOKEN", "")) std::puts(token.c_str());
  std::puts("the driver gives up");
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::raise(SIGSEGV));
  std::abort();
}

at::Tensor crashing_gelu_backward(const at::Tensor& /*grad*/, const at::Tensor& /*x*/,
                                  std::string_view /*approximation*/) {
  crash();
}

/// Leaves the number of its process in the file that SINEW_TEST_PID_FILE names.
at::Tensor hanging_embedding(const at::Tensor& /*table*/, const at::Tensor& /*ids*/,
                             std::int64_t /*padding*/, bool /*scales*/, bool /*is_sparse*/) {
  for (const std::string& file : list_in("SINEW_TEST_PID_FILE", "")) {
    std::ofstream(file) << getpid() << '\n';
  }
  while (true) pause();
}

void switch_on(const std::string& fault) {
  // Never destroyed, as that would take the operators back.
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                             c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  if (fault == "backward") {
    library.impl("expand", expand_only_forwards);
  } else if (fault == "no_bf16") {
    library.impl("_to_copy", convert_without_bf16);
  } else if (fault == "wrong") {
    library.impl("silu", wrong_silu);
  } else if (fault == "crash") {
    library.impl("gelu_backward", crashing_gelu_backward);
  } else if (fault == "hang") {
    library.impl("embedding", hanging_embedding);
  } else {
    TORCH_CHECK(fault == "crash_on_opening", "SINEW_TEST_FAULTS has no fault ", fault);
    crash();
  }
}

class TestDriver final : public Driver {
 public:
  TestDriver() { simulated::register_device(name()); }

  [[nodiscard]] std::string name() const override { return "npu"; }

  [[nodiscard]] Inventory inventory() override {
    Inventory found{.versions = {{"test runtime", "1.0"}}};
    for (const std::string& card : cards_) {
      found.cards.push_back({.name = card, .address = std::to_string(found.cards.size())});
    }
    return found;
  }

  /// A process opens one, and LibTorch knows it as npu:0 whichever it is.
  std::unique_ptr<Card> open(c10::DeviceIndex index) override {
    if (index + 1 == std::ssize(cards_)) {
      for (const std::string& fault : list_in("SINEW_TEST_FAULTS", "")) switch_on(fault);
    }
    return simulated::make_card({.name = cards_.at(index)});
  }

 private:
  std::vector<std::string> cards_ = list_in("SINEW_TEST_CARDS", "Ascend910B3");
};

}  // namespace
}  // namespace sinew::test

sinew::Driver* sinew_device_plugin(int version) {
  return version == sinew::kDevicePluginVersion ? new sinew::test::TestDriver : nullptr;
}
