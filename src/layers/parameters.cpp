#include "layers/parameters.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <numbers>
#include <set>

#include "base/error.h"
#include "base/progress.h"

namespace sinew {
namespace {

bool is_loaded_for(const Parameter& parameter, WeightUse use) {
  return parameter.presence == Presence::kRead ||
         (parameter.presence == Presence::kUnread && use == WeightUse::kTraining);
}

/// A value that a layer may take is read into `staging`, which all of them share. Allocating and
/// freeing one for each strands hundreds of megabytes of heap among the packed weights.
void load_joined(JoinedParameters& joined, const ParameterSet::Fill& fill, WeightUse use,
                 at::Tensor& staging) {
  Shape shape = joined.parts.front()->shape;
  shape[0] = 0;
  for (const Parameter* part : joined.parts) shape[0] += part->shape[0];
  const bool is_offered = use == WeightUse::kInference && joined.take;
  const at::Tensor whole = is_offered ? staging.resize_(shape) : at::empty(shape, at::kFloat);

  std::vector<std::int64_t> rows(joined.parts.size());
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = joined.parts[i]->shape[0];
  std::vector<at::Tensor> pieces = whole.split_with_sizes(rows);
  for (std::size_t i = 0; i < pieces.size(); ++i) fill(*joined.parts[i], pieces[i]);
  if (is_offered && joined.take(whole)) return;

  joined.value = is_offered ? whole.clone() : whole;
  pieces = joined.value.split_with_sizes(rows);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    Parameter& part = *joined.parts[i];
    part.value = pieces[i].detach();
    part.value.set_requires_grad(use == WeightUse::kTraining && part.trainable);
  }
}

}  // namespace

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

void ParameterSet::check(const NamedShapes& stored, std::string_view source) const {
  std::vector<std::string> faults;
  NamedShapes unclaimed = stored;
  for (const Parameter& parameter : parameters_) {
    const auto found = unclaimed.extract(parameter.name);
    if (found.empty() && parameter.presence != Presence::kListed) {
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
  std::int64_t values = 0;
  for (const Parameter& parameter : parameters_) {
    // A gradient and AdamW's two moments stand beside each trained value.
    const int copies = use == WeightUse::kTraining && parameter.trainable ? 4 : 1;
    if (is_loaded_for(parameter, use)) values += parameter.size() * copies;
  }
  return values * static_cast<std::int64_t>(sizeof(float));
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
  at::Tensor staging = at::empty({0}, at::kFloat);
  Progress progress("loading", std::ssize(joined_), "tensors");
  for (JoinedParameters& joined : joined_) {
    if (is_loaded_for(*joined.parts.front(), use)) load_joined(joined, fill, use, staging);
    progress.advance();
  }
}

void ParameterSet::initialize(std::uint64_t seed, WeightUse use) {
  load(
      [seed](const Parameter& parameter, const at::Tensor& destination) {
        Random random(seed, parameter.name);
        parameter.initializer(destination, random);
      },
      use);
}

NamedTensors ParameterSet::values() const {
  if (is_constant()) fail("A policy that was loaded for inference cannot be saved.");
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_) {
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

Parameter& Scope::declare_buffer(std::string_view name, Shape shape,
                                 Initializer initializer) const {
  Parameter& buffer = declare(name, std::move(shape), std::move(initializer));
  buffer.trainable = false;
  buffer.is_buffer = true;
  return buffer;
}

}  // namespace sinew
