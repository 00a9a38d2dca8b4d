#include "parallel/sharding.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "base/speedups.h"
#include "device/ranges.h"
#include "device/wide.h"
#include "layers/recomputation.h"
#include "parallel/agenda.h"
#include "parallel/autograd_hooks.h"
#include "parallel/gradient_buckets.h"
#include "parallel/weight_shards.h"
#include "parallel/world.h"

namespace sinew {
namespace {

struct UnitPlace {
  std::size_t unit = 0;
  std::int64_t offset = 0;
};

/// A parameter that lies in a unit.
struct Tenant {
  UnitPlace place;
  /// Under zero2 and fsdp: its piece, and where that starts in this rank's part of the unit.
  Piece piece;
  std::int64_t piece_offset = 0;
  /// Whether the backward pass under way is yet to give it a gradient.
  bool is_awaited = false;
};

/// Enough to tell different weights apart: the mean magnitude of a few values of each tensor.
at::Tensor sample_magnitude(const at::Tensor& values) {
  constexpr std::int64_t kSamples = 64;
  const std::int64_t step = std::max<std::int64_t>(values.numel() / kSamples, 1);
  return values.view(-1).slice(0, 0, values.numel(), step).to(at::kFloat).abs().mean();
}

/// Machines may round an initializer's functions differently, so the last digits do not count.
void require_same_weights(const std::vector<std::string>& names, const at::Tensor& magnitudes) {
  const at::Tensor leaders = magnitudes.clone();
  world().broadcast(leaders, 0).wait();
  const at::Tensor differing =
      at::isclose(magnitudes, leaders, 1e-5, 1e-9, /*equal_nan=*/true).logical_not().nonzero();
  const std::vector<std::string> found =
      world().exchange(differing.numel() > 0 ? names[differing[0].item<std::int64_t>()] : "");
  for (std::size_t rank = 0; rank < found.size(); ++rank) {
    if (found[rank].empty()) continue;
    fail(
        "Rank {} has other weights than rank 0, starting with {}. Give every node the same "
        "checkpoint.",
        rank, found[rank]);
  }
}

}  // namespace

class Sharding::State {
 public:
  State(ParameterSet& set, const ParallelOptions& chosen)
      : parameters(&set),
        options(chosen),
        agenda([this](const Errand& errand, bool is_own, const std::optional<Errand>& next) {
          perform(errand, is_own, next);
        }) {}

  [[nodiscard]] bool is_sharded() const { return options.mode != ParallelMode::kDdp; }
  [[nodiscard]] c10::Device device() const { return parameters->placement().device; }

  void plan() {
    std::vector<const JoinedParameters*> all;
    for (const JoinedParameters& joined : parameters->joined()) all.push_back(&joined);
    units = plan_units(*parameters, all, options, world().size());
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      for (const auto& [index, offset] : units[unit].members) places[all[index]] = {unit, offset};
    }
    awaited.resize(units.size());
    weights.emplace(units, device());
    gradients.emplace(units, device(), is_sharded());
  }

  void house(const Parameter& parameter, UnitPlace place) {
    Tenant& tenant = tenants[&parameter] = {.place = place};
    if (parameter.value.requires_grad()) {
      after_gradient(parameter.value, [this, &parameter] { receive_gradient(parameter); });
    }
    if (!is_sharded()) return;
    const std::int64_t size = units[place.unit].part_size;
    const std::int64_t start = place.offset - (size * world().rank());
    tenant.piece_offset = std::clamp<std::int64_t>(start, 0, size);
    tenant.piece = {
        .name = parameter.name,
        .shape = parameter.shape,
        .begin = std::clamp<std::int64_t>(-start, 0, parameter.size()),
        .values = weights->part(place.unit)
                      .slice(0, tenant.piece_offset,
                             std::clamp<std::int64_t>(start + parameter.size(), 0, size))
                      .detach(),
        .is_replicated = false};
  }

  void need(std::size_t unit) {
    if (weights->is_gathered(unit)) return;
    weights->release(units[unit].group);
    agenda.ask({Errand::Kind::kGather, static_cast<std::int64_t>(unit)});
  }

  void run_backward(const at::Tensor& loss, bool reduces) {
    reduces_early = reduces && (overlaps || is_sharded());
    std::ranges::fill(awaited, 0);
    for (auto& [parameter, tenant] : tenants) {
      tenant.is_awaited = parameter->value.requires_grad() && is_in_a_graph(parameter->value);
      awaited[tenant.place.unit] += tenant.is_awaited ? 1 : 0;
    }
    if (loss.defined()) loss.backward();
    if (!reduces) return;
    for (std::size_t unit = units.size(); unit-- > 0;) {
      if (gradients->has_unreduced(unit)) ask_to_reduce(unit);
    }
  }

  void hand_out_gradients() {
    for (const auto& [parameter, tenant] : tenants) {
      const at::Tensor& sum = gradients->sum(tenant.place.unit);
      if (!parameter->trainable || !sum.defined()) continue;
      if (is_sharded()) {
        const at::Tensor& values = tenant.piece.values;
        values.mutable_grad() = sum.narrow(0, tenant.piece_offset, values.numel());
      } else {
        parameter->value.mutable_grad() =
            sum.narrow(0, tenant.place.offset, parameter->size()).view(parameter->shape);
      }
    }
  }

  /// A rank without samples has not followed the batch, and rank 0 always has some.
  void share_batch_buffers() const {
    if (batch_buffers.empty()) return;
    std::vector<at::Tensor> values;
    std::vector<std::int64_t> sizes;
    sizes.reserve(batch_buffers.size());
    for (const Parameter* buffer : batch_buffers) {
      sizes.push_back(values.emplace_back(buffer->value.view(-1)).numel());
    }
    const at::Tensor together = at::cat(values);
    world().broadcast(together, 0).wait();
    if (!world().is_leader()) at::_foreach_copy_(values, together.split_with_sizes(sizes));
  }

  ParameterSet* parameters;
  ParallelOptions options;
  std::vector<Unit> units;
  std::unordered_map<const JoinedParameters*, UnitPlace> places;
  std::unordered_map<const Parameter*, Tenant> tenants;
  std::optional<WeightShards> weights;
  std::optional<GradientBuckets> gradients;
  /// Those that follow batches, if there are several ranks.
  std::vector<const Parameter*> batch_buffers;
  /// Of each allocation, while loading.
  std::vector<std::string> loaded_names;
  std::vector<at::Tensor> loaded_magnitudes;

  Agenda agenda;
  Routine forward;
  Routine accumulating_backward;
  Routine reducing_backward;

  bool is_in_pass = false;
  bool overlaps = true;
  bool reduces_early = false;
  /// By unit, how many of its tenants are awaited.
  std::vector<std::int64_t> awaited;
  /// What `sum_over_batch` is waiting to have summed.
  at::Tensor summand;

 private:
  void ask_to_reduce(std::size_t unit) {
    agenda.ask({Errand::Kind::kReduce, static_cast<std::int64_t>(unit)});
  }

  void receive_gradient(const Parameter& parameter) {
    if (!is_in_pass) return;
    Tenant& tenant = tenants.at(&parameter);
    const auto [unit, offset] = tenant.place;
    gradients->add(unit, offset, std::exchange(parameter.value.mutable_grad(), {}));
    if (std::exchange(tenant.is_awaited, false) && --awaited[unit] == 0 && reduces_early) {
      ask_to_reduce(unit);
    }
  }

  void perform(const Errand& errand, bool is_own, const std::optional<Errand>& next_gather) {
    const auto unit = static_cast<std::size_t>(errand.subject);
    if (errand.kind == Errand::Kind::kGather) {
      const bool looks_ahead = next_gather && applies(Speedup::kPrefetchWeights);
      weights->gather(
          unit, is_own,
          looks_ahead ? std::optional<std::size_t>(next_gather->subject) : std::nullopt);
    } else if (errand.kind == Errand::Kind::kSum) {
      const at::Tensor values =
          is_own ? summand : flat_tensor(errand.size, wide_type(device()), device()).zero_();
      world().all_reduce(values).wait();
    } else {
      // A whole gradient lives until its reduction has ended, so few may be under way.
      gradients->reduce(unit);
      if (is_sharded()) gradients->wait(overlaps ? 1 : 0);
    }
  }
};

Sharding::Sharding(ParameterSet& parameters, const ParallelOptions& options)
    : state_(std::make_unique<State>(parameters, options)) {}

Sharding::~Sharding() = default;

Sharding& Sharding::spread(ParameterSet& parameters, const ParallelOptions& options) {
  if (parameters.peers() != nullptr) fail("This model has already been spread over the ranks.");
  if (parameters.is_constant()) fail("A policy that was loaded for inference cannot be trained.");
  parameters.set_peers(std::unique_ptr<Sharding>(new Sharding(parameters, options)));
  auto& sharding = static_cast<Sharding&>(*parameters.peers());
  bool is_loaded = false;
  for (JoinedParameters& joined : parameters.joined()) {
    if (!joined.value.defined()) continue;
    sharding.adopt(joined);
    is_loaded = true;
  }
  if (is_loaded) sharding.finish_loading();
  return sharding;
}

Sharding& Sharding::of(ParameterSet& parameters) {
  if (parameters.peers() == nullptr) return spread(parameters, {});
  return dynamic_cast<Sharding&>(*parameters.peers());
}

ParallelMode Sharding::mode() const { return state_->options.mode; }

bool Sharding::is_idle() const { return !state_->is_sharded() && world().size() == 1; }

void Sharding::adopt(JoinedParameters& joined) {
  if (is_idle()) return;
  State& state = *state_;
  if (!state.weights) state.plan();
  if (world().size() > 1) {
    state.loaded_names.push_back(joined.parts.front()->name);
    state.loaded_magnitudes.push_back(sample_magnitude(joined.value));
    if (joined.parts.front()->follows_batches) state.batch_buffers.push_back(joined.parts.front());
  }
  const auto found = state.places.find(&joined);
  if (found == state.places.end()) return;
  UnitPlace place = found->second;
  if (state.is_sharded()) state.weights->adopt(place.unit, place.offset, joined);
  if (state.units[place.unit].is_lent) joined.lender = this;
  for (Parameter* part : joined.parts) {
    if (joined.lender != nullptr) part->lent_within = &joined;
    state.house(*part, place);
    place.offset += part->size();
  }
}

void Sharding::finish_loading() {
  State& state = *state_;
  if (state.loaded_names.empty()) return;
  std::vector<std::int64_t> sizes;
  sizes.reserve(state.units.size());
  for (const Unit& unit : state.units) sizes.push_back(unit.part_size);
  const auto digest = [](const auto& list) {
    return std::hash<std::string>{}(fmt::format("{}", list));
  };
  world().require_same("models", {{"tensor names", digest(state.loaded_names)},
                                  {"tensor sizes", digest(sizes)},
                                  {"precision", name_of(state.parameters->placement().precision)}});
  require_same_weights(std::exchange(state.loaded_names, {}),
                       at::stack(std::exchange(state.loaded_magnitudes, {})).cpu());
}

Piece Sharding::piece(const Parameter& parameter) const {
  if (const auto found = state_->tenants.find(&parameter);
      found != state_->tenants.end() && state_->is_sharded()) {
    return found->second.piece;
  }
  return {.name = parameter.name,
          .shape = parameter.shape,
          .values = parameter.value.detach().view(-1)};
}

std::vector<Piece> Sharding::pieces() const {
  std::vector<Piece> all;
  for (const Parameter& parameter : state_->parameters->all()) {
    if (parameter.value.defined()) all.push_back(piece(parameter));
  }
  return all;
}

void Sharding::publish_weights() {
  if (state_->is_sharded()) state_->weights->publish();
}

void Sharding::run_apart(const std::function<void()>& work) {
  if (mode() != ParallelMode::kFsdp) {
    work();
    return;
  }
  state_->agenda.run(nullptr, work);
  state_->weights->release();
}

// The two directions have scripts of their own, so that a detour in the forward pass, such as a
// miss in the feature cache, cannot change the order in which gradients are added up.
void Sharding::run_pass(const std::function<at::Tensor()>& forward, bool is_last) {
  State& state = *state_;
  const bool model_asks = mode() == ParallelMode::kFsdp || !state.batch_buffers.empty();
  const auto run = [&](std::string_view range_name, Routine& routine, bool asks, const auto& work) {
    const ProfileRange range(range_name);
    if (asks) {
      state.agenda.run(&routine, work);
    } else {
      work();
    }
  };
  state.overlaps = applies(Speedup::kOverlapReduce, !is_idle(), "there is only one rank");
  if (mode() != ParallelMode::kFsdp) {
    note_stepped_aside(Speedup::kPrefetchWeights, "only --parallel=fsdp gathers weights");
  }
  at::Tensor loss;
  state.is_in_pass = !is_idle();
  run(phase::kForward, state.forward, model_asks, [&] { loss = forward(); });
  const bool reduces = !is_idle() && (is_last || state.is_sharded());
  run(phase::kBackward, reduces ? state.reducing_backward : state.accumulating_backward,
      model_asks || reduces, [&] { state.run_backward(loss, reduces); });
  state.is_in_pass = false;
  if (is_idle()) return;
  state.weights->release();
  state.gradients->wait();
  if (is_last) state.hand_out_gradients();
}

at::Tensor Sharding::updated_tensor(const Parameter& parameter) const {
  const Piece own = piece(parameter);
  return own.is_replicated ? parameter.value : own.values;
}

std::vector<at::Tensor> Sharding::own_gradients() const {
  std::vector<at::Tensor> own;
  for (std::size_t unit = 0; unit < state_->units.size(); ++unit) {
    const at::Tensor& sum = state_->gradients->sum(unit);
    if (!sum.defined()) continue;
    const std::int64_t size = state_->units[unit].part_size;
    own.push_back(state_->is_sharded() ? sum : sum.narrow(0, size * world().rank(), size));
  }
  return own;
}

void Sharding::end_step() {
  if (is_idle()) return;
  state_->gradients->clear();
  publish_weights();
  state_->share_batch_buffers();
}

void Sharding::gather_each(const std::vector<const Parameter*>& parameters,
                           const std::function<at::Tensor(std::size_t)>& input,
                           const std::function<void(std::size_t, const at::Tensor&)>& use) const {
  const auto tenant_of = [&](std::size_t index) -> const Tenant& {
    return state_->tenants.at(parameters[index]);
  };
  std::map<std::size_t, std::vector<std::size_t>> by_unit;
  for (std::size_t i = 0; i < parameters.size(); ++i) by_unit[tenant_of(i).place.unit].push_back(i);
  for (const auto& [unit, indices] : by_unit) {
    const std::int64_t size = state_->units[unit].part_size;
    const at::Tensor whole = flat_tensor(size * world().size(), at::kFloat, state_->device());
    const at::Tensor own = whole.narrow(0, size * world().rank(), size).zero_();
    for (const std::size_t i : indices) {
      const at::Tensor values = input(i);
      own.narrow(0, tenant_of(i).piece_offset, values.numel()).copy_(values);
    }
    world().all_gather(whole, own).wait();
    for (const std::size_t i : indices) {
      const Tenant& tenant = tenant_of(i);
      if (tenant.piece.values.numel() == 0) continue;
      use(i, whole.narrow(0, tenant.place.offset, parameters[i]->size()).view(tenant.piece.shape));
    }
  }
}

at::Tensor Sharding::lend(const JoinedParameters& joined, WeightReader read) {
  State& state = *state_;
  const UnitPlace place = state.places.at(&joined);
  state.need(place.unit);
  at::Tensor weight = state.weights->whole(place.unit)
                          .narrow(0, place.offset, joined.value.numel())
                          .view(joined.value.sizes());
  if (state.units[place.unit].trains && at::GradMode::is_enabled()) {
    weight = standing_in_for(joined, weight);
  }
  const UndroppedWeight undropped(weight);
  // A table's gradient does not depend on the table.
  at::Tensor result = joined.role == WeightRole::kLookup || is_recomputing()
                          ? read(weight)
                          : with_prepared_backward([&] { return read(weight); },
                                                   [&state, place] { state.need(place.unit); });
  if (!state.agenda.is_running()) state.weights->release();
  return result;
}

bool Sharding::shares_batches() const {
  return state_->is_in_pass && !state_->batch_buffers.empty();
}

void Sharding::sum_over_batch(const Parameter& owner, const at::Tensor& values) {
  const std::vector<const Parameter*>& buffers = state_->batch_buffers;
  state_->summand = values;
  state_->agenda.ask(
      {Errand::Kind::kSum, std::ranges::find(buffers, &owner) - buffers.begin(), values.numel()});
  state_->summand.reset();
}

}  // namespace sinew
