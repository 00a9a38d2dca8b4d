#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "layers/parameters.h"

// All that sharding needs of autograd's insides.
namespace sinew {

/// Calls `on_gradient` whenever a backward pass has given `leaf` its `grad()`.
void after_gradient(const at::Tensor& leaf, std::function<void()> on_gradient);

/// Whether a graph that is alive leads to `leaf`.
bool is_in_a_graph(const at::Tensor& leaf);

/// `values`, whose gradient goes to the handles of the parts of `joined`.
at::Tensor standing_in_for(const JoinedParameters& joined, const at::Tensor& values);

/// The result of `compute`. `prepare` is called before the backward pass of each of its operators.
at::Tensor with_prepared_backward(c10::function_ref<at::Tensor()> compute,
                                  const std::function<void()>& prepare);

}  // namespace sinew
