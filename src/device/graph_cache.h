#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace sinew {

/// One call of a function that a card can record and replay.
struct GraphCall {
  c10::Device device = c10::kCPU;
  /// Whether the weights that the function reads stay as they are. Otherwise it is simply called.
  bool has_constant_weights = false;
  /// Whatever changes from call to call, on the CPU or on `device`. Some may be undefined.
  std::vector<at::Tensor> inputs;
  /// Every other value that the function depends on, such as a number of sampler steps. The inputs'
  /// shapes and types need not be named.
  std::vector<std::int64_t> key;
};

/// Runs whole inference calls as one graph per shape bucket, which spares thousands of launches.
/// On the CPU, and with `--opt.cuda_graphs=false`, the function is simply called.
class GraphCache {
 public:
  /// Gets the inputs on the device. It must not change them, read a device tensor's values on the
  /// host, or depend on anything but the weights, the inputs and the key.
  using Function = std::function<at::Tensor(std::span<const at::Tensor>)>;

  GraphCache();
  GraphCache(const GraphCache&) = delete;
  GraphCache& operator=(const GraphCache&) = delete;
  ~GraphCache();

  /// The function's result, on the CPU. Records no gradient.
  at::Tensor run(const GraphCall& call, const Function& function);

 private:
  class Graphs;
  std::unique_ptr<Graphs> graphs_;
};

/// Whether `GraphCache` replays graphs on `device`. Then it pays to pad what varies in length to
/// `bucket_length`, and to pass a mask as an input.
bool replays_graphs(c10::Device device);

/// `length` rounded up to one of a few lengths, but not beyond `limit`.
std::int64_t bucket_length(std::int64_t length, std::int64_t limit);

}  // namespace sinew
