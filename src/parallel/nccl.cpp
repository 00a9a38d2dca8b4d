#define USE_C10D_NCCL

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "parallel/collectives.h"
#include "parallel/link.h"

namespace sinew {
namespace {

/// Each call runs on NCCL's own stream, after what the current stream has been given so far.
class NcclCollectives final : public Collectives {
 public:
  explicit NcclCollectives(c10::intrusive_ptr<c10d::Backend> group) : group_(std::move(group)) {}
  ~NcclCollectives() override { group_->shutdown(); }

  [[nodiscard]] std::string name() const override { return "NCCL"; }

  Pending all_reduce(const at::Tensor& values) override {
    std::vector<at::Tensor> tensors{values};
    return pending(group_->allreduce(tensors));
  }

  Pending reduce_scatter(const at::Tensor& part, const at::Tensor& whole) override {
    at::Tensor output = part;
    at::Tensor input = whole;
    return pending(group_->_reduce_scatter_base(output, input));
  }

  Pending all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    at::Tensor output = whole;
    at::Tensor input = part;
    return pending(group_->_allgather_base(output, input));
  }

  Pending broadcast(const at::Tensor& values, int from) override {
    std::vector<at::Tensor> tensors{values};
    c10d::BroadcastOptions options;
    options.rootRank = from;
    return pending(group_->broadcast(tensors, options));
  }

 private:
  static Pending pending(c10::intrusive_ptr<c10d::Work> work) {
    return Pending([work = std::move(work)] { work->wait(); });
  }

  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace

std::unique_ptr<Collectives> connect_cards(const c10::intrusive_ptr<c10d::Store>& store,
                                           const Link& link, c10::Device device) {
  if (!device.is_cuda()) return nullptr;
  const Launch& launch = link.launch();
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  // The coordinator decides when a wait is too long, since it can name the rank at fault.
  options->timeout = std::chrono::days(20);
  const c10::intrusive_ptr<c10d::Backend> group = c10::make_intrusive<c10d::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", store), launch.rank, launch.size, options);
  group->setBoundDeviceId(device);
  group->eagerConnectSingleDevice(device);
  return std::make_unique<NcclCollectives>(group);
}

}  // namespace sinew
