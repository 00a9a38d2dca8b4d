#include "kernels/attention.h"

#include <ATen/ATen.h>

#include <cmath>

#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using kernels::KeyValues;
using kernels::Sequences;

/// Some are empty, and every other one keeps at least one valid row.
Sequences random_sequences(Random& random, std::int64_t count, std::int64_t longest) {
  if (random.below(4) == 0) return Sequences::uniform(count, longest);
  Sequences sequences{.starts = {0}};
  for (std::int64_t i = 0; i < count; ++i) {
    sequences.starts.push_back(sequences.starts.back() + between(random, i == 0 ? 1 : 0, longest));
  }
  if (random.below(2) == 0) return sequences;
  sequences.valid = scattered(random, {sequences.starts.back()}) > -0.5;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t length = sequences.starts[i + 1] - sequences.starts[i];
    if (length > 0) sequences.valid[sequences.starts[i] + random.below(length)] = true;
  }
  return sequences;
}

void expect_attention_twins(Random& random, std::int64_t own_length, std::int64_t context_length) {
  const std::int64_t key_heads = random.below(2) == 0 ? 1 : between(random, 2, 17);
  const std::int64_t heads = key_heads * between(random, 1, key_heads > 3 ? 1 : 4);
  const std::int64_t dim =
      random.below(2) == 0 ? 4 * between(random, 1, 4) : between(random, 1, 80);
  const std::int64_t count = between(random, 1, 3);
  const bool has_context = context_length > 0;
  const Sequences own =
      random_sequences(random, count * between(random, 1, has_context ? 3 : 1), own_length);
  const Sequences context =
      random_sequences(random, count, std::max<std::int64_t>(1, context_length));
  Tensors inputs{scattered(random, {own.starts.back(), heads, dim}).mul_(2)};
  for (int i = 0; i < (has_context ? 4 : 2); ++i) {
    inputs.push_back(scattered(random, {(i < 2 ? own : context).starts.back(), key_heads, dim}));
  }
  const auto call = [&](auto attention) {
    return [&, attention](const Tensors& in) {
      const KeyValues before = has_context ? KeyValues{in[3], in[4], context} : KeyValues{};
      return attention(in[0], {in[1], in[2], own}, has_context ? &before : nullptr);
    };
  };
  SCOPED_TRACE(fmt::format("{} and {} heads of {}", heads, key_heads, dim));
  expect_twins(random, call(&kernels::attention), call(&kernels::plain::attention), inputs);
}

TEST(Attention, EqualsItsTwin) {
  for_each_case(36, [](Random& random) {
    expect_attention_twins(random, between(random, 1, random.below(4) == 0 ? 170 : 40), 0);
  });
}

TEST(Attention, EqualsItsTwinWithAContext) {
  for_each_case(36, [](Random& random) {
    expect_attention_twins(random, between(random, 1, 12), between(random, 1, 300));
  });
}

// With equal keys a query averages the values that it sees, which shows both paths' masks.
TEST(Attention, SeesItsValidRowsAndThoseOfItsContext) {
  const auto rows = [](std::initializer_list<float> values) {
    return at::tensor(at::ArrayRef<float>(values)).view({-1, 1, 1});
  };
  const KeyValues own{at::ones({5, 1, 1}),
                      rows({1, 2, 3, 4, 500}),
                      {{0, 1, 2, 3, 5}, at::tensor({1, 1, 1, 1, 0}) > 0}};
  const KeyValues context{
      at::ones({4, 1, 1}), rows({11, 700, 21, 30}), {{0, 2, 4}, at::tensor({1, 0, 1, 1}) > 0}};
  const at::Tensor expected = rows({6, 6.5, 18, 55.0F / 3, 55.0F / 3}).flatten(1);
  EXPECT_TRUE(close(kernels::attention(at::ones({5, 1, 1}), own, &context), expected, 1e-5));
  EXPECT_TRUE(close(kernels::plain::attention(at::ones({5, 1, 1}), own, &context), expected, 1e-5));
}

TEST(Attention, StaysFiniteWithHugeScoresOrNoVisibleKeyAndKeepsNaN) {
  for_each_case(6, [](Random& random) {
    const at::Tensor x = (scattered(random, {6, between(random, 1, 2), 4}) * 1e4).requires_grad_();
    const KeyValues own{x, x, {{0, 3, 6}, at::tensor({1, 1, 1, 0, 0, 0}) > 0}};
    const at::Tensor y = kernels::attention(x, own);
    y.sum().backward();
    EXPECT_TRUE(close(y.slice(0, 0, 3), kernels::plain::attention(x, own).slice(0, 0, 3), 1e-2));
    EXPECT_TRUE(y.isfinite().all().item<bool>() && x.grad().isfinite().all().item<bool>());
    EXPECT_TRUE(kernels::attention(x * NAN, own).slice(0, 0, 3).isnan().all().item<bool>());
  });
}

TEST(Attention, RefusesSequencesThatDoNotCoverTheRows) {
  const at::Tensor x = at::ones({4, 1, 2});
  EXPECT_THROW(kernels::attention(x, {x, x, Sequences::uniform(1, 5)}), c10::Error);
  EXPECT_THROW(kernels::attention(x, {x, x, {{0, 9, 4}}}), c10::Error);
}

}  // namespace
}  // namespace sinew::test
