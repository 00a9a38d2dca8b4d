#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <initializer_list>
#include <memory>
#include <string_view>

namespace sinew {

/// The ranges by which a profile divides a step. Time belongs to the innermost one that is open.
namespace phase {

constexpr std::string_view kData = "data";
constexpr std::string_view kForward = "forward";
constexpr std::string_view kBackward = "backward";
/// A forward pass that is done again during the backward pass.
constexpr std::string_view kRecomputation = "recomputation";
/// Starting a collective, or waiting for one.
constexpr std::string_view kCommunication = "communication";
constexpr std::string_view kOptimizer = "optimizer";
/// Between steps.
constexpr std::string_view kCheckpoint = "checkpoint";
constexpr std::string_view kEvaluation = "evaluation";

}  // namespace phase

/// Names the time until its end, for whichever of LibTorch's profilers watches this thread. With
/// none, it costs what the same check costs every ATen call.
class ProfileRange {
 public:
  explicit ProfileRange(std::string_view name);

 private:
  std::unique_ptr<at::RecordFunction> record_;
};

/// As `ProfileRange`, for an operator of our own, which a profile then lists among ATen's with the
/// shapes of its inputs. `name` is a literal such as "sinew::linear".
class OperatorRange {
 public:
  OperatorRange(const char* name, std::initializer_list<const at::Tensor*> inputs);
  /// For the backward pass of the operator `forward`, or for nothing if that is null.
  static OperatorRange backward_of(const char* forward, at::TensorList inputs) {
    return {inputs, forward};
  }
  ~OperatorRange();
  OperatorRange(const OperatorRange&) = delete;
  OperatorRange& operator=(const OperatorRange&) = delete;

  /// The name of this thread's innermost one. Null unless a profiler watches.
  static const char* current();

 private:
  OperatorRange(at::TensorList inputs, const char* forward);

  std::unique_ptr<at::RecordFunction> record_;
  const char* outer_ = nullptr;
};

}  // namespace sinew
