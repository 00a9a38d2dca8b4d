#include <ATen/ATen.h>

#include <algorithm>

#include "base/progress.h"
#include "base/system.h"
#include "device/card.h"
#include "device/gpu.h"
#include "device/transfer.h"
#include "doctor/stages.h"
#include "doctor/twins.h"
#include "kernels/attention_probes.h"

namespace sinew::doctor {
namespace {

constexpr const char* kAllocating = "allocating memory";
constexpr const char* kCopying = "copying to the device and back";
constexpr const char* kFirstBackward = "the backward pass of sum";
constexpr std::int64_t kAllocatedBytes = 32'000'000;
constexpr std::int64_t kCopiedValues = 1'000'000;

Result describe_device(c10::Device device) {
  const Card* card = card_of(device);
  if (card == nullptr) return {.detail = cpu_name(), .facts = {{"name", cpu_name()}}};
  const CardProperties& properties = card->properties();
  const std::int64_t free_bytes = card->free_bytes();
  return {.detail = fmt::format("{}, with {} free", properties.name,
                                format_bytes(static_cast<double>(free_bytes))),
          .facts = {{"name", properties.name},
                    {"free_bytes", free_bytes},
                    {"emulates_bf16", properties.emulates_bf16}}};
}

Result try_allocating(c10::Device device) {
  const at::Tensor block = at::empty({kAllocatedBytes}, at::TensorOptions(device).dtype(at::kByte));
  synchronize(device);
  return {.detail = format_bytes(static_cast<double>(block.numel())) + " allocated"};
}

/// Both with LibTorch's copy, and through pinned memory as batches travel.
Result try_copying(c10::Device device) {
  const at::Tensor values = at::arange(kCopiedValues, at::kFloat);
  if (!values.to(device, at::kFloat, false, /*copy=*/true).cpu().equal(values) ||
      !Download(to_device(values, device)).values().equal(values)) {
    return {Status::kWrong, "other bytes came back"};
  }
  return {.detail = format_bytes(static_cast<double>(values.nbytes())) + " copied there and back"};
}

/// Such types hold pictures, masks, tokens and offsets.
Result try_whole_type(c10::Device device, at::ScalarType type) {
  const at::Tensor values = at::arange(64).remainder(5).to(type);
  const at::Tensor there = values.to(device);
  if (!there.cpu().equal(values) || !there.to(at::kFloat).cpu().equal(values.to(at::kFloat))) {
    return {Status::kWrong, "its values change on the device"};
  }
  return {};
}

Result from_probe(const ProbeResult& probed) {
  if (probed.has_passed()) return {};
  return {probed.status == ProbeResult::Status::kWrong ? Status::kWrong : Status::kFailed,
          probed.detail};
}

Result try_optimizer(c10::Device device) {
  Result result = from_probe(probe_optimizer(device));
  if (result.works()) result.detail = "two steps of AdamW give the right weights";
  return result;
}

/// None is needed: attention takes a kernel only after the same probe.
Result list_fused_attention(c10::Device device) {
  using kernels::AttentionKernel;
  std::vector<std::string_view> names;
  for (const auto& [name, kernel] : {std::pair{"LibTorch's", AttentionKernel::kLibTorch},
                                     std::pair{"flash attention", AttentionKernel::kFlash},
                                     std::pair{"Ascend's", AttentionKernel::kAscend}}) {
    if (kernels::probe_attention(kernel, device, at::kHalf, Pass::kForward).has_passed()) {
      names.emplace_back(name);
    }
  }
  if (names.empty()) return {Status::kWarning, "no fused kernel works, so it is slower"};
  return {.detail = fmt::format("fused kernels that work: {}", fmt::join(names, ", "))};
}

Precision precision_named(std::string_view name) {
  return static_cast<Precision>(std::ranges::find(kPrecisionNames, name) - kPrecisionNames.begin());
}

/// "" for fp32, on which every precision depends.
std::string only_in(Precision precision) {
  return precision == Precision::kFp32 ? "" : std::string(sinew::name_of(precision));
}

std::string name_of_type_check(std::string_view type) { return fmt::format("using {}", type); }

std::string name_of_pass(Pass pass, std::string_view subject, Precision precision) {
  return fmt::format("the {} pass of {}{}{}", pass == Pass::kForward ? "forward" : "backward",
                     subject, precision == Precision::kFp32 ? "" : " in ", only_in(precision));
}

/// The checks of one device, from the ground up.
class DevicePlan {
 public:
  explicit DevicePlan(const Request& request) : request_(request) {
    for (const std::string& name : request.precisions) precisions_.push_back(precision_named(name));
    add({kOpening, "device"}, {}, describe_device);
    add({kAllocating, "memory"}, {kOpening}, try_allocating);
    add({kCopying, "memory"}, {kOpening, kAllocating}, try_copying);
    add_types();
    // A device that keeps crashing is given up on, and inference should be known by then.
    for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
      for (const Precision precision : precisions_) add_operators(pass, precision);
    }
    add({"the optimizer's step", "optimizer", Stake::kTraining}, {kOpening, kCopying},
        try_optimizer);
    if (request.device != "cpu" && !request.stops_early) {
      add({"probing fused attention", "attention", Stake::kNothing},
          {kOpening, kCopying, name_of_type_check("fp16")}, list_fused_attention);
    }
  }

  [[nodiscard]] const Checks& checks() const { return checks_; }

 private:
  using Trial = std::function<Result(c10::Device)>;

  void add(Label label, std::vector<std::string> needs, const Trial& trial) {
    checks_.push_back({std::move(label), std::move(needs),
                       [trial, name = request_.device, rank = request_.local_rank] {
                         if (rank >= 0) choose_card_for_rank(name, rank);
                         return trial(open_device(name));
                       }});
  }

  /// The CPU rounds operands to 16 or 8 bits in Sinew's own operators, and never in LibTorch's.
  [[nodiscard]] bool uses_libtorch_in(Precision precision) const {
    return precision == Precision::kFp32 || request_.device != "cpu";
  }

  void add_type(std::string_view name, std::string precision, const Trial& trial) {
    add({name_of_type_check(name), "types", Stake::kInference, std::move(precision)},
        {kOpening, kCopying}, [trial, name](c10::Device device) {
          Result result = trial(device);
          if (result.works()) result.detail = name;
          return result;
        });
  }

  void add_types() {
    for (const Precision precision : precisions_) {
      if (is_quantized(precision)) continue;
      add_type(sinew::name_of(precision), only_in(precision), [precision](c10::Device device) {
        return from_probe(probe_type(device, operand_type(precision)));
      });
    }
    for (const auto& entry : {std::pair{"int64", at::kLong}, std::pair{"int32", at::kInt},
                              std::pair{"uint8", at::kByte}, std::pair{"bool", at::kBool}}) {
      add_type(entry.first, "",
               [type = entry.second](c10::Device device) { return try_whole_type(device, type); });
    }
  }

  void add_pass(Pass pass, std::string_view subject, Precision precision, const Trial& trial) {
    const std::string_view type = sinew::name_of(precision);
    std::vector<std::string> needs{kOpening, kCopying, name_of_type_check(type)};
    if (precision != Precision::kFp32) {
      needs.push_back(name_of_pass(pass, subject, Precision::kFp32));
    }
    if (pass == Pass::kBackward) {
      needs.push_back(name_of_pass(Pass::kForward, subject, precision));
      // Where even that fails, the others would only repeat its error.
      needs.emplace_back(kFirstBackward);
    }
    const bool is_forward = pass == Pass::kForward;
    add({name_of_pass(pass, subject, precision),
         fmt::format("{} {}", is_forward ? "forward" : "backward", type),
         is_forward ? Stake::kInference : Stake::kTraining, only_in(precision)},
        std::move(needs), trial);
  }

  void add_operators(Pass pass, Precision precision) {
    if (pass == Pass::kBackward && is_quantized(precision)) return;
    for (const OperatorProbe& each : operator_probes()) {
      if (!uses_libtorch_in(precision)) break;
      add_pass(pass, each.name, precision, [&each, pass, precision](c10::Device device) {
        return from_probe(probe(device, operand_type(precision), pass, each.computation));
      });
    }
    for (const TwinnedOperator& each : twinned_operators()) {
      if (precision != Precision::kFp32 && !each.has_precision) continue;
      add_pass(pass, fmt::format("Sinew's {}", each.name), precision,
               [&each, pass, precision](c10::Device device) {
                 return from_probe(probe_twinned(each, {device, precision}, pass));
               });
    }
  }

  Request request_;
  std::vector<Precision> precisions_{Precision::kFp32};
  Checks checks_;
};

}  // namespace

Checks device_checks(const Request& request) { return DevicePlan(request).checks(); }

}  // namespace sinew::doctor
