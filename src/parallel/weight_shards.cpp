#include "parallel/weight_shards.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "device/huge_pages.h"

namespace sinew {
namespace {

/// Frees the memory of `tensor` and of all its views, which keep their shapes.
void drop_memory(const at::Tensor& tensor) {
  tensor.storage().set_data_ptr_noswap(c10::DataPtr(nullptr, tensor.device()));
  tensor.storage().set_nbytes(std::size_t{0});
}

void move_memory(const at::Tensor& from, const at::Tensor& to) {
  to.storage().set_data_ptr_noswap(from.storage().set_data_ptr({nullptr, from.device()}));
  to.storage().set_nbytes(from.storage().nbytes());
  from.storage().set_nbytes(std::size_t{0});
}

/// Makes `whole` the value of `joined`, and its rows those of the parts.
void repoint(JoinedParameters& joined, const at::Tensor& whole) {
  joined.value = whole;
  std::int64_t row = 0;
  for (Parameter* part : joined.parts) {
    const bool trains = part->value.requires_grad();
    const at::Tensor rows = joined.parts.size() == 1 ? whole : whole.narrow(0, row, part->shape[0]);
    part->value = rows.detach().set_requires_grad(trains);
    if (joined.parts.size() > 1) row += part->shape[0];
  }
}

}  // namespace

at::Tensor flat_tensor(std::int64_t count, at::ScalarType type, c10::Device device) {
  at::Tensor tensor = at::empty({count}, at::TensorOptions(device).dtype(type));
  if (device.is_cpu()) ask_for_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

WeightShards::WeightShards(const std::vector<Unit>& units, c10::Device device)
    : units_(&units), device_(device), shards_(units.size()) {}

void WeightShards::allocate(std::size_t unit) {
  const Unit& plan = (*units_)[unit];
  Shard& shard = shards_[unit];
  shard.whole = flat_tensor(plan.part_size * world().size(), plan.lent_type, device_);
  if (plan.is_lent) {
    drop_memory(shard.whole);
    shard.part = flat_tensor(plan.part_size, plan.held_type, device_).zero_();
  } else {
    shard.part = shard.whole.zero_().narrow(0, plan.part_size * world().rank(), plan.part_size);
  }
}

void WeightShards::adopt(std::size_t unit, std::int64_t offset, JoinedParameters& joined) {
  const at::NoGradGuard no_gradients;
  const Unit& plan = (*units_)[unit];
  if (!shards_[unit].part.defined()) allocate(unit);
  const at::Tensor loaded = joined.value;
  if (!plan.is_lent) {
    repoint(joined, whole(unit).narrow(0, offset, loaded.numel()).view_as(loaded).copy_(loaded));
    return;
  }
  const std::int64_t first = plan.part_size * world().rank();
  const std::int64_t begin = std::max(first, offset);
  const std::int64_t end = std::min(first + plan.part_size, offset + loaded.numel());
  if (begin < end) {
    part(unit)
        .slice(0, begin - first, end - first)
        .copy_(loaded.view(-1).slice(0, begin - offset, end - offset));
  }
  const at::Tensor nothing =
      at::full({}, std::numeric_limits<float>::quiet_NaN(), loaded.options());
  repoint(joined, nothing.expand(loaded.sizes()));
}

void WeightShards::publish() const {
  std::vector<Pending> all;
  for (std::size_t unit = 0; unit < shards_.size(); ++unit) {
    if (!(*units_)[unit].is_lent) all.push_back(world().all_gather(whole(unit), part(unit)));
  }
  for (Pending& pending : all) pending.wait();
}

bool WeightShards::is_gathered(std::size_t unit) const {
  return std::ranges::find(gathered_, unit) != gathered_.end();
}

WeightShards::Gathering WeightShards::start_gathering(std::size_t unit) const {
  const Unit& plan = (*units_)[unit];
  Gathering gathering{.sent = part(unit).to(plan.sent_type),
                      .received = flat_tensor(whole(unit).numel(), plan.sent_type, device_)};
  gathering.pending = world().all_gather(gathering.received, gathering.sent);
  return gathering;
}

void WeightShards::gather(std::size_t unit, bool keeps, std::optional<std::size_t> next) {
  Gathering gathering = ahead_ ? std::move(*ahead_) : start_gathering(unit);
  ahead_.reset();
  if (next) ahead_ = start_gathering(*next);
  gathering.pending.wait();
  if (!keeps) return;
  move_memory(gathering.received.to((*units_)[unit].lent_type), whole(unit));
  gathered_.push_back(unit);
}

void WeightShards::release(std::optional<std::size_t> kept_group) {
  std::erase_if(gathered_, [&](std::size_t unit) {
    if ((*units_)[unit].group == kept_group) return false;
    drop_memory(whole(unit));
    return true;
  });
}

}  // namespace sinew
