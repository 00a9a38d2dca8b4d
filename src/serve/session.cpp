#include "serve/session.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "batch/mixed.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"
#include "policies/real_time.h"
#include "policies/unnorm_key.h"
#include "serve/request.h"

namespace sinew {
namespace {

/// [1, steps, ...], ending with the single frame of `input`. An episode's first fills them all.
at::Tensor with_earlier_frames(const GivenInput& input, std::int64_t steps,
                               const at::Tensor* earlier) {
  const at::Tensor frame = input.values.unsqueeze(0).unsqueeze(0);
  if (earlier == nullptr || steps == 1) return at::cat(std::vector(steps, frame), 1);
  if (earlier->sizes().slice(2) != input.values.sizes() || earlier->dtype() != frame.dtype()) {
    fail(
        "\"{}\" has another shape or dtype than in the previous request, which this policy reads "
        "too. Send \"reset\": true with it.",
        input.key);
  }
  return at::cat({earlier->narrow(1, 1, steps - 1), frame}, 1);
}

void add_leftover(const Request& request, const at::Tensor& last_chunk, NamedTensors& tensors) {
  const std::int64_t rows = last_chunk.size(0) - request.executed_steps;
  if (rows == 0) return;
  tensors[kLeftoverActions] = last_chunk.roll(-request.executed_steps, 0).unsqueeze(0);
  tensors[kLeftoverRows] = at::full({1}, rows, at::kLong);
  tensors[kInferenceDelay] = at::full({1}, std::min(request.inference_delay, rows), at::kLong);
}

std::string placement_of(const PolicySpec& spec, const Request& request) {
  std::vector<std::string> pairs;
  for (const GivenInput& input : request.inputs) {
    if (input.key == input.name) continue;
    pairs.push_back(fmt::format("\"{}\" as {}", input.key, renamed(input.name, spec.rename_map)));
  }
  if (pairs.empty()) return "";
  return fmt::format("The policy takes {}. --rename_map chooses otherwise.",
                     fmt::join(pairs, ", "));
}

std::vector<std::string> remarks_on(const PolicySpec& spec, const Request& request,
                                    const SessionOptions& options) {
  std::vector<std::string> remarks;
  std::vector<std::string> absent = feature_names(spec.inputs);
  std::erase_if(absent, [](const auto& name) { return name.starts_with(kPlaceholderCamera); });
  for (const GivenInput& input : request.inputs) {
    const Feature& own = *find_feature(spec.inputs, renamed(input.name, spec.rename_map));
    std::erase(absent, own.name);
    if (!own.is_camera()) continue;
    // The policies that read instructions also scale their pictures.
    const at::IntArrayRef size = input.values.sizes().slice(input.has_steps ? 1 : 0);
    if (!spec.reads_instruction && size != own.shape) {
      remarks.push_back(fmt::format("\"{}\" is {}, but the policy was trained on {}.", input.key,
                                    size.vec(), own.shape));
    }
  }
  if (!absent.empty()) remarks.push_back(fmt::format("{} are not sent, and are masked.", absent));
  if (!request.ignored.empty()) {
    remarks.push_back(fmt::format("The policy does not use {}.", request.ignored));
  }
  if (spec.history_steps > 1 && !options.observes_every_step &&
      !std::ranges::all_of(request.inputs, &GivenInput::has_steps)) {
    remarks.push_back(fmt::format(
        "The policy reads the latest {0} frames, and takes them from a connection's latest {0} "
        "requests. That is right only if the client sends every step; otherwise send [{0}, ...].",
        *spec.history_steps));
  }
  return remarks;
}

}  // namespace

Session::Session(const PolicySpec& spec, SessionOptions options)
    : spec_(&spec), options_(std::move(options)) {}

Query Session::query(const Message& request) const {
  const Request asked = read_request(*spec_, request);
  if (spec_->reads_instruction && !asked.instruction && options_.default_prompt.empty()) {
    fail(
        "The request has no \"prompt\", and this policy needs an instruction. Send one, or start "
        "the server with --default_prompt.");
  }
  if (!options_.unnorm_keys.empty() && asked.unnorm_key.empty()) {
    fail(
        "The request has no \"unnorm_key\". Send one, or start the server with "
        "--policy.unnorm_key. The policy knows: {}.",
        fmt::join(options_.unnorm_keys, ", "));
  }
  Query query{.row = {.task = {asked.instruction.value_or(options_.default_prompt)}},
              .stream = asked.seed ? call_stream(*asked.seed)
                                   : Random(options_.seed, "request", calls_, options_.number),
              .starts_episode = asked.reset,
              .input_count = asked.inputs.size()};
  NamedTensors& tensors = query.row.tensors;
  for (const GivenInput& input : asked.inputs) {
    if (!spec_->history_steps || input.has_steps) {
      tensors[input.name] = input.values.unsqueeze(0);
    } else {
      const auto earlier = asked.reset ? history_.end() : history_.find(input.name);
      tensors[input.name] = with_earlier_frames(
          input, *spec_->history_steps, earlier == history_.end() ? nullptr : &earlier->second);
    }
  }
  if (asked.noise.defined()) tensors["noise"] = asked.noise.unsqueeze(0);
  if (!asked.unnorm_key.empty() && asked.unnorm_key != spec_->unnorm_key) {
    tensors[kUnnormKey] = at::full({1}, robot_id(asked.unnorm_key), at::kLong);
  }
  const bool follows = last_chunk_.defined() && !asked.reset;
  if (follows && asked.continues_chunk) add_leftover(asked, last_chunk_, tensors);
  if (spec_->reads_previous_action) {
    tensors[kPreviousAction] = follows ? last_chunk_.narrow(0, spec_->n_action_steps - 1, 1)
                                       : at::zeros({1, spec_->action.value_count()});
  }
  if (calls_ == 0 || query.input_count != last_input_count_) {
    query.placement = placement_of(*spec_, asked);
    query.remarks = remarks_on(*spec_, asked, options_);
  }
  return query;
}

void Session::observe(const Query& query) {
  if (query.starts_episode) reset();
  if (spec_->history_steps) history_ = query.row.tensors;
}

at::Tensor Session::conclude(const Query& query, const at::Tensor& chunk) {
  observe(query);
  ++calls_;
  last_input_count_ = query.input_count;
  last_chunk_ = chunk;
  at::Tensor actions = chunk.clone();
  if (spec_->ensemble_coefficient) {
    if (!ensemble_) ensemble_.emplace(*spec_->ensemble_coefficient);
    std::ranges::copy(ensemble_->next_action(chunk), actions.mutable_data_ptr<float>());
  }
  return actions;
}

void Session::reset() {
  history_.clear();
  ensemble_.reset();
  last_chunk_.reset();
}

}  // namespace sinew
