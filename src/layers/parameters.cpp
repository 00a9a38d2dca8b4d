#include "layers/parameters.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <numbers>
#include <set>

#include "base/error.h"
#include "base/progress.h"
#include "base/speedups.h"
#include "device/huge_pages.h"

namespace sinew {
namespace {

bool is_loaded_for(const Parameter& parameter, WeightUse use) {
  return parameter.presence == Presence::kRead ||
         (parameter.presence == Presence::kUnread && use == WeightUse::kTraining);
}

at::Tensor host_tensor(const Shape& shape, at::ScalarType type) {
  at::Tensor tensor = at::empty(shape, type);
  ask_for_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

Shape joined_shape(const JoinedParameters& joined) {
  Shape shape = joined.parts.front()->shape;
  for (std::size_t i = 1; i < joined.parts.size(); ++i) shape[0] += joined.parts[i]->shape[0];
  return shape;
}

std::vector<at::Tensor> pieces_of(const JoinedParameters& joined, const at::Tensor& whole) {
  if (joined.parts.size() == 1) return {whole};
  std::vector<std::int64_t> rows(joined.parts.size());
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = joined.parts[i]->shape[0];
  return whole.split_with_sizes(rows);
}

/// The 16-bit type that all the parts are stored in, or else float32.
at::ScalarType stored_type(const JoinedParameters& joined) {
  const at::ScalarType type = joined.parts.front()->stored_type;
  const bool is_shared = std::ranges::all_of(
      joined.parts, [type](const Parameter* part) { return part->stored_type == type; });
  return is_shared && (type == at::kBFloat16 || type == at::kHalf) ? type : at::kFloat;
}

/// The type of a value that no layer takes.
at::ScalarType held_type(const JoinedParameters& joined, WeightUse use,
                         const Placement& placement) {
  if (use == WeightUse::kTraining) return training_type(joined, placement);
  if (joined.role == WeightRole::kPlain) return at::kFloat;
  if (joined.role == WeightRole::kLookup) {
    const at::ScalarType stored = stored_type(joined);
    if (placement.precision == Precision::kFp32) {
      return applies(Speedup::kCompactWeights, stored != at::kFloat,
                     "the weights need all of float32")
                 ? stored
                 : at::kFloat;
    }
    if (stored != at::kFloat) return stored;
    return placement.precision == Precision::kFp16 ? at::kHalf : at::kBFloat16;
  }
  // The CPU adds a bias to float32 sums.
  const bool is_cpu_bias = placement.device.is_cpu() && joined.parts.front()->shape.size() < 2;
  return is_cpu_bias ? at::kFloat : operand_type(placement.precision);
}

double inference_bytes_per_value(const JoinedParameters& joined, const Placement& placement) {
  constexpr double kInt8WithScales = 1.125;
  constexpr double kBytesWithScales = 1 + (1.0 / 128);
  const auto held = at::elementSize(held_type(joined, WeightUse::kInference, placement));
  if (!joined.take || !placement.device.is_cpu() || !enabled(Speedup::kPackWeights)) {
    return static_cast<double>(held);
  }
  if (joined.role == WeightRole::kProduct && is_quantized(placement.precision)) {
    return placement.precision == Precision::kInt8 ? kInt8WithScales : kBytesWithScales;
  }
  const bool is_compact = joined.takes_stored_type && enabled(Speedup::kCompactWeights);
  return static_cast<double>(is_compact ? std::min(held, at::elementSize(stored_type(joined)))
                                        : held);
}

/// Values that do not stay where they are made share one buffer. Allocating and freeing one for
/// each strands hundreds of megabytes of heap among the packed weights.
class StagingBuffer {
 public:
  /// Valid until the next call.
  at::Tensor view(const Shape& shape, at::ScalarType type) {
    const auto bytes =
        c10::multiply_integers(shape) * static_cast<std::int64_t>(at::elementSize(type));
    if (!memory_.defined() || memory_.numel() < bytes) {
      memory_.reset();
      memory_ = host_tensor({bytes}, at::kByte);
    }
    return at::from_blob(memory_.data_ptr(), shape, type);
  }

 private:
  at::Tensor memory_;
};

/// Reads values, and puts them in their places one at a time.
class WeightLoader {
 public:
  WeightLoader(const ParameterSet::Fill& fill, WeightUse use, const Placement& placement)
      : fill_(fill), use_(use), placement_(placement) {}

  void load(JoinedParameters& joined) {
    const bool is_offered = use_ == WeightUse::kInference && joined.take;
    const at::ScalarType held = held_type(joined, use_, placement_);
    const bool keeps_type = is_offered ? joined.takes_stored_type : held == stored_type(joined);
    at::ScalarType read = keeps_type ? stored_type(joined) : at::kFloat;
    // A table can be the largest tensor by far, so it is never staged in a wider type.
    if (joined.role == WeightRole::kLookup) read = held;
    const bool is_staged = is_offered || read != held || !placement_.device.is_cpu();
    const Shape shape = joined_shape(joined);
    const at::Tensor whole = is_staged ? staging_.view(shape, read) : host_tensor(shape, read);

    std::vector<at::Tensor> pieces = pieces_of(joined, whole);
    for (std::size_t i = 0; i < pieces.size(); ++i) fill_(*joined.parts[i], pieces[i]);
    if (is_offered && joined.take(whole)) return;

    // Converting on the host leaves no wider copy in the device's memory.
    joined.value = whole.to(held).to(placement_.device, held, /*non_blocking=*/false,
                                     /*copy=*/is_staged && read == held);
    pieces = pieces_of(joined, joined.value);
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      Parameter& part = *joined.parts[i];
      part.value = pieces[i].detach();
      part.value.set_requires_grad(use_ == WeightUse::kTraining && part.trainable);
    }
  }

 private:
  const ParameterSet::Fill& fill_;
  WeightUse use_;
  Placement placement_;
  StagingBuffer staging_;
};

}  // namespace

at::ScalarType training_type(const JoinedParameters& joined, const Placement& placement) {
  if (std::ranges::any_of(joined.parts, &Parameter::is_saved)) return at::kFloat;
  if (joined.role == WeightRole::kLookup)
    return held_type(joined, WeightUse::kInference, placement);
  if (joined.role != WeightRole::kProduct || joined.parts.front()->adaptable == Adaptable::kNo) {
    return at::kFloat;
  }
  if (placement.precision != Precision::kFp32) return operand_type(placement.precision);
  const at::ScalarType stored = stored_type(joined);
  return stored != at::kFloat && applies(Speedup::kCompactWeights) ? stored : at::kFloat;
}

Initializer constant(double value) {
  return [value](const at::Tensor& tensor, Random& /*random*/) { tensor.fill_(value); };
}

Initializer spread(double deviation) {
  return [deviation](const at::Tensor& tensor, Random& random) {
    // A stream per piece keeps the values independent of the number of threads.
    constexpr std::int64_t kPiece = 1 << 16;
    const std::uint64_t seed = random.bits();
    const double bound = deviation * std::numbers::sqrt3;
    auto* values = tensor.data_ptr<float>();
    const std::int64_t count = tensor.numel();
    at::parallel_for(
        0, (count + kPiece - 1) / kPiece, 1, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t piece = begin; piece < end; ++piece) {
            Random stream(seed, "weights", piece);
            for (std::int64_t i = piece * kPiece; i < std::min(count, (piece + 1) * kPiece); ++i) {
              values[i] = static_cast<float>(stream.uniform(-bound, bound));
            }
          }
        });
  };
}

std::int64_t Parameter::size() const { return c10::multiply_integers(shape); }

at::Tensor Parameter::use(WeightReader read) const {
  if (lent_within == nullptr) return read(value);
  return lent_within->lender->lend(*lent_within, [&](const at::Tensor& whole) {
    const auto index = std::ranges::find(lent_within->parts, this) - lent_within->parts.begin();
    return read(pieces_of(*lent_within, whole)[index]);
  });
}

Parameter& ParameterSet::declare(std::string name, Shape shape, Initializer initializer) {
  return parameters_.emplace_back(Parameter{
      .name = std::move(name), .shape = std::move(shape), .initializer = std::move(initializer)});
}

JoinedParameters& ParameterSet::join(std::vector<Parameter*> parts) {
  return joined_.emplace_back(JoinedParameters{.parts = std::move(parts)});
}

void ParameterSet::freeze(std::string_view prefix) {
  for (Parameter& parameter : parameters_) {
    if (parameter.name.starts_with(prefix)) parameter.trainable = false;
  }
}

void ParameterSet::cut_off(std::string_view prefix) {
  for (Parameter& parameter : parameters_) {
    if (parameter.name.starts_with(prefix)) parameter.trainable = parameter.gets_gradient = false;
  }
}

void ParameterSet::check(const NamedShapes& stored, std::string_view source) const {
  std::vector<std::string> faults;
  NamedShapes unclaimed = stored;
  for (const Parameter& parameter : parameters_) {
    const auto found = unclaimed.extract(parameter.name);
    if (found.empty() && parameter.presence != Presence::kListed && !parameter.is_new) {
      faults.push_back(fmt::format("missing:   {} {}", parameter.name, parameter.shape));
    } else if (!found.empty() && found.mapped() != parameter.shape) {
      faults.push_back(fmt::format("misshapen: {} is {}, expected {}", parameter.name,
                                   found.mapped(), parameter.shape));
    }
  }
  for (const auto& [name, shape] : unclaimed) {
    faults.push_back(fmt::format("extra:     {} {}", name, shape));
  }
  if (faults.empty()) return;
  fail(
      "{} does not fit the policy that its config.json describes:\n  {}\nCheck that both files "
      "come from the same checkpoint, or export or download it again.",
      source, fmt::join(faults, "\n  "));
}

std::int64_t ParameterSet::bytes_needed(WeightUse use) const {
  std::map<const Parameter*, const JoinedParameters*> joined_of;
  for (const JoinedParameters& joined : joined_) {
    for (const Parameter* part : joined.parts) joined_of[part] = &joined;
  }
  double bytes = 0;
  for (const Parameter& parameter : parameters_) {
    if (!is_loaded_for(parameter, use)) continue;
    const JoinedParameters* joined = joined_of[&parameter];
    double each = sizeof(float);
    if (use == WeightUse::kInference) {
      if (joined != nullptr) each = inference_bytes_per_value(*joined, placement_);
    } else if (parameter.trainable) {
      each *= 4;  // A gradient and AdamW's two moments stand beside each trained value.
    } else if (joined != nullptr && training_type(*joined, placement_) != at::kFloat) {
      each = sizeof(std::uint16_t);
    } else if (joined != nullptr && joined->role == WeightRole::kProduct &&
               placement_.precision != Precision::kFp32) {
      each += sizeof(std::uint16_t);  // A rounded copy stands beside a frozen one.
    }
    bytes += each * static_cast<double>(parameter.size());
  }
  return static_cast<std::int64_t>(bytes);
}

void ParameterSet::load(const Fill& fill, WeightUse use) {
  use_ = use;
  std::set<const Parameter*> joined_parts;
  for (const JoinedParameters& joined : joined_) {
    joined_parts.insert(joined.parts.begin(), joined.parts.end());
  }
  for (Parameter& parameter : parameters_) {
    if (!joined_parts.contains(&parameter)) join({&parameter});
  }
  WeightLoader loader(fill, use, placement_);
  Progress progress("loading", std::ssize(joined_), "tensors");
  for (JoinedParameters& joined : joined_) {
    if (is_loaded_for(*joined.parts.front(), use)) {
      loader.load(joined);
      if (peers_) peers_->adopt(joined);
    }
    progress.advance();
  }
  if (peers_) peers_->finish_loading();
}

void ParameterSet::initialize(std::uint64_t seed, WeightUse use) {
  StagingBuffer wide;
  load(
      [&](const Parameter& parameter, const at::Tensor& destination) {
        Random random(seed, parameter.name);
        const bool is_direct = destination.scalar_type() == at::kFloat;
        const at::Tensor values = is_direct ? destination : wide.view(parameter.shape, at::kFloat);
        parameter.initializer(values, random);
        if (!is_direct) destination.copy_(values);
      },
      use);
}

NamedTensors ParameterSet::values() const {
  if (is_constant()) fail("A policy that was loaded for inference cannot be saved.");
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
    if (parameter.lent_within != nullptr)
      fail("Under fsdp no rank holds all of {}.", parameter.name);
    if (parameter.value.defined()) tensors[parameter.name] = parameter.value;
  }
  return tensors;
}

Scope Scope::operator/(std::string_view name) const {
  Scope inner = *this;
  inner.prefix_.append(name).append(".");
  return inner;
}

Scope Scope::unread_if(bool is_unread) const {
  Scope same = *this;
  if (is_unread) same.presence_ = Presence::kUnread;
  return same;
}

Parameter& Scope::declare(std::string_view name, Shape shape, Initializer initializer) const {
  Parameter& parameter =
      set_->declare(prefix_ + std::string(name), std::move(shape), std::move(initializer));
  parameter.presence = presence_;
  return parameter;
}

Parameter& Scope::declare_lookup(std::string_view name, Shape shape,
                                 Initializer initializer) const {
  Parameter& table = declare(name, std::move(shape), std::move(initializer));
  JoinedParameters& joined = set_->join({&table});
  joined.role = WeightRole::kLookup;
  joined.is_lendable = true;
  return table;
}

Parameter& Scope::declare_buffer(std::string_view name, Shape shape,
                                 Initializer initializer) const {
  Parameter& buffer = declare(name, std::move(shape), std::move(initializer));
  buffer.trainable = false;
  buffer.is_buffer = true;
  return buffer;
}

}  // namespace sinew
