// One key head of one sequence at a time: its visible keys and values are gathered into the
// thread's scratch memory, and blocks of queries run against them. Scores are held as
// [key, query], so that the softmax needs no sum across a vector and no key is padded or
// transposed. The backward pass computes them again.

#include "kernels/fused_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

using simd::Input;
using simd::Matrix;
using simd::Output;

/// A source of keys. Its keys and values are inputs 1 + 2 * source and 2 + 2 * source.
constexpr std::size_t kOwn = 0;
constexpr std::size_t kContext = 1;

struct KeyRun {
  std::size_t source;
  Range rows;
};

/// Which keys each sequence sees, and which queries see them.
struct AttentionPlan {
  std::vector<std::int64_t> starts;
  std::vector<std::vector<KeyRun>> visible;
  /// This many consecutive sequences share a context.
  std::int64_t sharing = 1;
  std::int64_t most_keys = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_dim = 0;
  bool causal = false;
  /// Every own key is visible, so a block's later keys are the last ones, and can be left out.
  bool is_mask_free = false;

  [[nodiscard]] std::int64_t sequences() const { return std::ssize(visible); }
  [[nodiscard]] std::int64_t threads() const {
    return threads_for(starts.back() * heads * most_keys * (2 + (head_dim / 8)));
  }
};

void append_visible(const Sequences& sequences, std::int64_t index, std::size_t source,
                    std::vector<KeyRun>& runs) {
  const bool* valid = sequences.valid.defined() ? sequences.valid.const_data_ptr<bool>() : nullptr;
  const std::int64_t end = sequences.starts[index + 1];
  for (std::int64_t row = sequences.starts[index]; row < end;) {
    const std::int64_t stop =
        valid == nullptr ? end : std::find(valid + row, valid + end, false) - valid;
    if (stop > row) runs.push_back({source, {row, stop}});
    row = stop + 1;
  }
}

Sequences readable(const Sequences& sequences) {
  return {sequences.starts,
          sequences.valid.defined() ? sequences.valid.cpu().contiguous() : sequences.valid};
}

AttentionPlan plan_attention(const at::Tensor& queries, const AttentionKeys& seen) {
  const Sequences own_rows = readable(*seen.sequences);
  const Sequences context_rows =
      seen.context == nullptr ? Sequences{} : readable(seen.context->sequences);
  AttentionPlan plan{
      .starts = own_rows.starts,
      .sharing = seen.context == nullptr ? 1 : own_rows.count() / context_rows.count(),
      .heads = queries.size(1),
      .key_heads = seen.first().keys.size(1),
      .head_dim = queries.size(2),
      .causal = seen.causal,
      .is_mask_free = seen.is_mask_free && applies(Speedup::kMaskFreeAttention)};
  for (std::int64_t i = 0; i < own_rows.count(); ++i) {
    std::vector<KeyRun>& runs = plan.visible.emplace_back();
    if (seen.context != nullptr) append_visible(context_rows, i / plan.sharing, kContext, runs);
    if (seen.own != nullptr) append_visible(own_rows, i, kOwn, runs);
    std::int64_t keys = 0;
    for (const KeyRun& run : runs) keys += run.rows.size();
    plan.most_keys = std::max(plan.most_keys, keys);
  }
  return plan;
}

/// Queries that are equally far apart, and so are their results.
struct QueryBlock {
  std::int64_t sequence;
  std::int64_t key_head;
  std::int64_t token;
  std::int64_t head;
  std::int64_t count;
};

/// The five inputs, or their gradients, as rows of tokens.
template <class Rows>
using OperandRows = std::array<Rows, 5>;

/// One thread's attention. With one key head, every query head of a token is a row of its own, and
/// tensors of queries must be contiguous. Otherwise each query head is taken in turn.
class AttentionWorker {
 public:
  AttentionWorker(const AttentionPlan& plan, const Tensors& inputs)
      : loops_(*simd::loops()),
        plan_(plan),
        dim_(plan.head_dim),
        scale_(1 / std::sqrt(static_cast<float>(dim_))) {
    std::ranges::transform(inputs, inputs_.begin(), input_rows);
    const std::int64_t wide = spread_stride(dim_);
    const std::int64_t across = spread_stride(block_size());
    const std::array<std::pair<Output*, simd::Extent>, 9> buffers{{
        {&keys_, {plan.most_keys, wide}},
        {&values_, {plan.most_keys, wide}},
        {&weights_, {plan.most_keys, across}},
        {&shares_, {1, across}},
        {&turned_, {dim_, across}},
        {&block_, {block_size(), wide}},
        {&grad_weights_, {plan.most_keys, across}},
        {&grad_keys_, {plan.most_keys, wide}},
        {&grad_values_, {plan.most_keys, wide}},
    }};
    std::int64_t total = 0;
    for (const auto& [buffer, extent] : buffers) total += extent.rows * extent.columns;
    float* memory = thread_scratch(total);
    for (const auto& [buffer, extent] : buffers) {
      *buffer = {memory, extent.columns};
      memory += extent.rows * extent.columns;
    }
  }

  static std::int64_t block_size() {
    return std::max<std::int64_t>(32, simd::loops()->panel_width);
  }

  template <class Visit>
  static void for_each_block(const AttentionPlan& plan, std::int64_t sequence,
                             std::int64_t key_head, std::int64_t size, const Visit& visit) {
    const std::int64_t first = plan.starts[sequence];
    const std::int64_t tokens = plan.starts[sequence + 1] - first;
    if (plan.key_heads == 1) {
      for (std::int64_t row = 0; row < tokens * plan.heads; row += size) {
        visit(QueryBlock{sequence, 0, first, row, std::min(size, (tokens * plan.heads) - row)});
      }
      return;
    }
    const std::int64_t group = plan.heads / plan.key_heads;
    for (std::int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (std::int64_t row = 0; row < tokens; row += size) {
        visit(QueryBlock{sequence, key_head, first + row, head, std::min(size, tokens - row)});
      }
    }
  }

  void forward(const QueryBlock& block, Output result) {
    gather(block.sequence, block.key_head);
    weigh(block);
    mix(block, weights_, values_, rows_of(block, result));
    if (count_ > 0) loops_.scale_rows({block.count, dim_}, shares_.data, rows_of(block, result));
  }

  /// Writes the gradient of the queries, and adds to those of the keys and values. Null is skipped.
  void backward(std::int64_t sequence, std::int64_t key_head, Input grad,
                const OperandRows<Output>& gradients) {
    gather(sequence, key_head);
    const Range learning = keys_with_gradient(sequence, gradients);
    bool first = true;
    for_each_block(plan_, sequence, key_head, block_size(), [&](const QueryBlock& block) {
      const Input incoming = rows_of(block, grad);
      weigh(block);
      against(values_, incoming, block.count, grad_weights_);
      loops_.softmax_backward({reach_, block.count}, scale_, weights_, shares_.data, grad_weights_);
      if (gradients[0].data != nullptr) {
        mix(block, grad_weights_, keys_, rows_of(block, gradients[0]));
      }
      collect(learning, weights_, incoming, block.count, grad_values_, first);
      collect(learning, grad_weights_, rows_of(block, inputs_[0]), block.count, grad_keys_, first);
      first = false;
    });
    if (first) return;
    std::int64_t key = 0;
    for (const auto& [source, rows] : plan_.visible[sequence]) {
      const simd::Extent extent{rows.size(), dim_};
      if (gradients[1 + (2 * source)].data != nullptr) {
        loops_.add(extent, grad_keys_.from(key),
                   gradients[1 + (2 * source)].from(rows.begin, key_head * dim_));
        loops_.add(extent, grad_values_.from(key),
                   gradients[2 + (2 * source)].from(rows.begin, key_head * dim_));
      }
      key += rows.size();
    }
  }

 private:
  template <class Rows>
  [[nodiscard]] Rows rows_of(const QueryBlock& block, Rows tokens) const {
    return {tokens[block.token] + (block.head * dim_), plan_.key_heads == 1 ? dim_ : tokens.stride};
  }

  /// Among the gathered keys, where the context's come first.
  [[nodiscard]] Range keys_with_gradient(std::int64_t sequence,
                                         const OperandRows<Output>& gradients) const {
    std::int64_t of_context = 0;
    for (const auto& [source, rows] : plan_.visible[sequence]) {
      if (source == kContext) of_context += rows.size();
    }
    return {gradients[1 + (2 * kContext)].data == nullptr ? of_context : 0,
            gradients[1 + (2 * kOwn)].data == nullptr ? of_context : count_};
  }

  void gather(std::int64_t sequence, std::int64_t key_head) {
    if (std::exchange(gathered_, {sequence, key_head}) == std::pair(sequence, key_head)) return;
    count_ = 0;
    for (const auto& [source, rows] : plan_.visible[sequence]) {
      const simd::Extent extent{rows.size(), dim_};
      loops_.copy(extent, inputs_[1 + (2 * source)].from(rows.begin, key_head * dim_),
                  keys_.from(count_));
      loops_.copy(extent, inputs_[2 + (2 * source)].from(rows.begin, key_head * dim_),
                  values_.from(count_));
      count_ += rows.size();
    }
  }

  /// scores [key, query] = per_key [key, D] per_query [query, D]^T.
  void against(Input per_key, Input per_query, std::int64_t queries, Output scores) {
    const std::int64_t padded = round_up(queries, loops_.lanes);
    loops_.transpose({queries, dim_}, per_query, turned_);
    for (std::int64_t i = 0; i < dim_ && queries < padded; ++i) {
      std::fill(turned_[i] + queries, turned_[i] + padded, 0.0F);
    }
    loops_.multiply({.extent = {reach_, padded},
                     .depth = dim_,
                     .a = Matrix::of(per_key),
                     .b = turned_,
                     .b_panel_stride = loops_.panel_width,
                     .c = scores});
  }

  /// Hides from each query the keys of its sequence that come after it.
  void hide_later_keys(const QueryBlock& block) {
    constexpr float kHidden = -1e37F;
    const std::int64_t per_token = plan_.key_heads == 1 ? plan_.heads : 1;
    const std::int64_t skipped = plan_.key_heads == 1 ? block.head : 0;
    std::int64_t key = 0;
    for (const auto& [source, rows] : plan_.visible[block.sequence]) {
      for (std::int64_t row = rows.begin;
           source == kOwn && row < std::min(rows.end, rows.begin + reach_ - key); ++row) {
        const std::int64_t earlier = ((row - block.token) * per_token) - skipped;
        std::fill_n(weights_[key + row - rows.begin], std::min(earlier, block.count), kHidden);
      }
      key += rows.size();
    }
  }

  /// The number of keys at the end of its sequence that no query of the block sees.
  [[nodiscard]] std::int64_t keys_after(const QueryBlock& block) const {
    const std::int64_t last = plan_.key_heads == 1
                                  ? block.token + ((block.head + block.count - 1) / plan_.heads)
                                  : block.token + block.count - 1;
    return plan_.starts[block.sequence + 1] - last - 1;
  }

  void weigh(const QueryBlock& block) {
    reach_ = plan_.is_mask_free ? count_ - keys_after(block) : count_;
    if (count_ == 0) return;
    against(keys_, rows_of(block, inputs_[0]), block.count, weights_);
    if (plan_.causal) hide_later_keys(block);
    loops_.softmax({reach_, block.count}, scale_, weights_, shares_.data);
  }

  /// per_query [query, D] = weights [key, query]^T per_key [key, D].
  void mix(const QueryBlock& block, Input weights, Input per_key, Output per_query) const {
    constexpr std::int64_t kKeysInCache = 128;
    for (std::int64_t key = 0; key == 0 || key < reach_; key += kKeysInCache) {
      loops_.multiply({.extent = {block.count, dim_},
                       .depth = std::min(kKeysInCache, reach_ - key),
                       .a = Matrix::of(weights.from(key)).transposed(),
                       .b = per_key.from(key),
                       .b_panel_stride = loops_.panel_width,
                       .c = per_query,
                       .start = key == 0 ? Input{} : Input(per_query)});
    }
  }

  /// per_key [key, D] += weights [key, query] per_query [query, D], from zero if `first`.
  void collect(Range keys, Input weights, Input per_query, std::int64_t queries, Output per_key,
               bool first) {
    for (std::int64_t key = std::max(reach_, keys.begin); first && key < keys.end; ++key) {
      std::fill_n(per_key[key], round_up(dim_, loops_.lanes), 0.0F);
    }
    keys.end = std::min(keys.end, reach_);
    if (keys.size() <= 0) return;
    weights = weights.from(keys.begin);
    per_key = per_key.from(keys.begin);
    if (dim_ % loops_.lanes != 0) {
      loops_.copy({queries, dim_}, per_query, block_);
      per_query = block_;
    }
    loops_.multiply({.extent = {keys.size(), round_up(dim_, loops_.lanes)},
                     .depth = queries,
                     .a = Matrix::of(weights),
                     .b = per_query,
                     .b_panel_stride = loops_.panel_width,
                     .c = per_key,
                     .start = first ? Input{} : Input(per_key)});
  }

  const simd::Loops& loops_;
  const AttentionPlan& plan_;
  std::int64_t dim_;
  float scale_;
  OperandRows<Input> inputs_;
  std::pair<std::int64_t, std::int64_t> gathered_{-1, -1};
  /// Of the keys gathered.
  std::int64_t count_ = 0;
  /// Of those that the present block works on: the first so many.
  std::int64_t reach_ = 0;
  Output keys_;
  Output values_;
  Output weights_;
  Output shares_;
  Output turned_;
  Output block_;
  Output grad_weights_;
  Output grad_keys_;
  Output grad_values_;
};

at::Tensor attention_forward(const AttentionPlan& plan, const Tensors& inputs) {
  at::Tensor result = allocate({plan.starts.back(), plan.heads * plan.head_dim});
  std::vector<QueryBlock> blocks;
  const std::int64_t size = AttentionWorker::block_size();
  for (std::int64_t sequence = 0; sequence < plan.sequences(); ++sequence) {
    for (std::int64_t key_head = 0; key_head < plan.key_heads; ++key_head) {
      AttentionWorker::for_each_block(plan, sequence, key_head, size,
                                      [&](const QueryBlock& block) { blocks.push_back(block); });
    }
  }
  // A part should be long enough to repay gathering its keys.
  constexpr std::int64_t kBlocksPerPart = 16;
  const std::int64_t threads = std::min(plan.threads(), std::ssize(blocks));
  const std::int64_t parts =
      threads > 1 ? std::max(threads, std::min(16 * threads, std::ssize(blocks) / kBlocksPerPart))
                  : threads;
  const Output rows = output_rows(result);
  for_each_in_turn(parts, threads, [&](std::int64_t part) {
    AttentionWorker worker(plan, inputs);
    const Range share = share_of(std::ssize(blocks), part, parts);
    for (std::int64_t i = share.begin; i < share.end; ++i) worker.forward(blocks[i], rows);
  });
  return result;
}

/// A thread takes a key head of all the sequences that share a context, so no two add to one row.
Tensors attention_backward(const AttentionPlan& plan, const at::Tensor& grad,
                           const Tensors& inputs) {
  const at::Tensor dense_grad = grad.contiguous();
  Tensors gradients(inputs.size());
  if (inputs[0].requires_grad()) gradients[0] = allocate(inputs[0].sizes());
  for (std::size_t i = 1; i < inputs.size(); i += 2) {
    if (!inputs[i].requires_grad() && !inputs[i + 1].requires_grad()) continue;
    gradients[i] = allocate_zeros(inputs[i].sizes());
    gradients[i + 1] = allocate_zeros(inputs[i].sizes());
  }
  OperandRows<Output> rows;
  std::ranges::transform(gradients, rows.begin(), output_rows);
  const Input incoming = input_rows(dense_grad);
  const std::int64_t units = plan.sequences() / plan.sharing * plan.key_heads;
  const std::int64_t parts = std::min(plan.threads(), units);
  for_each_part(parts, [&](std::int64_t part) {
    AttentionWorker worker(plan, inputs);
    const Range share = share_of(units, part, parts);
    for (std::int64_t unit = share.begin; unit < share.end; ++unit) {
      const std::int64_t first = unit / plan.key_heads * plan.sharing;
      for (std::int64_t sequence = first; sequence < first + plan.sharing; ++sequence) {
        worker.backward(sequence, unit % plan.key_heads, incoming, rows);
      }
    }
  });
  return gradients;
}

}  // namespace

at::Tensor fused_attention(const at::Tensor& queries, const AttentionKeys& keys) {
  Tensors inputs{keys.first().keys.size(1) == 1 ? queries.contiguous() : with_dense_rows(queries)};
  for (const KeyValues* source : {keys.own, keys.context}) {
    inputs.push_back(source == nullptr ? at::Tensor() : with_dense_rows(source->keys));
    inputs.push_back(source == nullptr ? at::Tensor() : with_dense_rows(source->values));
  }
  AttentionPlan plan = plan_attention(queries, keys);
  at::Tensor result = attention_forward(plan, inputs);
  return with_gradient(std::move(result), inputs,
                       [plan = std::move(plan)](const at::Tensor& grad, const Tensors& saved) {
                         return attention_backward(plan, grad, saved);
                       });
}

}  // namespace sinew::kernels
