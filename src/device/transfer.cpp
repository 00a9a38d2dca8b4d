#include "device/transfer.h"

#include <ATen/ATen.h>

#include "base/speedups.h"
#include "device/graph_constants.h"

namespace sinew {

at::Tensor to_device(const at::Tensor& tensor, c10::Device device) {
  if (!tensor.defined() || tensor.device() == device) return tensor;
  Card* card = card_of(device);
  if (card == nullptr || !tensor.is_cpu() || tensor.requires_grad()) return tensor.to(device);
  if (GraphConstants* constants = GraphConstants::current()) {
    return constants->find_or_copy(tensor, device);
  }
  if (tensor.numel() == 0 || !applies(Speedup::kOverlapCopies)) return tensor.to(device);
  return card->upload(card->allocate_pinned(tensor.sizes(), tensor.scalar_type()).copy_(tensor));
}

Download::Download(const at::Tensor& tensor) {
  Card* card = card_of(tensor.device());
  if (card == nullptr) {
    values_ = tensor.detach().cpu();
    return;
  }
  values_ = card->allocate_pinned(tensor.sizes(), tensor.scalar_type());
  values_.copy_(tensor.detach().contiguous(), /*non_blocking=*/true);
  fence_ = card->fence();
}

const at::Tensor& Download::values() const {
  if (!has_arrived()) fence_.wait();
  return values_;
}

void synchronize(c10::Device device) {
  if (Card* card = card_of(device)) card->fence().wait();
}

}  // namespace sinew
