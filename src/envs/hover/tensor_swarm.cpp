// The task as tensor operations: each field of a drone is a tensor with a value for every drone.

#include <ATen/ATen.h>

#include <array>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "base/speedups.h"
#include "device/card.h"
#include "device/graph_cache.h"
#include "envs/hover/swarm.h"

namespace sinew::hover {
namespace tensors {
namespace {

using Real = at::Tensor;
using Mask = at::Tensor;
/// int64, since tensors have little arithmetic without a sign.
using Word = at::Tensor;

using at::abs;
using at::atan2;
using at::exp;
using at::log;
using at::sqrt;

Mask operator&&(const Mask& a, const Mask& b) { return a & b; }
Mask operator||(const Mask& a, const Mask& b) { return a | b; }
Mask operator!(const Mask& a) { return ~a; }

std::array<Real, 2> sine_and_cosine(const Real& angle) { return {angle.sin(), angle.cos()}; }
Real clipped(const Real& value) { return value.clamp(-1, 1); }
Mask is_finite(const Real& value) { return value.abs() < std::numeric_limits<float>::infinity(); }

Real select(const Mask& mask, const Real& yes, const Real& no) { return at::where(mask, yes, no); }
Real select(const Mask& mask, float yes, const Real& no) { return no.masked_fill(mask, yes); }
Real one_where(const Mask& mask) { return mask.to(at::kFloat); }
/// To know would be to wait for the device.
bool may_be_any(const Mask& /*mask*/) { return true; }

constexpr std::int64_t kWordBits = 0xFFFFFFFF;
Word plus(const Word& word, std::int64_t addend) { return (word + addend) & kWordBits; }
Word times(const Word& word, std::int64_t factor) { return (word * factor) & kWordBits; }
Word shifted(const Word& word, int bits) { return word.bitwise_right_shift(bits); }
Real to_real(const Word& word) { return word.to(at::kFloat); }

#include "envs/hover/task-inl.h"

template <std::size_t Count>
std::array<Real, Count> rows_of(const at::Tensor& table) {
  std::array<Real, Count> rows;
  for (std::size_t i = 0; i < Count; ++i) rows[i] = table[static_cast<std::int64_t>(i)];
  return rows;
}

class TensorSwarm final : public VectorEnv {
 public:
  TensorSwarm(const Settings& settings, const VectorEnvRequest& request) : settings_(settings) {
    const at::TensorOptions floats = at::device(request.device).dtype(at::kFloat);
    reals_ = at::empty({real_count(settings), request.count}, floats);
    words_ = at::empty({kWordCount, request.count}, floats.dtype(at::kLong));
    tally_ = at::zeros({std::ssize(kSumNames), request.count}, floats);
    actions_ = at::zeros({request.count, kActionSize}, floats);
    results_ = at::empty({kObservationSize + 3, request.count}, floats);
    const SavedDrones start = SavedDrones::at_start(settings, request);
    load(start);
    if (replays_graphs(request.device)) {
      // A step is hundreds of small operations, whose launches would take far longer than they do.
      note_applied(Speedup::kCudaGraphs);
      advance_ = card_of(request.device)->record(advance_, advance_);
      load(start);
      tally_.zero_();
    }
  }

  void observe(const at::Tensor& observations) override {
    observations.copy_(at::stack(observation_of(drones(), settings_), 1));
  }

  void step(const at::Tensor& actions, const Transition& result) override {
    actions_.copy_(actions.detach());
    advance_();
    result.observations.copy_(results_.slice(0, 0, kObservationSize).t());
    result.rewards.copy_(results_[kObservationSize]);
    result.ended.copy_(results_[kObservationSize + 1]);
    result.truncated.copy_(results_[kObservationSize + 2]);
  }

  EpisodeSums take_episode_sums() override {
    const at::Tensor values = tally_.cpu().sum(1, /*keepdim=*/false, at::kDouble);
    tally_.zero_();
    EpisodeSums sums;
    for (std::size_t i = 0; i < kSumNames.size(); ++i) {
      sums[kSumNames[i]] = values.const_data_ptr<double>()[i];
    }
    return sums;
  }

  [[nodiscard]] NamedTensors state() const override {
    const auto by_drone = [](const at::Tensor& table) {
      return table.cpu().t().clone(at::MemoryFormat::Contiguous);
    };
    return SavedDrones{.reals = by_drone(reals_), .words = by_drone(words_)}.named();
  }

  void restore(const NamedTensors& state) override {
    load(SavedDrones::from(state, settings_, tally_.size(1)));
  }

 private:
  void load(const SavedDrones& saved) {
    reals_.copy_(saved.reals.t());
    words_.copy_(saved.words.t());
  }

  /// One step, in place.
  void advance() {
    Drone now = drones();
    Tally tally = rows_of<kSumNames.size()>(tally_);
    const Events events = fly_on(now, tally, rows_of<kActionSize>(actions_.t()), settings_);
    const Observation observation = observation_of(now, settings_);
    std::vector<Real> results(observation.begin(), observation.end());
    results.insert(results.end(), {events.reward, one_where(events.ended),
                                   one_where(events.ended && !events.crashed)});
    results_.copy_(at::stack(results));
    tally_.copy_(at::stack(tally));
    keep(now);
  }

  /// Views of the tables' rows.
  [[nodiscard]] Drone drones() const {
    Drone views;
    for_each_real(views, settings_,
                  [this, row = 0](Real& field) mutable { field = reals_[row++]; });
    for_each_word(views, [this, row = 0](Word& field) mutable { field = words_[row++]; });
    return views;
  }

  void keep(const Drone& now) {
    std::vector<Real> reals;
    std::vector<Word> words;
    for_each_real(now, settings_, [&](const Real& field) { reals.push_back(field); });
    for_each_word(now, [&](const Word& field) { words.push_back(field); });
    reals_.copy_(at::stack(reals));
    words_.copy_(at::stack(words));
  }

  Settings settings_;
  /// [N, kActionSize].
  at::Tensor actions_;
  /// Each has a row for each field, and a column for each drone.
  at::Tensor reals_;
  at::Tensor words_;
  at::Tensor tally_;
  /// The observation, and then the rest of a `Transition`.
  at::Tensor results_;
  Card::Replay advance_ = [this] { advance(); };
};

}  // namespace
}  // namespace tensors

std::unique_ptr<VectorEnv> make_tensor_swarm(const Settings& settings,
                                             const VectorEnvRequest& request) {
  note_stepped_aside(Speedup::kVectorPhysics, "the drones are tensors on a card");
  return std::make_unique<tensors::TensorSwarm>(settings, request);
}

}  // namespace sinew::hover
