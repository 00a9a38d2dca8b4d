#include "policies/openvla/decoding.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/speedups.h"
#include "device/transfer.h"
#include "kernels/decoder_attention.h"
#include "kernels/matmul.h"

namespace sinew::openvla {
namespace {

constexpr std::int64_t kNoToken = -1;

/// Up to about so many rows, a pass waits for memory rather than for arithmetic.
std::int64_t free_rows_at(const Placement& placement) {
  constexpr std::int64_t kFreeRowsOnCpu = 6;
  constexpr std::int64_t kFreeRowsOnCard = 128;
  // Bytes come from memory twice as fast as bfloat16, and take as long to multiply.
  constexpr std::int64_t kFreeRowsWithBytes = 2;
  static_assert(kFreeRowsOnCpu <= kernels::kIndependentRows);
  if (!placement.device.is_cpu()) return kFreeRowsOnCard;
  return placement.precision == Precision::kInt8Weights ? kFreeRowsWithBytes : kFreeRowsOnCpu;
}

at::Tensor best_tokens(const at::Tensor& logits) {
  const auto [best, tokens] = logits.max(1);
  return at::where(best.isfinite(), tokens, kNoToken).cpu();
}

}  // namespace

Decoding::Decoding(const Model& model, const Scene& scene, const Sequence& prompts,
                   const at::Tensor& guesses)
    : model_(&model), prompt_lengths_(prompts.layout.lengths), tokens_(guesses.clone()) {
  const PrefixLayout& layout = prompts.layout;
  const at::Tensor states = model.llama()(
      model.embed(scene, layout), {layout.sequences, layout.positions, prompts.read_rows},
      [this](std::size_t /*layer*/, const at::Tensor& queries, const kernels::KeyValues& keys) {
        // As a slice, the values would keep the queries in memory with them.
        prompt_keys_.push_back({keys.keys, keys.values.contiguous(), keys.sequences});
        return kernels::decoder_attention(queries, keys);
      });
  tokens_.select(1, 0).copy_(best_tokens(model.logits(states)));
  known_.assign(tokens_.size(0), 1);
}

at::Tensor Decoding::finish() { return run_passes(free_rows_at(model_->placement())); }

at::Tensor Decoding::finish_without_guesses() { return run_passes(0); }

void Decoding::rewind(const at::Tensor& guesses) {
  tokens_ = at::cat({tokens_.slice(1, 0, 1), guesses.slice(1, 1)}, 1);
  known_.assign(tokens_.size(0), 1);
  passes_ = 0;
}

at::Tensor Decoding::run_passes(std::int64_t free_rows) {
  for (auto places = choose_places(free_rows); !places.empty(); places = choose_places(free_rows)) {
    accept(places, run(places));
    ++passes_;
  }
  return tokens_;
}

std::vector<Decoding::Place> Decoding::choose_places(std::int64_t free_rows) const {
  const auto tokens = tokens_.accessor<std::int64_t, 2>();
  const std::int64_t count = tokens_.size(1);
  std::vector<std::int64_t> open;
  for (std::int64_t i = 0; i < std::ssize(known_); ++i) {
    if (known_[i] < count && tokens[i][known_[i] - 1] != kNoToken) open.push_back(i);
  }
  if (open.empty()) return {};
  const std::int64_t room = free_rows / std::ssize(open);
  const bool guesses =
      free_rows > 0 && applies(Speedup::kGuessActions, room > 1, "the batch alone fills a pass");
  const std::int64_t each = guesses ? room : 1;
  std::vector<Place> places;
  for (const std::int64_t i : open) {
    for (std::int64_t token = known_[i] - 1; token < std::min(known_[i] - 1 + each, count - 1);
         ++token) {
      places.push_back({.sample = i, .token = token});
    }
  }
  return places;
}

at::Tensor Decoding::run(const std::vector<Place>& places) {
  const auto tokens = tokens_.accessor<std::int64_t, 2>();
  std::vector<std::int64_t> values;
  for (const auto& [sample, token] : places) {
    values.insert(values.end(), {sample, token, tokens[sample][token]});
  }
  const std::vector<at::Tensor> columns =
      to_device(at::tensor(values).view({-1, 3}).t().contiguous(), prompt_lengths_.device())
          .unbind();
  const at::Tensor& samples = columns[0];
  const at::Tensor& offsets = columns[1];
  const at::Tensor slots = (samples * (tokens_.size(1) - 1)) + offsets;
  const LlamaDecoder& llama = model_->llama();
  const at::Tensor states =
      llama(llama.embed(columns[2]), {.positions = prompt_lengths_.gather(0, samples) + offsets},
            [&](std::size_t layer, const at::Tensor& queries, const kernels::KeyValues& keys) {
              return attend(layer, queries, keys, slots);
            });
  return best_tokens(model_->logits(states));
}

at::Tensor Decoding::attend(std::size_t layer, const at::Tensor& queries,
                            const kernels::KeyValues& keys, const at::Tensor& slots) {
  const std::int64_t samples = tokens_.size(0);
  const std::int64_t length = tokens_.size(1) - 1;
  const auto all_slots = [&](const at::Tensor& rows) {
    return rows.new_zeros({samples * length, rows.size(1), rows.size(2)});
  };
  if (layer == answer_keys_.size()) {
    answer_keys_.push_back({all_slots(keys.keys), all_slots(keys.values),
                            kernels::Sequences::uniform(samples, length)});
  }
  const kernels::KeyValues& answer = answer_keys_[layer];
  answer.keys.index_copy_(0, slots, keys.keys);
  answer.values.index_copy_(0, slots, keys.values);
  return kernels::decoder_attention(all_slots(queries).index_copy_(0, slots, queries), answer,
                                    &prompt_keys_[layer])
      .index_select(0, slots);
}

void Decoding::accept(const std::vector<Place>& places, const at::Tensor& predictions) {
  auto tokens = tokens_.accessor<std::int64_t, 2>();
  const auto predicted = predictions.accessor<std::int64_t, 1>();
  bool is_certain = false;
  for (std::int64_t row = 0; row < std::ssize(places); ++row) {
    const auto [sample, token] = places[row];
    if (row == 0 || sample != places[row - 1].sample) is_certain = true;
    std::int64_t& next = tokens[sample][token + 1];
    const bool was_guessed = next == predicted[row];
    if (is_certain) known_[sample] = token + 2;
    if (is_certain || predicted[row] != kNoToken) next = predicted[row];
    is_certain = is_certain && was_guessed;
  }
}

}  // namespace sinew::openvla
