#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "policies/openvla/model.h"

namespace sinew::openvla {

/// Greedy decoding of a fixed number of tokens after each prompt, with a cache of keys and values.
///
/// A pass costs about the same for one token as for a few, since its time goes into reading the
/// weights. So under `--opt.guess_actions` it also runs guesses of the later tokens. A prediction
/// counts only if all the tokens before it were right, and otherwise becomes the next guess.
class Decoding {
 public:
  /// Runs the prompts, which gives each sample's first token. `guesses` is int64 [B, tokens] on the
  /// CPU: any tokens of the vocabulary, which decide only how many passes it takes.
  Decoding(const Model& model, const Scene& scene, const Sequence& prompts,
           const at::Tensor& guesses);

  /// All tokens, int64 [B, tokens] on the CPU. A sample whose logits are not finite has -1.
  at::Tensor finish();
  /// The same tokens from plain greedy decoding, one in each pass.
  at::Tensor finish_without_guesses();
  /// Goes back to where the prompts had just been run, with other guesses.
  void rewind(const at::Tensor& guesses);

  /// Of all the prompts, pictures included.
  [[nodiscard]] std::int64_t prompt_tokens() const { return prompt_keys_.front().keys.size(0); }
  /// Those after the prompts' own.
  [[nodiscard]] std::int64_t passes() const { return passes_; }

 private:
  /// A token that is run to predict the one after it.
  struct Place {
    std::int64_t sample;
    std::int64_t token;
  };

  /// `free_rows` is what a pass is filled up to with guesses.
  at::Tensor run_passes(std::int64_t free_rows);
  [[nodiscard]] std::vector<Place> choose_places(std::int64_t free_rows) const;
  [[nodiscard]] at::Tensor run(const std::vector<Place>& places);
  void accept(const std::vector<Place>& places, const at::Tensor& predictions);
  at::Tensor attend(std::size_t layer, const at::Tensor& queries, const kernels::KeyValues& keys,
                    const at::Tensor& slots);

  const Model* model_;
  at::Tensor prompt_lengths_;
  at::Tensor tokens_;
  /// How many of each sample's tokens are certain.
  std::vector<std::int64_t> known_;
  /// By layer. An answer has a slot for every token but its last, whichever of them a pass runs,
  /// so that attention sums in one order however the passes fall.
  std::vector<kernels::KeyValues> prompt_keys_;
  std::vector<kernels::KeyValues> answer_keys_;
  std::int64_t passes_ = 0;
};

}  // namespace sinew::openvla
