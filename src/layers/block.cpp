#include "layers/block.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <memory>

namespace sinew {
namespace {

using torch::autograd::Node;
using torch::autograd::variable_list;

/// The nodes that one run of a block added to the graph. Autograd numbers nodes as it makes them
/// and runs the highest number first, so these run one after another. Which of them run depends on
/// which results were used, and is known only once the backward pass has begun.
class BlockBackward {
 public:
  BlockBackward(const BlockSet& blocks, const BlockInfo& block, std::uint64_t first_number,
                at::TensorList results)
      : blocks_(&blocks), block_(&block), first_number_(first_number) {
    std::vector<Node*> found;
    for (const at::Tensor& result : results) {
      if (result.defined()) found.push_back(result.grad_fn().get());
    }
    end_number_ = at::sequence_number::peek();
    while (!found.empty()) {
      Node* node = found.back();
      found.pop_back();
      if (node == nullptr || !is_own(*node) || std::ranges::count(nodes_, node) > 0) continue;
      nodes_.push_back(node);
      for (const auto& edge : node->next_edges()) found.push_back(edge.function.get());
    }
  }

  /// Valid until the results are dropped.
  [[nodiscard]] const std::vector<Node*>& nodes() const { return nodes_; }

  void before_node() {
    if (remaining_ > 0) return;
    remaining_ = std::ranges::count_if(nodes_, [this](Node* node) { return will_run(node); });
    blocks_->tell_before({.block = *block_, .pass = BlockPass::kBackward});
  }

  void after_node() {
    if (--remaining_ == 0) blocks_->tell_after({.block = *block_, .pass = BlockPass::kBackward});
  }

 private:
  [[nodiscard]] bool is_own(const Node& node) const {
    return node.sequence_nr() >= first_number_ && node.sequence_nr() < end_number_;
  }

  /// The node of an unused result may have gone, and another have taken its address.
  [[nodiscard]] bool will_run(Node* node) const {
    if (!torch::autograd::get_current_graph_task_nodes_in_graph()->contains(node)) return false;
    const auto& selection = *torch::autograd::get_current_graph_task_exec_info();
    const auto selected = selection.find(node);
    return is_own(*node) &&
           (selection.empty() || (selected != selection.end() && selected->second.needed_));
  }

  const BlockSet* blocks_;
  const BlockInfo* block_;
  std::uint64_t first_number_;
  std::uint64_t end_number_ = 0;
  std::vector<Node*> nodes_;
  std::int64_t remaining_ = 0;
};

struct BeforeNode final : torch::autograd::FunctionPreHook {
  explicit BeforeNode(std::shared_ptr<BlockBackward> shared) : pass(std::move(shared)) {}
  variable_list operator()(const variable_list& incoming) override {
    pass->before_node();
    return incoming;
  }
  std::shared_ptr<BlockBackward> pass;
};

struct AfterNode final : torch::autograd::FunctionPostHook {
  explicit AfterNode(std::shared_ptr<BlockBackward> shared) : pass(std::move(shared)) {}
  variable_list operator()(const variable_list& outgoing,
                           const variable_list& /*incoming*/) override {
    pass->after_node();
    return outgoing;
  }
  std::shared_ptr<BlockBackward> pass;
};

}  // namespace

ObservedRun::ObservedRun(const NamedBlock& block) : block_(&block) {
  block.set().tell_before({.block = block.info(), .pass = BlockPass::kForward});
  first_node_ = at::sequence_number::peek();
}

void ObservedRun::finish(at::TensorList results) const {
  const BlockSet& blocks = block_->set();
  if (!blocks.is_observed()) return;
  const auto pass = std::make_shared<BlockBackward>(blocks, block_->info(), first_node_, results);
  for (Node* node : pass->nodes()) {
    node->add_pre_hook(std::make_unique<BeforeNode>(pass));
    node->add_post_hook(std::make_unique<AfterNode>(pass));
  }
  blocks.tell_after({.block = block_->info(),
                     .pass = BlockPass::kForward,
                     .expects_backward = !pass->nodes().empty()});
}

}  // namespace sinew
