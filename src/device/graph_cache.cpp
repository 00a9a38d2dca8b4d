#include "device/graph_cache.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <list>

#include "base/speedups.h"
#include "device/card.h"
#include "device/graph_constants.h"
#include "device/transfer.h"

namespace sinew {
namespace {

/// Each graph keeps its inputs and its list of kernels. Past this many, the least recently used one
/// goes.
constexpr std::size_t kMostGraphs = 32;
constexpr std::int64_t kBucketStep = 16;

using Signature = std::vector<std::int64_t>;

Signature signature_of(const GraphCall& call) {
  Signature signature{std::ssize(call.key)};
  signature.insert(signature.end(), call.key.begin(), call.key.end());
  for (const at::Tensor& input : call.inputs) {
    signature.push_back(input.defined() ? input.dim() : -1);
    if (!input.defined()) continue;
    signature.push_back(static_cast<std::int64_t>(input.scalar_type()));
    signature.insert(signature.end(), input.sizes().begin(), input.sizes().end());
  }
  return signature;
}

}  // namespace

/// A function's recorded work, with the memory that it reads and writes.
class RecordedGraph {
 public:
  RecordedGraph(Card& card, const GraphCall& call, const GraphCache::Function& function)
      : card_(&card), signature_(signature_of(call)) {
    for (const at::Tensor& input : call.inputs) {
      inputs_.push_back(
          input.defined() ? at::empty(input.sizes(), input.options().device(call.device)) : input);
    }
    fill_inputs(call);
    const GraphConstants::Use use(constants_);
    const auto rehearse = [&] {
      output_ = at::empty_like(function(inputs_), at::MemoryFormat::Contiguous);
    };
    replay_ = card.record(rehearse, [&] {
      constants_.close();
      output_.copy_(function(inputs_));
    });
  }

  [[nodiscard]] const Signature& signature() const { return signature_; }

  at::Tensor run(const GraphCall& call) {
    fill_inputs(call);
    replay_();
    return output_.cpu();
  }

 private:
  void fill_inputs(const GraphCall& call) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const at::Tensor& input = call.inputs[i];
      if (!input.defined()) continue;
      if (input.is_cpu() && applies(Speedup::kOverlapCopies)) {
        inputs_[i].copy_(card_->allocate_pinned(input.sizes(), input.scalar_type()).copy_(input),
                         /*non_blocking=*/true);
      } else {
        inputs_[i].copy_(input);
      }
    }
  }

  Card* card_;
  Signature signature_;
  std::vector<at::Tensor> inputs_;
  GraphConstants constants_;
  Card::Replay replay_;
  at::Tensor output_;
};

class GraphCache::Graphs {
 public:
  RecordedGraph& find_or_record(const GraphCall& call, const Function& function) {
    const auto found = std::ranges::find(recent_, signature_of(call), &RecordedGraph::signature);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return recent_.front();
    }
    if (recent_.size() == kMostGraphs) recent_.pop_back();
    return recent_.emplace_front(*card_of(call.device), call, function);
  }

 private:
  /// The most recently used first.
  std::list<RecordedGraph> recent_;
};

GraphCache::GraphCache() : graphs_(std::make_unique<Graphs>()) {}
GraphCache::~GraphCache() = default;

at::Tensor GraphCache::run(const GraphCall& call, const Function& function) {
  const at::NoGradGuard no_gradients;
  if (call.has_constant_weights && replays_graphs(call.device)) {
    note_applied(Speedup::kCudaGraphs);
    return graphs_->find_or_record(call, function).run(call);
  }
  std::vector<at::Tensor> inputs;
  inputs.reserve(call.inputs.size());
  for (const at::Tensor& input : call.inputs) inputs.push_back(to_device(input, call.device));
  return function(inputs).cpu();
}

bool replays_graphs(c10::Device device) {
  const Card* card = card_of(device);
  if (card == nullptr || !enabled(Speedup::kCudaGraphs)) return false;
  if (!card->properties().has_graphs) {
    note_stepped_aside(Speedup::kCudaGraphs, "Sinew records graphs only on NVIDIA's cards");
  }
  return card->properties().has_graphs;
}

std::int64_t bucket_length(std::int64_t length, std::int64_t limit) {
  return std::max(length, std::min(limit, (length + kBucketStep - 1) / kBucketStep * kBucketStep));
}

}  // namespace sinew
