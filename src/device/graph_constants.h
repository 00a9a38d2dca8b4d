#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace sinew {

/// The host-made tensors that a recorded function asks `to_device` for. They are copied while the
/// function is rehearsed and found again by value while it is recorded, so that the graph holds no
/// copy from host memory, which would be gone by the time of a replay.
class GraphConstants {
 public:
  /// While it exists, this thread's `to_device` goes through `constants`.
  class Use {
   public:
    explicit Use(GraphConstants& constants);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();
  };

  /// Null outside a `Use`.
  static GraphConstants* current();

  at::Tensor find_or_copy(const at::Tensor& tensor, c10::Device device);
  /// From now on, asking for new values is an error.
  void close() { is_closed_ = true; }

 private:
  struct Constant {
    at::Tensor on_host;
    at::Tensor on_device;
  };

  std::vector<Constant> constants_;
  bool is_closed_ = false;
};

}  // namespace sinew
