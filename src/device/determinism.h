#pragma once

namespace sinew {

/// Has LibTorch, cuBLAS, cuDNN and NCCL take only algorithms that give the same bits on every run,
/// or lets LibTorch choose freely again. cuBLAS and NCCL read the environment when they are first
/// used, so this must come before any work on a card.
void set_deterministic(bool is_on);

}  // namespace sinew
