#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace sinew {

class Options;

/// The catalogue behind `--opt.NAME`. With every entry off, Sinew computes as the reference does.
enum class Speedup : std::uint8_t {
  kFastMatmul,
  kPackWeights,
  kFuseProjections,
  kFusedNorm,
  kFusedRope,
  kFusedActivation,
  kFusedAttention,
  kFusedOptimizer,
  kSkipMaskedCameras,
  kSkipPadding,
  kSkipUnreadLayer,
  kReuseTables,
  kFrameCache,
  kCompactWeights,
  kFastConvolution,
  kFoldBatchNorm,
  kSkipUnusedActions,
  kFeatureCache,
  kCudaGraphs,
  kOverlapCopies,
  kFastPhysics,
};
inline constexpr std::size_t kSpeedupCount = static_cast<std::size_t>(Speedup::kFastPhysics) + 1;

enum class Fidelity : std::uint8_t { kBitExact, kWithinRounding, kApproximate };

struct SpeedupEntry {
  std::string_view name;
  Fidelity fidelity;
  std::string_view effect;
  /// When the plain computation runs although the entry is on.
  std::string_view limits;
};

/// In the order of `Speedup`.
std::span<const SpeedupEntry, kSpeedupCount> speedup_catalogue();

/// The `--opt.*` flags. A named entry overrides `all`.
struct SpeedupOptions {
  bool all = true;
  std::array<std::optional<bool>, kSpeedupCount> entries{};

  std::optional<bool>& operator[](Speedup speedup) {
    return entries.at(static_cast<std::size_t>(speedup));
  }
  void describe(Options& options);
};

/// Chooses for the whole process. Call it before making a policy, dataset or simulator.
void select_speedups(const SpeedupOptions& choice);
bool enabled(Speedup speedup);

}  // namespace sinew
