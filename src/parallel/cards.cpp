#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "device/drivers.h"
#include "parallel/collectives.h"
#include "parallel/link.h"
#include "parallel/nccl.h"

namespace sinew {
namespace {

/// Each call runs on the library's own stream, after what the current stream has been given so far.
class VendorCollectives final : public Collectives {
 public:
  explicit VendorCollectives(Driver::Group group)
      : group_(std::move(group.backend)), library_(std::move(group.library)) {}
  ~VendorCollectives() override { group_->shutdown(); }

  [[nodiscard]] std::string name() const override { return library_; }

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

  std::shared_ptr<c10d::Backend> group_;
  std::string library_;
};

}  // namespace

std::unique_ptr<Collectives> connect_cards(const c10::intrusive_ptr<c10d::Store>& store,
                                           const Link& link, c10::Device device) {
  const Launch& launch = link.launch();
  const auto own_keys = c10::make_intrusive<c10d::PrefixStore>("cards", store);
  Driver::Group group;
  if (device.is_cuda()) {
    group = connect_nccl(own_keys, launch.rank, launch.size, device);
  } else if (Driver* plugin = loaded_plugin()) {
    group = plugin->connect(own_keys, launch.rank, launch.size);
  }
  if (group.backend == nullptr) return nullptr;
  return std::make_unique<VendorCollectives>(std::move(group));
}

}  // namespace sinew
