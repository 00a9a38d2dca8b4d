#include "kernels/attention.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/speedup_record.h"
#include "kernels/decoder_attention.h"
#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using kernels::KeyValues;
using kernels::Sequences;

/// Some are empty, and every other one keeps at least one valid row.
Sequences random_sequences(Random& random, std::int64_t count, std::int64_t longest,
                           std::int64_t shortest = 0) {
  if (random.below(4) == 0) return Sequences::uniform(count, longest);
  Sequences sequences{.starts = {0}};
  for (std::int64_t i = 0; i < count; ++i) {
    sequences.starts.push_back(sequences.starts.back() +
                               between(random, i == 0 ? 1 : shortest, longest));
  }
  if (random.below(2) == 0) return sequences;
  sequences.valid = scattered(random, {sequences.starts.back()}) > -0.5;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t length = sequences.starts[i + 1] - sequences.starts[i];
    if (length > 0) sequences.valid[sequences.starts[i] + random.below(length)] = true;
  }
  return sequences;
}

enum class Kind : std::uint8_t { kFull, kCausal, kCross };

void expect_attention_twins(Random& random, std::int64_t own_length, std::int64_t context_length,
                            Kind kind = Kind::kFull) {
  const std::int64_t key_heads = random.below(2) == 0 ? 1 : between(random, 2, 17);
  const std::int64_t heads = key_heads * between(random, 1, key_heads > 3 ? 1 : 4);
  const std::int64_t dim =
      random.below(2) == 0 ? 4 * between(random, 1, 4) : between(random, 1, 80);
  const std::int64_t count = between(random, 1, 3);
  const bool has_context = context_length > 0;
  const Sequences own =
      random_sequences(random, count * between(random, 1, has_context ? 3 : 1), own_length);
  for (std::int64_t i = 0; kind == Kind::kCausal && own.valid.defined() && i < own.count(); ++i) {
    own.valid.slice(0, own.starts[i], own.starts[i] + 1).fill_(true);
  }
  const Sequences context = random_sequences(
      random, count, std::max<std::int64_t>(1, context_length), kind == Kind::kCross ? 1 : 0);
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
  const auto across = [&](auto attention) {
    return [&, attention](const Tensors& in) {
      return attention(in[0], own, {in[1], in[2], context});
    };
  };
  if (kind == Kind::kCross) {
    expect_twins(random, across(&kernels::cross_attention),
                 across(&kernels::plain::cross_attention), {inputs[0], inputs[3], inputs[4]});
  } else if (kind == Kind::kCausal) {
    expect_twins(random, call(&kernels::causal_attention), call(&kernels::plain::causal_attention),
                 inputs);
  } else {
    expect_twins(random, call(&kernels::attention), call(&kernels::plain::attention), inputs);
  }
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

TEST(Attention, CausalEqualsItsTwin) {
  for_each_case(24, [](Random& random) {
    expect_attention_twins(random, between(random, 1, 80), random.below(2) * between(random, 1, 90),
                           Kind::kCausal);
  });
}

TEST(Attention, CrossEqualsItsTwin) {
  for_each_case(18, [](Random& random) {
    expect_attention_twins(random, between(random, 1, 50), between(random, 1, 200), Kind::kCross);
  });
}

TEST(Attention, GivesTheSameGradientsWhicheverInputsAreFrozen) {
  Random random(0, "frozen");
  Tensors values{scattered(random, {40, 4, 8})};
  for (const int rows : {40, 40, 30, 30}) values.push_back(scattered(random, {rows, 2, 8}));
  const auto gradients = [&](unsigned learning) {
    Tensors in;
    for (unsigned i = 0; i < 5; ++i) {
      in.push_back(values[i].detach().requires_grad_(((learning >> i) & 1U) != 0));
    }
    const KeyValues context{in[3], in[4], Sequences::uniform(2, 15)};
    const KeyValues own{in[1], in[2], Sequences::uniform(2, 20)};
    kernels::causal_attention(in[0], own, &context).square().sum().backward();
    for (at::Tensor& input : in) input = input.grad();
    return in;
  };
  const Tensors all = gradients(31);
  for (unsigned learning = 1; learning < 31; ++learning) {
    const Tensors some = gradients(learning);
    for (unsigned i = 0; i < 5; ++i) {
      ASSERT_EQ(some[i].defined(), ((learning >> i) & 1U) != 0);
      if (some[i].defined()) EXPECT_TRUE(close(some[i], all[i], 1e-5));
    }
  }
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
  const at::Tensor queries = at::ones({5, 1, 1});
  const KeyValues steps{queries, rows({1, 2, 3, 4, 6}), {{0, 3, 5}}};
  for (const auto causal : {kernels::causal_attention, kernels::plain::causal_attention}) {
    EXPECT_TRUE(close(causal(queries, steps, &context).flatten(),
                      rows({6, 14.0F / 3, 4.25, 55.0F / 3, 15.25}).flatten(), 1e-5));
  }
  for (const auto cross : {kernels::cross_attention, kernels::plain::cross_attention}) {
    EXPECT_TRUE(close(cross(queries, own.sequences, context).flatten(),
                      rows({11, 11, 25.5, 25.5, 25.5}).flatten(), 1e-5));
  }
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

enum class Padded : std::uint8_t { kRight, kLeft, kInside };

/// Compares the valid rows, and their gradients, with masked attention in float64.
void expect_decoder_twins(Random& random, Padded padded, bool has_context) {
  const std::int64_t key_heads = between(random, 1, 2);
  const std::int64_t heads = key_heads * between(random, 1, 3);
  const std::int64_t dim = between(random, 3, 20);
  Sequences own{.starts = {0}};
  Tensors valid;
  for (int i = 0; i < 3; ++i) {
    const std::int64_t length = between(random, 4, 90);
    const std::int64_t gap = between(random, 1, length - 2);
    // The first and last are always padded on the right, so that one sequence must decide for all.
    const std::int64_t from = i != 1 || padded == Padded::kRight ? length - gap
                              : padded == Padded::kLeft          ? 0
                                                                 : 1;
    valid.push_back(at::ones(length, at::kBool));
    valid.back().narrow(0, from, gap).fill_(false);
    own.starts.push_back(own.starts.back() + length);
  }
  own.valid = at::cat(valid);
  const Sequences context = random_sequences(random, 3, 12);
  Tensors inputs{scattered(random, {own.starts.back(), heads, dim}).mul_(2)};
  for (int i = 0; i < (has_context ? 4 : 2); ++i) {
    inputs.push_back(scattered(random, {(i < 2 ? own : context).starts.back(), key_heads, dim}));
  }
  const auto valid_rows_of = [&](auto attention) {
    return [&, attention](const Tensors& in) {
      const KeyValues before = has_context ? KeyValues{in[3], in[4], context} : KeyValues{};
      return attention(in[0], {in[1], in[2], own}, has_context ? &before : nullptr)
          .index_select(0, own.valid.nonzero().squeeze(1));
    };
  };
  expect_twins(random, valid_rows_of(&kernels::decoder_attention),
               valid_rows_of(&kernels::plain::causal_attention), inputs);
}

TEST(DecoderAttention, DropsTheMaskOnlyUnderRightPadding) {
  for_each_case(6, [](Random& random) {
    for (const Padded padded : {Padded::kRight, Padded::kLeft, Padded::kInside}) {
      const bool is_fused = random.below(3) > 0;
      const bool has_context = random.below(2) == 0;
      SpeedupOptions choice;
      choice[Speedup::kFusedAttention] = is_fused;
      const ScopedSpeedups speedups(choice);
      expect_decoder_twins(random, padded, has_context);
      const SpeedupNotes notes = notes_on(Speedup::kMaskFreeAttention);
      EXPECT_EQ(notes.is_applied,
                padded == Padded::kRight &&
                    (notes_on(Speedup::kFusedAttention).is_applied || !has_context));
      if (notes.is_applied) continue;
      EXPECT_TRUE(contains(why_not_applied(Speedup::kMaskFreeAttention),
                           {padded == Padded::kRight ? "prefix" : "left padding"}));
    }
  });
}

// Only the rows of the padding can tell the two ways apart: without the mask they see each other.
TEST(DecoderAttention, ItsRecordIsTheWayThatWasTaken) {
  Random random(0, "decoder");
  const at::Tensor x = scattered(random, {8, 2, 4}).contiguous();
  const auto attend = [&](const at::Tensor& valid, bool is_on) {
    SpeedupOptions choice;
    choice[Speedup::kMaskFreeAttention] = is_on;
    const ScopedSpeedups speedups(choice);
    return kernels::decoder_attention(x, {x, x, {.starts = {0, 8}, .valid = valid}});
  };
  const at::Tensor unmasked = kernels::plain::causal_attention(x, {x, x, {.starts = {0, 8}}});
  const at::Tensor on_the_right = at::arange(8) < 5;
  EXPECT_TRUE(close(attend(on_the_right, true), unmasked, 1e-5));
  EXPECT_FALSE(close(attend(on_the_right, false), unmasked, 1e-2));
  const at::Tensor on_the_left = on_the_right.flip(0);
  EXPECT_TRUE(attend(on_the_left, true).equal(attend(on_the_left, false)));
  EXPECT_FALSE(close(attend(on_the_left, true).slice(0, 3), unmasked.slice(0, 3), 1e-2));
}

}  // namespace
}  // namespace sinew::test
