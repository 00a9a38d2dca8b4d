#include "device/out_of_memory.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

namespace sinew {
namespace {

enum class Memory : std::uint8_t { kHost, kCard };

/// Libraries say so only in their messages. The last four are how a card reports it outside
/// LibTorch's allocator.
constexpr std::array<std::string_view, 2> kHostSigns{"can't allocate memory", "bad_alloc"};
constexpr auto kCardSigns = std::to_array<std::string_view>(
    {"CUDA out of memory", "HIP out of memory", "NPU out of memory", "STATUS_ALLOC_FAILED",
     "DEVICE_ALLOCATION_FAILED", "error code is 207001", "error: out of memory"});

std::optional<Memory> exhausted_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return Memory::kHost;
  const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
  if (of_torch == nullptr) return std::nullopt;
  const auto appears = [&](std::string_view sign) {
    return of_torch->msg().find(sign) != std::string::npos;
  };
  if (std::ranges::any_of(kHostSigns, appears)) return Memory::kHost;
  if (std::ranges::any_of(kCardSigns, appears)) return Memory::kCard;
  return std::nullopt;
}

std::string_view monitor_for(std::string_view message) {
  const auto has = [&](std::string_view word) { return message.find(word) != std::string::npos; };
  if (has("NPU") || has("207001")) return "`npu-smi info`";
  return has("HIP") ? "`rocm-smi` or `hy-smi`" : "`nvidia-smi`";
}

std::string remedies_for(std::string_view command, Memory memory) {
  const bool is_host = memory == Memory::kHost;
  const char* narrower = is_host ? "--precision=bf16 or int8" : "--precision=bf16";
  if (command == "train") {
    return fmt::format(
        "Lower --batch_size, and raise --gradient_accumulation_steps to keep the same updates, or "
        "add --policy.gradient_checkpointing=true. "
        "Train less of a VLA with --policy.train_expert_only=true or "
        "--policy.freeze_vision_encoder=true. {} Rollouts need less with a lower "
        "--eval.batch_size.",
        is_host ? "Keep less in memory with --opt.frame_cache=false and --opt.feature_cache=false."
                : "Keep activations in half the space with --precision=bf16.");
  }
  if (command == "eval") {
    return fmt::format("Lower --eval.batch_size, or narrow the weights with {}.", narrower);
  }
  if (command == "predict" || command == "record" || command == "serve" || command == "bench") {
    return fmt::format("Lower --batch_size, or narrow the weights with {}.", narrower);
  }
  return "Lower --threads, or use a larger machine.";
}

}  // namespace

std::optional<std::string> explain_out_of_memory(const std::exception& error,
                                                 std::string_view command) {
  const std::optional<Memory> memory = exhausted_memory(error);
  if (!memory) return std::nullopt;
  if (memory == Memory::kHost) return "Out of memory. " + remedies_for(command, *memory);
  return fmt::format("Out of memory on the card. {} {} shows who else is using it.",
                     remedies_for(command, *memory), monitor_for(error.what()));
}

}  // namespace sinew
