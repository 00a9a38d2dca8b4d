#include "serve/conversation.h"

#include <ATen/ATen.h>

#include <utility>

#include "device/out_of_memory.h"
#include "formats/json_numpy.h"
#include "formats/msgpack.h"
#include "policies/non_finite.h"

namespace sinew {
namespace {

/// Up to this size msgpack is read in less time than another thread would take to wake.
constexpr std::size_t kQuickRequestBytes = std::size_t{1} << 20U;

/// Our own errors are about the request, unless they are about the actions.
Response failure_response(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const NonFiniteActions&) {
    return {
        HttpStatus::kPolicyFailed,
        "The policy's actions for this request are NaN or infinite, and are not sent. Check "
        "that the observation is in the units of the training data, or use another checkpoint."};
  } catch (const Error& error) {
    return {HttpStatus::kBadRequest, error.what()};
  } catch (const std::exception& error) {
    const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
    const char* cause = of_torch != nullptr ? of_torch->what_without_backtrace() : error.what();
    return {HttpStatus::kPolicyFailed, explain_out_of_memory(error, "serve")
                                           .value_or(fmt::format("The policy failed: {}", cause))};
  }
}

}  // namespace

void Conversation::ask(std::string_view bytes, std::shared_ptr<const void> owner,
                       std::function<void(Response)> reply) {
  reply_ = std::move(reply);
  arrival_ = Scheduler::Clock::now();
  if (protocol_ == WireProtocol::kOpenpi && bytes.size() <= kQuickRequestBytes) {
    read_and_submit(bytes, owner);
  } else {
    service_->threads().decoder(
        [this, bytes, owner = std::move(owner)] { read_and_submit(bytes, owner); });
  }
}

void Conversation::read_and_submit(std::string_view bytes,
                                   const std::shared_ptr<const void>& owner) {
  std::optional<Response> refusal;
  try {
    query_ = session_.query(protocol_ == WireProtocol::kOpenpi
                                ? unpack_message(bytes, "The request", owner)
                                : parse_json_numpy(bytes, "The request", &is_wrapped_));
    refusal = submit();
  } catch (const std::exception&) {
    refusal = failure_response(std::current_exception());
  }
  if (refusal) service_->threads().network([this, refusal] { finish(*refusal); });
}

std::optional<Response> Conversation::submit() {
  const auto done = [this](Scheduler::Answer answer) {
    service_->threads().network(
        [this, answer = std::move(answer)] { finish(response_to(answer)); });
  };
  switch (service_->scheduler().submit(
      {.query = &query_, .is_abandoned = &is_abandoned_, .done = done})) {
    case Scheduler::Admission::kQueued:
      return std::nullopt;
    case Scheduler::Admission::kFull:
      return Response{HttpStatus::kUnavailable,
                      fmt::format("{} requests are waiting already. Try again, or raise "
                                  "--max_queue.",
                                  service_->options().max_queue)};
    default:
      return Service::stopping();
  }
}

Response Conversation::response_to(const Scheduler::Answer& answer) {
  if (!answer.prediction) return Service::stopping();
  if (answer.prediction->error) return failure_response(answer.prediction->error);
  if (!query_.placement.empty()) service_->log_once(log::Level::kInfo, query_.placement);
  for (const std::string& remark : query_.remarks) service_->log_once(log::Level::kWarning, remark);
  Response response = actions_response(session_.conclude(query_, answer.prediction->chunk), answer);
  previous_total_s_ = std::chrono::duration<double>(Scheduler::Clock::now() - arrival_).count();
  service_->metrics().observe_reply(answer.queue_s, *previous_total_s_);
  return response;
}

Response Conversation::actions_response(const at::Tensor& actions,
                                        const Scheduler::Answer& answer) const {
  const double infer_ms = 1000 * answer.inference_s;
  const double queue_ms = 1000 * answer.queue_s;
  if (protocol_ == WireProtocol::kOpenVla) {
    // OpenVLA's clients expect one action, in float64.
    const std::string array = dump_json(to_json_numpy(actions.squeeze(0).to(at::kDouble)));
    return {.body = is_wrapped_ ? dump_json(array) : array,
            .server_timing = fmt::format("queue;dur={:.3f}, infer;dur={:.3f}", queue_ms, infer_ms)};
  }
  Json timing{{"infer_ms", infer_ms}, {"queue_ms", queue_ms}, {"batch_size", answer.batch_size}};
  if (previous_total_s_) timing["prev_total_ms"] = 1000 * *previous_total_s_;
  return {.body = pack_message({.arrays = {{"actions", actions}},
                                .values = {{"policy_timing", {{"infer_ms", infer_ms}}},
                                           {"server_timing", timing}}})};
}

void Conversation::finish(Response response) {
  query_ = {};
  if (!is_abandoned_) {
    response = service_->accounted(protocol_ == WireProtocol::kOpenpi ? "websocket" : "act",
                                   std::move(response));
  }
  std::exchange(reply_, nullptr)(std::move(response));  // This may be the object's end.
}

}  // namespace sinew
