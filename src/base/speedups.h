#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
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
  kMaskFreeAttention,
  kDeviceSampling,
  kTextBuckets,
  kPrefetch,
  kOverlapReduce,
  kPrefetchWeights,
  kGuessActions,
  kOwnJpeg,
  kFusedMlp,
  kVectorPhysics,
  kNpuAttention,
  kNpuGroupedMatmul,
};
inline constexpr std::size_t kSpeedupCount =
    static_cast<std::size_t>(Speedup::kNpuGroupedMatmul) + 1;

enum class Fidelity : std::uint8_t { kBitExact, kWithinRounding, kApproximate };

struct SpeedupEntry {
  std::string_view name;
  Fidelity fidelity;
  std::string_view effect;
  /// When the plain computation runs although the entry is on.
  std::string_view limits;
  /// What it needs of the build, and of other entries.
  std::string_view depends_on;
  /// The `SpeedupNeed`s of base/speedup_record.h, without which it cannot apply to any model.
  unsigned needs = 0;
};

/// In the order of `Speedup`.
std::span<const SpeedupEntry, kSpeedupCount> speedup_catalogue();

/// The `--opt.*` flags. A named entry overrides the recipe, that overrides `inherited`, and that
/// overrides `all`. An entry that a flag or the recipe switches on must apply, or the run stops.
struct SpeedupOptions {
  using Choices = std::array<std::optional<bool>, kSpeedupCount>;

  bool all = true;
  Choices entries{};
  std::filesystem::path recipe{};
  /// Not flags: what an earlier run chose, which steps aside as a default does.
  Choices inherited{};

  std::optional<bool>& operator[](Speedup speedup) {
    return entries.at(static_cast<std::size_t>(speedup));
  }
  void describe(Options& options);
};

/// Chooses for the whole process, and forgets what was noted. Call it before making a policy,
/// dataset or simulator.
void select_speedups(const SpeedupOptions& choice);
/// The choice in force, with the recipe's entries among `entries`.
const SpeedupOptions& selected_speedups();
/// Only asks. Where the faster way is taken or left, use `applies`, so that the run records it.
bool enabled(Speedup speedup);

// What the code did, for the run's record. These are cheap, and any thread may call them.

/// Whether `speedup` is on, which is noted as a use of it.
bool applies(Speedup speedup);
/// Whether `speedup` is on and `is_possible`. Notes a use, or else `obstacle`: a string literal
/// such as "there is only one rank". An entry that was used anywhere counts as applied.
bool applies(Speedup speedup, bool is_possible, const char* obstacle);
void note_applied(Speedup speedup);
void note_stepped_aside(Speedup speedup, const char* obstacle);

}  // namespace sinew
