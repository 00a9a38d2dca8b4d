#include "policies/openvla/sequence.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <limits>

#include "device/transfer.h"

namespace sinew::openvla {
namespace {

/// The reference pads to a batch's longest text.
std::int64_t padded_text_length(std::span<const TokenIds> texts) {
  const std::int64_t longest = std::ssize(*std::ranges::max_element(texts, {}, &TokenIds::size));
  const std::int64_t limit =
      pads_to_buckets(/*in_graph=*/false) ? std::numeric_limits<int>::max() : longest;
  return padded_prompt_length(texts, limit, /*in_graph=*/false);
}

}  // namespace

Sequence Sequence::of(std::span<const TokenIds> prompts, std::span<const TokenIds> answers,
                      const SequenceShape& shape, c10::Device device) {
  std::vector<TokenIds> texts(prompts.begin(), prompts.end());
  for (std::size_t i = 0; i < answers.size(); ++i) {
    texts[i].insert(texts[i].end(), answers[i].begin(), answers[i].end());
  }
  const std::int64_t length = padded_text_length(texts);
  const std::int64_t first_state = std::ssize(texts) * shape.patches;
  const std::int64_t zero_row = first_state + (shape.has_state ? std::ssize(texts) : 0);

  PrefixBuilder builder(zero_row + 1);
  std::vector<std::int64_t> read_rows;
  for (std::int64_t i = 0; i < std::ssize(texts); ++i) {
    const std::span<const std::int64_t> text = texts[i];
    const std::int64_t padding = length - std::ssize(text);
    if (shape.padding == PaddingSide::kLeft) builder.add_prompt({}, padding);
    builder.add_prompt(text.first(1), 0);
    builder.add_rows(i * shape.patches, shape.patches);
    if (shape.has_state) builder.add_rows(first_state + i, 1);
    const std::int64_t prompt_end = builder.rows() + std::ssize(prompts[i]) - 1;
    builder.add_prompt(text.subspan(1), 0);
    for (std::int64_t k = 0; k < shape.placeholders; ++k) builder.add_rows(zero_row, 1);

    const std::int64_t read_end = builder.rows() - (shape.placeholders > 0 ? 1 : 0);
    for (std::int64_t row = prompt_end - 1; row < read_end; ++row) read_rows.push_back(row);
    if (shape.placeholders > 0) builder.add_prompt(std::array{shape.end_token}, 0);
    if (shape.padding == PaddingSide::kRight) builder.add_prompt({}, padding);
    builder.end_sample();
  }

  const PrefixLayout on_host = builder.finish(/*always_masks=*/false);
  Sequence sequence{.layout = on_host.to(device),
                    .read_rows = to_device(at::tensor(read_rows), device)};
  // Attention looks at the mask to see whether it can do without.
  sequence.layout.sequences.valid = on_host.sequences.valid;
  return sequence;
}

}  // namespace sinew::openvla
