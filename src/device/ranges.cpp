#include "device/ranges.h"

#include <string>
#include <utility>
#include <vector>

namespace sinew {
namespace {

thread_local const char* innermost_operator = nullptr;

std::unique_ptr<at::RecordFunction> record_if_watched(at::RecordScope scope) {
  auto callbacks = at::getStepCallbacksUnlessEmpty(scope);
  if (!callbacks) [[likely]] {
    return nullptr;
  }
  return std::make_unique<at::RecordFunction>(std::move(*callbacks));
}

}  // namespace

ProfileRange::ProfileRange(std::string_view name)
    : record_(record_if_watched(at::RecordScope::USER_SCOPE)) {
  if (record_) record_->before(name);
}

OperatorRange::OperatorRange(const char* name, std::initializer_list<const at::Tensor*> inputs)
    : record_(record_if_watched(at::RecordScope::FUNCTION)) {
  if (!record_) return;
  std::vector<c10::IValue> values;
  for (const at::Tensor* input : inputs) values.emplace_back(*input);
  record_->before(std::string_view(name), &values);
  outer_ = std::exchange(innermost_operator, name);
}

OperatorRange::OperatorRange(at::TensorList inputs, const char* forward)
    : record_(forward != nullptr ? record_if_watched(at::RecordScope::FUNCTION) : nullptr) {
  if (!record_) return;
  const std::vector<c10::IValue> values(inputs.begin(), inputs.end());
  const std::string name = std::string(forward) + "_backward";
  record_->before(std::string_view(name), &values);
  outer_ = std::exchange(innermost_operator, nullptr);
}

OperatorRange::~OperatorRange() {
  if (record_) innermost_operator = outer_;
}

const char* OperatorRange::current() { return innermost_operator; }

}  // namespace sinew
