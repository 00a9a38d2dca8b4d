#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

/// What a device can do, found by doing it and comparing with the CPU's result. Probes take
/// milliseconds, leave the random generators alone, and throw nothing.
namespace sinew {

struct ProbeResult {
  enum class Status : std::uint8_t { kPassed, kRaised, kWrong };

  Status status = Status::kPassed;
  /// The library's message without its backtrace, or how far off the numbers were.
  std::string detail;

  [[nodiscard]] bool has_passed() const { return status == Status::kPassed; }
};

enum class Pass : std::uint8_t { kForward, kBackward };

/// Makes a probe's operands, which are the same numbers on every device and exact in every type.
class Operands {
 public:
  /// Those of the reference: float32 on the CPU.
  explicit Operands(Pass pass) : pass_(pass) {}
  Operands(c10::Device device, at::ScalarType type, Pass pass)
      : device_(device), type_(type), pass_(pass), is_reference_(false) {}

  /// Other values in [-1, 1] at each call.
  at::Tensor operator()(at::IntArrayRef sizes);
  [[nodiscard]] c10::Device device() const { return device_; }
  /// Whether a kernel's plain twin should run in its place.
  [[nodiscard]] bool is_reference() const { return is_reference_; }
  [[nodiscard]] const std::vector<at::Tensor>& made() const { return made_; }

 private:
  c10::Device device_ = c10::kCPU;
  at::ScalarType type_ = at::kFloat;
  Pass pass_;
  bool is_reference_ = true;
  std::vector<at::Tensor> made_;
};

using Computation = std::function<at::Tensor(Operands& operands)>;

/// Runs `computation` in `type` on `device`, and in float32 on the CPU, and compares the results
/// within the rounding of `type`. `kBackward` compares the operands' gradients too.
ProbeResult probe(c10::Device device, at::ScalarType type, Pass pass,
                  const Computation& computation);

struct OperatorProbe {
  /// "sum", "conv2d".
  std::string_view name;
  Computation computation;
};

/// The operators that the policies are made of, simplest first. All are differentiable.
std::span<const OperatorProbe> operator_probes();

/// Copies to the device and back, sums and a matrix product, in a floating `type`.
ProbeResult probe_type(c10::Device device, at::ScalarType type);

/// The verdicts of one probe, which runs once for each case. Any thread but autograd's may be the
/// first to ask.
class RememberedProbes {
 public:
  /// `subject` begins a sentence of the log, where a probe fails.
  explicit RememberedProbes(std::string_view subject) : subject_(subject) {}

  bool passes(c10::Device device, at::ScalarType type, Pass pass,
              const std::function<ProbeResult()>& run);

 private:
  std::string_view subject_;
  std::mutex mutex_;
  /// How often `forget_probes` had been called when they were reached.
  int generation_ = 0;
  std::map<std::tuple<c10::DeviceType, c10::DeviceIndex, at::ScalarType, Pass>, bool> verdicts_;
};

/// Whether `probe_type` passes. The answer is remembered.
bool computes_in(c10::Device device, at::ScalarType type);

/// Has every probe run again when it is next asked for.
void forget_probes();

}  // namespace sinew
