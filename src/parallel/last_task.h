#pragma once

#include <functional>

namespace sinew {

/// When a job fails on one rank, the others are ended without unwinding. While this lives, its task
/// is done first, on another thread, and the node's supervisor waits for it. The task must end by
/// itself and must not throw. A process has one at a time.
class LastTask {
 public:
  explicit LastTask(std::function<void()> task);
  ~LastTask();
  LastTask(const LastTask&) = delete;
  LastTask& operator=(const LastTask&) = delete;

  /// For a rank that is about to be ended. `report` is as `Launch` has it.
  static void run(int report);
  /// For the supervisor: whether a rank that still lives has begun its task.
  static bool is_running(int report);
};

}  // namespace sinew
