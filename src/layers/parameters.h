#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "batch/batch.h"
#include "device/placement.h"
#include "layers/block_set.h"

namespace sinew {

using Shape = std::vector<std::int64_t>;
using NamedShapes = std::map<std::string, Shape>;

/// Fills a float32 CPU tensor, for a model that starts without a checkpoint.
using Initializer = std::function<void(const at::Tensor&, Random&)>;
Initializer constant(double value);
/// Uniform around zero with this standard deviation.
Initializer spread(double deviation);

enum class Presence : std::uint8_t {
  kRead,
  /// No output depends on it. Training carries it along, and inference does not load it.
  kUnread,
  /// As kUnread, but too large to carry: never loaded, and a checkpoint may lack it.
  kListed,
};

struct JoinedParameters;
class Peers;

/// Computes something from a weight. It must keep no reference to the weight, other than
/// autograd's, and read no second one that may be lent.
using WeightReader = c10::function_ref<at::Tensor(const at::Tensor& weight)>;

/// The kind of module that a weight belongs to, where LoRA can adapt it.
enum class Adaptable : std::uint8_t { kNo, kLinear, kConvolution, kAttention };

struct Parameter;

/// A weight that is adapted acts as itself plus `scale * up @ down`.
struct LowRankUpdate {
  /// [rank, inputs...], or null for no update.
  const Parameter* down = nullptr;
  /// [outputs, rank, 1...].
  const Parameter* up = nullptr;
  double scale = 1;
};

/// A parameter's number in the optimizer's file.
struct OptimizerPosition {
  std::int64_t in_groups = 0;
  std::int64_t in_one_list = 0;
};

struct Parameter {
  /// As in the checkpoint.
  std::string name;
  Shape shape;
  Initializer initializer;
  Presence presence = Presence::kRead;
  bool trainable = true;
  /// A matrix between two hidden states: the kind that Muon updates.
  bool hidden = false;
  /// Undefined until loaded, and for inference also where a layer has taken it.
  at::Tensor value;
  /// A PyTorch buffer, such as a norm's running mean: saved, but no optimizer knows of it.
  bool is_buffer = false;
  /// Its optimizer group. Groups take their positions in the optimizer's file one after another.
  int group = 0;
  /// Its learning rate, as a multiple of the optimizer's.
  double lr_scale = 1;
  /// A type that holds what `load` will be given exactly: the checkpoint's, if that is known.
  at::ScalarType stored_type = at::kFloat;
  /// Whether the reference's loss depends on it at all. If not, no adapter of it trains either.
  bool gets_gradient = true;
  /// Whether the run's checkpoints hold it. If not, it is frozen, and may be held in a narrow type.
  bool is_saved = true;
  /// Whether it starts from its initializer even though the others come from a checkpoint.
  bool is_new = false;
  Adaptable adaptable = Adaptable::kNo;
  LowRankUpdate update;
  /// Unset where the order of declaration gives it.
  std::optional<OptimizerPosition> position;

  /// A buffer that training passes change, such as a batch norm's running mean.
  bool follows_batches = false;
  /// Set while ranks share it out. `value` is then only a handle for autograd, all NaN.
  const JoinedParameters* lent_within = nullptr;

  [[nodiscard]] std::int64_t size() const;
  /// `read(value)`, also for one that is lent.
  at::Tensor use(WeightReader read) const;  // NOLINT(modernize-use-nodiscard)
};

/// What a layer does with a value, which decides the type that it is held in for inference.
enum class WeightRole : std::uint8_t {
  /// Float32.
  kPlain,
  /// An operand or bias of a product in the placement's precision, so it may be bf16 or fp16.
  kProduct,
  /// A table whose rows are widened after they are looked up, so it may have 16 bits: in fp32 only
  /// if it is stored so.
  kLookup,
};

/// Parameters that lie one after another along their first axis, in one allocation.
struct JoinedParameters {
  std::vector<Parameter*> parts;
  at::Tensor value;
  /// For inference, offered the loaded value as float32 on the CPU, in memory that is reused
  /// afterwards. If it returns true, the set does not keep the value.
  std::function<bool(const at::Tensor&)> take;
  WeightRole role = WeightRole::kPlain;
  /// Whether `take` would rather have the value in its stored type.
  bool takes_stored_type = false;
  /// Whether its layer reads it only through `Parameter::use` or `lender`, so that ranks may share
  /// it out.
  bool is_lendable = false;
  /// Set while they do. `value` is then as `Parameter::lent_within` says.
  Peers* lender = nullptr;
};

/// The other ranks that train a model, as far as layers need to know of them.
class Peers {
 public:
  Peers() = default;
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  virtual ~Peers() = default;

  /// Called with each allocation as soon as it is loaded, and then once after the last.
  virtual void adopt(JoinedParameters& joined) = 0;
  virtual void finish_loading() = 0;
  /// `read` of the whole value, which is gathered for it and again for its backward pass. It may
  /// come in a 16-bit type, where its role allows that and no number changes.
  virtual at::Tensor lend(const JoinedParameters& joined, WeightReader read) = 0;
  /// Whether the batch of the pass under way is divided over ranks.
  [[nodiscard]] virtual bool shares_batches() const = 0;
  /// Sums float64 `values` in place over the ranks that have a share of it.
  virtual void sum_over_batch(const Parameter& owner, const at::Tensor& values) = 0;
};

enum class WeightUse : std::uint8_t { kInference, kTraining };

/// The type that a value is held in for training: float32, but for a matrix or a table that is not
/// saved. That has the precision's type, or in fp32 the type that it is stored in.
at::ScalarType training_type(const JoinedParameters& joined, const Placement& placement);

/// A model's parameters, in PyTorch's order. Layers declare theirs when they are constructed, which
/// allocates nothing, so a model can be checked and sized before any weight is read.
class ParameterSet {
 public:
  ParameterSet() = default;
  ParameterSet(const ParameterSet&) = delete;
  ParameterSet& operator=(const ParameterSet&) = delete;

  /// The reference stays valid as long as the set.
  Parameter& declare(std::string name, Shape shape, Initializer initializer);
  JoinedParameters& join(std::vector<Parameter*> parts);

  /// Stops training every parameter whose name starts with `prefix`.
  void freeze(std::string_view prefix);
  /// As `freeze`, for parameters that get no gradient in the reference.
  void cut_off(std::string_view prefix);

  /// Fails with a list of every tensor of `source` that is missing, extra or misshapen.
  void check(const NamedShapes& stored, std::string_view source) const;

  /// Where `load` puts the values, and how layers compute with them. Call it before loading.
  void place(const Placement& placement) { placement_ = placement; }
  [[nodiscard]] const Placement& placement() const { return placement_; }

  /// The device's memory that `load` takes and, in training, the gradients and optimizer state.
  [[nodiscard]] std::int64_t bytes_needed(WeightUse use) const;

  /// Allocates the parameters in the order in which they were joined, then the others, and has
  /// `fill` write each into a CPU tensor of any floating type.
  using Fill = std::function<void(const Parameter&, const at::Tensor& destination)>;
  void load(const Fill& fill, WeightUse use);
  /// `load` from the initializers. Each draws from a stream of its own, named after it.
  void initialize(std::uint64_t seed, WeightUse use);

  [[nodiscard]] const std::deque<Parameter>& all() const { return parameters_; }
  [[nodiscard]] std::deque<Parameter>& all() { return parameters_; }
  /// Whether the values can no longer change, so that what follows from them may be kept.
  [[nodiscard]] bool is_constant() const { return use_ == WeightUse::kInference; }
  /// The loaded values by name. Fails for a set that was loaded for inference.
  [[nodiscard]] NamedTensors values() const;

  /// The allocations. Until `load`, those that `join` was not told of are missing.
  [[nodiscard]] const std::deque<JoinedParameters>& joined() const { return joined_; }
  [[nodiscard]] std::deque<JoinedParameters>& joined() { return joined_; }
  /// The name prefixes of the model's blocks, in the order in which they were made.
  [[nodiscard]] std::vector<std::string> blocks() const { return block_set_.names(); }
  const BlockInfo& add_block(std::string prefix) { return block_set_.declare(std::move(prefix)); }
  /// The same blocks, to observe them or to have them recomputed.
  [[nodiscard]] BlockSet& block_set() { return block_set_; }
  /// Null until a trainer spreads the set over ranks.
  [[nodiscard]] Peers* peers() const { return peers_.get(); }
  void set_peers(std::unique_ptr<Peers> peers) { peers_ = std::move(peers); }

 private:
  std::deque<Parameter> parameters_;
  std::deque<JoinedParameters> joined_;
  WeightUse use_ = WeightUse::kTraining;
  Placement placement_;
  BlockSet block_set_;
  std::unique_ptr<Peers> peers_;
};

/// Where a layer declares its parameters: a set, a name prefix and a default presence.
class Scope {
 public:
  explicit Scope(ParameterSet& set) : set_(&set) {}

  Scope operator/(std::string_view name) const;
  Scope operator/(std::int64_t index) const { return *this / std::to_string(index); }
  /// The same place, for parameters on which no output depends if `is_unread`.
  [[nodiscard]] Scope unread_if(bool is_unread) const;

  [[nodiscard]] Parameter& declare(std::string_view name, Shape shape,
                                   Initializer initializer) const;
  /// A table in the role `kLookup`. Read it through `Parameter::use`.
  [[nodiscard]] Parameter& declare_lookup(std::string_view name, Shape shape,
                                          Initializer initializer) const;
  // NOLINTNEXTLINE(modernize-use-nodiscard): a buffer may be declared only to be carried along.
  Parameter& declare_buffer(std::string_view name, Shape shape, Initializer initializer) const;
  [[nodiscard]] ParameterSet& set() const { return *set_; }
  /// Ends in a dot, unless it is empty.
  [[nodiscard]] const std::string& prefix() const { return prefix_; }

 private:
  ParameterSet* set_;
  std::string prefix_;
  Presence presence_ = Presence::kRead;
};

}  // namespace sinew
