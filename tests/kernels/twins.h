#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "base/random.h"

namespace sinew::test {

using Tensors = std::vector<at::Tensor>;
using Operator = std::function<at::Tensor(const Tensors&)>;

/// Runs `check` with the loops of each instruction set that this CPU has.
void for_each_instruction_set(const std::function<void()>& check);

/// Runs `check` on `count` seeded streams with each instruction set, on 1, 2 and 3 threads in turn.
void for_each_case(int count, const std::function<void(Random&)>& check);

/// In [low, high].
std::int64_t between(Random& random, std::int64_t low, std::int64_t high);

/// Normal values. Most are laid out with gaps between rows or between values, and the gaps hold
/// NaN, so that reading past a row spoils the result.
at::Tensor scattered(Random& random, at::IntArrayRef sizes);

/// Expects `fast` in float32 to equal `plain` in float64, in its result and every gradient, within
/// `tolerance` of the largest value; and to give the same bits again, with and without autograd.
void expect_twins(Random& random, const Operator& fast, const Operator& plain,
                  const Tensors& inputs, double tolerance = 1e-5);

}  // namespace sinew::test
