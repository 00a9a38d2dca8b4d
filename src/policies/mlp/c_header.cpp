#include "policies/mlp/c_header.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"

namespace sinew::mlp {
namespace {

// In these pieces of C, @ stands for the name, and $ for the name in capitals.

constexpr std::string_view kLayerFunction = R"(
/* y = weight x + bias, where weight has a row for each output. */
static inline void @_layer(
    const float *weight, const float *bias, int inputs, int outputs, const float *x, float *y) {
  int i, j;
  for (i = 0; i < outputs; ++i) {
    float sum = 0.0f;
    for (j = 0; j < inputs; ++j) sum += *weight++ * x[j];
    y[i] = sum + bias[i];
  }
}
)";

constexpr std::string_view kExpm1Function = R"(
/* exp(x) - 1 for x <= 0, as 2^-n exp(r) - 1 with |r| <= ln(2) / 2. NaN stays NaN. */
static inline float @_expm1(float x) {
  int n;
  float r, series, power;
  if (!(x > -20.0f)) return x < 0.0f ? -1.0f : x;
  n = (int)(0.5f - 1.44269504f * x);
  r = (x + 0.693359375f * (float)n) - 2.12194440e-4f * (float)n;
  series = 1.0f / 120.0f + r * (1.0f / 720.0f + r * (1.0f / 5040.0f));
  series = r + r * r * (0.5f + r * (1.0f / 6.0f + r * (1.0f / 24.0f + r * series)));
  power = 1.0f / (float)(1L << n);
  return power * series + (power - 1.0f);
}
)";

constexpr std::string_view kTanhFunction = R"(
static inline float @_activation(float x) {
  const float e = @_expm1(x < 0.0f ? 2.0f * x : -2.0f * x);
  return (x < 0.0f ? e : -e) / (2.0f + e);
}
)";

constexpr std::string_view kEluFunction = R"(
static inline float @_activation(float x) { return x > 0.0f ? x : @_expm1(x); }
)";

constexpr std::string_view kReluFunction = R"(
static inline float @_activation(float x) { return x < 0.0f ? 0.0f : x; }
)";

constexpr int kHeaderVersion = 1;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word_character(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

/// Without anything that could end a comment, continue a line or stand for the name.
std::string for_comment(std::string text) {
  constexpr std::size_t kLongest = 72;
  text.resize(std::min(text.size(), kLongest));
  std::ranges::replace_if(text, [](char c) { return !is_word_character(c) && c != '.'; }, '_');
  return text;
}

/// Nine digits tell any two floats apart.
std::string c_literal(double value) { return fmt::format("{:.8e}f", static_cast<float>(value)); }

std::string c_array(std::string_view name, const at::Tensor& tensor) {
  constexpr std::size_t kPerLine = 5;
  const at::Tensor flat = tensor.detach().cpu().contiguous();
  const std::span values(flat.const_data_ptr<float>(), flat.numel());
  std::string text =
      fmt::format("\nstatic const float @_{}[{}] = {{", name, fmt::join(flat.sizes(), "L * "));
  for (std::size_t i = 0; i < values.size(); ++i) {
    text += fmt::format("{}{:>16},", i % kPerLine == 0 ? "\n  " : " ", c_literal(values[i]));
  }
  return text + "\n};\n";
}

/// The widths of the two arrays that the layers read and write in turn.
std::array<std::int64_t, 2> buffer_sizes(const Perceptron& actor) {
  std::array<std::int64_t, 2> sizes{};
  for (std::size_t i = 0; i < actor.layers().size(); ++i) {
    sizes.at(i % 2) = std::max(sizes.at(i % 2), actor.layers()[i].weight->shape[1]);
  }
  return sizes;
}

std::string opening(const ActorCritic& policy) {
  const Interface interface = policy.interface();
  std::string inputs;
  std::int64_t first = 0;
  for (const Feature& input : interface.inputs) {
    const std::int64_t end = first + input.value_count();
    inputs += fmt::format(" *   {} to {}: {}\n", first, end - 1, for_comment(input.name));
    first = end;
  }
  const auto [even, odd] = buffer_sizes(policy.actor());
  return fmt::format(
      R"(/* A policy's actor, written by `sinew export`: {observations}-{hidden}-{actions} with {activation}.
 *
 * @_act(observation, action) gives the mean action. It keeps no state, calls no library,
 * and holds {bytes} bytes of arrays on the stack. The observation is as in training, not normalised:
{inputs} * Actions are not clipped. Limit them to $_ACTION_LOW and $_ACTION_HIGH.
 */
#ifndef SINEW_$_H
#define SINEW_$_H

#define $_FORMAT_VERSION {version}
#define $_OBSERVATIONS {observations}
#define $_ACTIONS {actions}
#define $_ACTION_LOW ({low})
#define $_ACTION_HIGH ({high})
)",
      fmt::arg("observations", interface.input_size()),
      fmt::arg("hidden", fmt::format("{}", fmt::join(policy.config().actor_hidden_dims, "-"))),
      fmt::arg("actions", interface.action_size),
      fmt::arg("activation", policy.config().activation),
      fmt::arg("bytes", (even + odd) * std::int64_t{sizeof(float)}), fmt::arg("inputs", inputs),
      fmt::arg("version", kHeaderVersion), fmt::arg("low", c_literal(interface.action_range[0])),
      fmt::arg("high", c_literal(interface.action_range[1])));
}

std::string constant_arrays(const ActorCritic& policy) {
  std::string text;
  if (policy.moments() != nullptr) {
    text += c_array("mean", policy.observation_mean());
    text += c_array("scale", policy.observation_scale());
  }
  for (int i = 0; const auto& [weight, bias] : policy.actor().layers()) {
    text += c_array(fmt::format("weight{}", i), weight->value);
    text += c_array(fmt::format("bias{}", i), bias->value);
    ++i;
  }
  return text;
}

std::string activation_functions(std::string_view activation) {
  if (activation == "relu") return std::string(kReluFunction);
  return fmt::format("{}{}", kExpm1Function, activation == "tanh" ? kTanhFunction : kEluFunction);
}

std::string act_function(const ActorCritic& policy) {
  const auto [even, odd] = buffer_sizes(policy.actor());
  std::string text = fmt::format(
      R"(
/* Reads $_OBSERVATIONS values and writes $_ACTIONS, which may take their place. */
#ifdef __GNUC__
__attribute__((unused))
#endif
static inline void @_act(const float *observation, float *action) {{
  float a[{}], b[{}];
  int i;
  for (i = 0; i < $_OBSERVATIONS; ++i) a[i] = {};
)",
      even, odd,
      policy.moments() != nullptr ? "(observation[i] - @_mean[i]) * @_scale[i]" : "observation[i]");
  const std::vector<Perceptron::Layer>& layers = policy.actor().layers();
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const bool is_last = i + 1 == layers.size();
    const Shape& shape = layers[i].weight->shape;
    const char* next = i % 2 == 0 ? "b" : "a";
    text += fmt::format("  @_layer(@_weight{0}, @_bias{0}, {1}, {2}, {3}, {4});\n", i, shape[1],
                        shape[0], i % 2 == 0 ? "a" : "b", is_last ? "action" : next);
    if (is_last) break;
    text +=
        fmt::format("  for (i = 0; i < {0}; ++i) {1}[i] = @_activation({1}[i]);\n", shape[0], next);
  }
  if (policy.action_scale() != 1 || policy.action_offset() != 0) {
    text += fmt::format("  for (i = 0; i < $_ACTIONS; ++i) action[i] = {} + {} * action[i];\n",
                        c_literal(policy.action_offset()), c_literal(policy.action_scale()));
  }
  return text + "}\n";
}

}  // namespace

bool is_c_prefix(std::string_view name) {
  constexpr std::size_t kLongest = 40;
  return !name.empty() && name.size() <= kLongest && is_letter(name.front()) &&
         name.back() != '_' && name.find("__") == std::string_view::npos &&
         std::ranges::all_of(name, is_word_character);
}

std::string c_header(const ActorCritic& policy, std::string_view name) {
  TORCH_CHECK(is_c_prefix(name), "the name cannot begin an identifier");
  std::string capitals(name);
  for (char& c : capitals) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  const std::string text =
      fmt::format("{}{}{}{}{}\n#endif\n", opening(policy), constant_arrays(policy), kLayerFunction,
                  activation_functions(policy.config().activation), act_function(policy));
  return replace_all(replace_all(text, "@", name), "$", capitals);
}

}  // namespace sinew::mlp
