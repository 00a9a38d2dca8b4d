#include "layers/recomputation.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/work.h"

namespace sinew {
namespace {

using torch::autograd::SavedVariableHooks;

/// Ends a recomputation early. It is no error, so no handler of errors may catch it.
struct AllRestored {};

/// A tensor that the first run saved and dropped.
struct DroppedTensor {
  c10::DimVector sizes;
  at::ScalarType type = at::kFloat;
  at::Tensor restored;
};

/// One run of a block. The graph's nodes own it, so the block's inputs go with the last of them.
class DroppedRun {
 public:
  DroppedRun(const BlockSet& blocks, const BlockInfo& block, std::function<void()> again)
      : blocks_(&blocks), block_(&block), again_(std::move(again)) {}

  void add(const std::shared_ptr<DroppedTensor>& tensor) { dropped_.push_back(tensor); }
  void recompute();

  /// Takes what the second run saves, which comes in the order of the first.
  void restore(const at::Tensor& tensor) {
    if (const std::shared_ptr<DroppedTensor> dropped = dropped_.at(next_++).lock()) {
      TORCH_CHECK(tensor.sizes().equals(dropped->sizes) && tensor.scalar_type() == dropped->type,
                  "the block ", block_->name, " did not repeat itself when it was recomputed");
      dropped->restored = tensor.detach();
    }
    if (next_ == dropped_.size()) throw AllRestored();
  }

 private:
  const BlockSet* blocks_;
  const BlockInfo* block_;
  std::function<void()> again_;
  /// Those of nodes that have gone, since no result in use depends on them, have expired.
  std::vector<std::weak_ptr<DroppedTensor>> dropped_;
  std::size_t next_ = 0;
};

thread_local std::shared_ptr<DroppedRun> first_run;
thread_local DroppedRun* second_run = nullptr;
thread_local const c10::StorageImpl* undropped = nullptr;

bool is_undropped(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.storage().unsafeGetStorageImpl() == undropped;
}

void DroppedRun::recompute() {
  TORCH_CHECK(again_, "the block ", block_->name, " saved less when it was recomputed");
  while (dropped_.back().expired()) dropped_.pop_back();
  const BlockCall call{.block = *block_, .pass = BlockPass::kRecomputation};
  blocks_->tell_before(call);
  {
    const at::AutoGradMode records(/*enabled=*/true);
    const kernels::RepeatedWork uncounted;
    const auto end = c10::make_scope_exit([] { second_run = nullptr; });
    second_run = this;
    try {
      std::exchange(again_, nullptr)();
    } catch (const AllRestored&) {  // NOLINT(bugprone-empty-catch): the usual way out.
    }
  }
  blocks_->tell_after(call);
}

class DroppingHooks final : public SavedVariableHooks {
 public:
  explicit DroppingHooks(std::shared_ptr<DroppedRun> run) : run_(std::move(run)) {}

  void call_pack_hook(const at::Tensor& tensor) override {
    if (is_undropped(tensor)) {
      tensor_->restored = tensor.detach();
      return;
    }
    tensor_->sizes.assign(tensor.sizes().begin(), tensor.sizes().end());
    tensor_->type = tensor.scalar_type();
    run_->add(tensor_);
  }

  at::Tensor call_unpack_hook() override {
    while (!tensor_->restored.defined()) run_->recompute();
    return tensor_->restored;
  }

 private:
  std::shared_ptr<DroppedRun> run_;
  std::shared_ptr<DroppedTensor> tensor_ = std::make_shared<DroppedTensor>();
};

class RestoringHooks final : public SavedVariableHooks {
 public:
  void call_pack_hook(const at::Tensor& tensor) override {
    if (!is_undropped(tensor)) second_run->restore(tensor);
  }
  at::Tensor call_unpack_hook() override {
    TORCH_CHECK(false, "a recomputation has no backward pass of its own");
  }
};

/// LibTorch asks its default engine for the hooks of every tensor that is saved, and leaves
/// answering to Python's.
class HookingEngine final : public torch::autograd::Engine {
 public:
  static Engine& instance() {
    static HookingEngine engine;
    return engine;
  }

  /// Only the first engine to run in a process gets threads for cards, so this one runs nothing.
  torch::autograd::variable_list execute(const torch::autograd::edge_list& roots,
                                         const torch::autograd::variable_list& inputs,
                                         bool keep_graph, bool create_graph, bool accumulate_grad,
                                         const torch::autograd::edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad,
                                     outputs);
  }

  std::unique_ptr<SavedVariableHooks> get_default_saved_variable_hooks() override {
    if (first_run) return std::make_unique<DroppingHooks>(first_run);
    if (second_run != nullptr) return std::make_unique<RestoringHooks>();
    return nullptr;
  }
};

}  // namespace

DroppedActivations::DroppedActivations(const BlockSet& blocks, const BlockInfo& block,
                                       std::function<void()> again) {
  static std::once_flag is_installed;
  std::call_once(is_installed, torch::autograd::set_default_engine_stub, &HookingEngine::instance);
  TORCH_CHECK(!first_run && !is_recomputing(), "the block ", block.name, " runs within another");
  first_run = std::make_shared<DroppedRun>(blocks, block, std::move(again));
}

DroppedActivations::~DroppedActivations() { first_run.reset(); }

UndroppedWeight::UndroppedWeight(const at::Tensor& weight) {
  undropped = weight.storage().unsafeGetStorageImpl();
}

UndroppedWeight::~UndroppedWeight() { undropped = nullptr; }

bool is_recomputing() { return second_run != nullptr; }

}  // namespace sinew
