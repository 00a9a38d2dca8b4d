#include <ATen/ATen.h>

#include "device/gpu.h"
#include "doctor/child.h"
#include "parallel/job.h"
#include "parallel/supervisor.h"

namespace sinew::doctor {
namespace {

constexpr int kRanks = 2;
/// Enough that libraries take their way for large messages.
constexpr std::int64_t kSummedValues = 1'000'000;

Result try_two_ranks(const Request& request) {
  if (!has_children()) return {Status::kSkipped, "only the `sinew` program can start ranks"};
  // Whatever job this process is part of, these two are a job of their own.
  const Launch launch = detect_launch({.nproc = kRanks}, [](const char*) { return std::string(); });
  const Outcome outcome = supervise(launch, rank_command(request));
  if (outcome.status != 0) return {Status::kFailed, outcome.message};
  return {.detail = fmt::format("two ranks on {} get the right sums", request.device)};
}

}  // namespace

int serve_as_rank(const Request& request) {
  Membership membership(detect_launch({}));
  const Result result = result_of([&] {
    start_rank({.threads = 1}, {}, request.device);
    const at::Tensor ramp = at::arange(kSummedValues, at::kFloat);
    const at::Tensor sums = (ramp * (world().rank() + 1)).to(open_device(request.device));
    world().all_reduce(sums).wait();
    if (!sums.cpu().equal(ramp * 3)) fail("The sums are wrong.");
    return Result{};
  });
  membership.leave({.status = result.works() ? 0 : 1, .message = result.detail});
  return 0;
}

Checks rank_checks(const Request& request) {
  return {{{"the all-reduce on " + request.device, "all-reduce"}, {}, [request] {
             return try_two_ranks(request);
           }}};
}

}  // namespace sinew::doctor
