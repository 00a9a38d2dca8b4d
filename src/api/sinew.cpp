#include "api/sinew.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "api/loading.h"
#include "base/error.h"
#include "base/log.h"
#include "base/secrets.h"
#include "base/system.h"
#include "policies/policy_features.h"
#include "serve/batching.h"
#include "serve/request.h"
#include "serve/session.h"

namespace sinew::v1 {
namespace {

/// Turns whatever `work` throws into the one type that the caller can name.
template <class Work>
auto at_boundary(const Work& work) {
  try {
    return work();
  } catch (const c10::Error& error) {
    throw Error(redacted(error.what_without_backtrace()));
  } catch (const std::exception& error) {
    throw Error(redacted(error.what()));
  }
}

/// Policies share the threads, the speed-ups' record and a card's graphs.
std::mutex turn;

template <class Work>
auto in_turn(const Work& work) {
  const std::scoped_lock lock(turn);
  const at::NoGradGuard no_gradients;
  at::internal::lazy_init_num_threads();
  return at_boundary(work);
}

LogLevel published(log::Level level) {
  if (level == log::Level::kError) return LogLevel::kError;
  return level == log::Level::kWarning ? LogLevel::kWarning : LogLevel::kInfo;
}

Feature described(const sinew::Feature& feature) {
  return {feature.name, feature.shape,
          feature.is_camera() ? std::vector<std::string>() : feature.names};
}

std::vector<Feature> inputs_of(const PolicySpec& spec, bool are_cameras) {
  std::vector<Feature> inputs;
  for (const sinew::Feature& input : spec.inputs) {
    if (is_placeholder_camera(input)) continue;
    if (input.is_camera() == are_cameras) inputs.push_back(described(input));
  }
  return inputs;
}

std::vector<Action> rows_of(const at::Tensor& chunk) {
  const at::Tensor dense = chunk.contiguous();
  std::vector<Action> rows;
  for (std::int64_t row = 0; row < dense.size(0); ++row) {
    const float* first = dense.const_data_ptr<float>() + (row * dense.size(1));
    rows.emplace_back(first, first + dense.size(1));
  }
  return rows;
}

}  // namespace

std::string version() { return std::string(sinew::version()); }

void set_log_handler(std::function<void(LogLevel, const std::string&)> handler) {
  if (!handler) {
    log::set_sink({});
    return;
  }
  log::set_sink([handler = std::move(handler)](log::Level level, std::string_view message) {
    handler(published(level), std::string(message));
  });
}

/// Tensors are replaced and never written to, so copies and episodes may share them.
struct [[gnu::visibility("hidden")]] Observation::Contents {
  Message message;
};

Observation::Observation() : contents_(std::make_unique<Contents>()) {}

Observation::Observation(const Observation& other)
    : contents_(std::make_unique<Contents>(*other.contents_)) {}

Observation& Observation::operator=(const Observation& other) {
  if (this != &other) *contents_ = *other.contents_;
  return *this;
}

Observation::~Observation() = default;

void Observation::set_picture(const std::string& name, const std::uint8_t* rgb, int height,
                              int width) {
  at_boundary([&] {
    if (rgb == nullptr) fail("The picture \"{}\" is a null pointer.", name);
    if (std::min(height, width) < 1 || std::max(height, width) > kMaxPictureSide) {
      fail("The picture \"{}\" is {} by {} pixels, and each side must be from 1 to {}.", name,
           height, width, kMaxPictureSide);
    }
    const at::Tensor picture = at::empty({height, width, 3}, at::kByte);
    std::copy_n(rgb, picture.numel(), picture.mutable_data_ptr<std::uint8_t>());
    contents_->message.arrays[name] = picture;
  });
}

void Observation::set_values(const std::string& name, const std::vector<float>& values) {
  at_boundary([&] { contents_->message.arrays[name] = at::tensor(values, at::kFloat); });
}

void Observation::set_instruction(const std::string& text) {
  contents_->message.values["task"] = text;
}

struct [[gnu::visibility("hidden")]] Policy::State {
  explicit State(EmbeddedPolicy from)
      : loaded(std::move(from)), session(spec(), {.observes_every_step = true}) {}

  [[nodiscard]] const PolicySpec& spec() const { return loaded.policy->spec(); }

  [[nodiscard]] Query query_of(const Message& request) const {
    if (spec().reads_instruction && !request.values.contains("task")) {
      fail("This policy needs an instruction. Give the observation one with set_instruction.");
    }
    return session.query(request);
  }

  std::vector<Action> predict(Message request) {
    request.values["seed"] = loaded.seed;
    const Query query = query_of(request);
    const at::Tensor chunk = session.conclude(query, predict_one(*loaded.policy, query));
    if (!query.placement.empty()) log::info("{}", query.placement);
    for (const std::string& remark : query.remarks) log::warn("{}", remark);
    ++loaded.seed;
    waiting.clear();
    return rows_of(chunk);
  }

  void observe(const Message& request) { session.observe(query_of(request)); }

  EmbeddedPolicy loaded;
  Session session;
  /// What `next_action` has yet to give out.
  std::deque<Action> waiting;
};

Policy::Policy(const std::string& path, const std::vector<std::string>& flags)
    : state_(in_turn([&] { return std::make_unique<State>(load_embedded(path, flags)); })) {}

Policy::Policy(Policy&& other) noexcept = default;

Policy& Policy::operator=(Policy&& other) noexcept {
  const std::scoped_lock lock(turn);
  state_ = std::move(other.state_);
  return *this;
}

Policy::~Policy() {
  const std::scoped_lock lock(turn);
  state_.reset();
}

std::string Policy::type() const { return state_->spec().type; }

std::vector<Feature> Policy::cameras() const {
  return inputs_of(state_->spec(), /*are_cameras=*/true);
}

std::vector<Feature> Policy::vectors() const {
  return inputs_of(state_->spec(), /*are_cameras=*/false);
}

bool Policy::reads_instruction() const { return state_->spec().reads_instruction; }

Feature Policy::action() const { return described(state_->spec().action); }

int Policy::chunk_size() const { return static_cast<int>(state_->spec().chunk_size); }

int Policy::action_steps() const {
  return state_->spec().ensemble_coefficient ? 1 : static_cast<int>(state_->spec().n_action_steps);
}

Action Policy::next_action(const Observation& observation) {
  return in_turn([&] {
    if (state_->waiting.empty()) {
      const std::vector<Action> chunk = state_->predict(observation.contents_->message);
      state_->waiting.assign(chunk.begin(), chunk.begin() + action_steps());
    } else {
      state_->observe(observation.contents_->message);
    }
    Action action = std::move(state_->waiting.front());
    state_->waiting.pop_front();
    return action;
  });
}

std::vector<Action> Policy::predict(const Observation& observation) {
  return in_turn([&] { return state_->predict(observation.contents_->message); });
}

void Policy::observe(const Observation& observation) {
  in_turn([&] { state_->observe(observation.contents_->message); });
}

std::vector<Action> Policy::continue_chunk(const Observation& observation, int executed_steps,
                                           int inference_delay) {
  return in_turn([&] {
    Message request = observation.contents_->message;
    request.values["executed_steps"] = executed_steps;
    request.values["inference_delay"] = inference_delay;
    return state_->predict(std::move(request));
  });
}

void Policy::reset() {
  in_turn([&] {
    state_->session.reset();
    state_->waiting.clear();
  });
}

void Policy::seed(std::uint64_t seed) {
  in_turn([&] { state_->loaded.seed = seed; });
}

}  // namespace sinew::v1
