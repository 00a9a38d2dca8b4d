#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>

/// The inside of the simulated card: its memory, and its queue of work.
namespace sinew::test::simulated {

inline const c10::Device kDevice(c10::kPrivateUse1, 0);

/// Every address of the card carries these bits, so host code that follows one crashes, as it would
/// with a real card.
inline constexpr std::uint64_t kAddressMark = 0x5157ULL << 48U;

/// A CPU tensor on the same memory, which it does not keep alive.
at::Tensor host_alias(const at::Tensor& tensor);

/// Does a piece of work, and keeps it too while a graph is being recorded.
void enqueue(const std::function<void()>& work);

/// Keeps work that has been done already, if a graph is being recorded.
void keep_for_replay(std::function<void()> work);

/// The host has waited for all queued work. That is an error while recording.
void note_wait(const std::string& cause);
std::int64_t wait_count();

/// Calls `work`, and returns a function that does what it enqueued again. While that function
/// exists, freed memory is spoiled and never reused.
std::function<void()> record(const std::function<void()>& work);

}  // namespace sinew::test::simulated
