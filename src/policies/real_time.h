#pragma once

namespace sinew {

// Real-time chunking (Black et al., 2025), for a policy with `PolicySpec::chunks_in_real_time`. A
// batch has all three of these tensors, or none.

/// [B, chunk_size, A], unnormalised: the rows of each robot's previous chunk that it has yet to
/// execute, the next one first. What lies beyond them is ignored.
inline constexpr const char* kLeftoverActions = "leftover.actions";
/// [B], int64: how many such rows there are. A sample with none is predicted as usual.
inline constexpr const char* kLeftoverRows = "leftover.rows";
/// [B], int64: how many of them will be executed before the new chunk arrives.
inline constexpr const char* kInferenceDelay = "leftover.delay";

}  // namespace sinew
