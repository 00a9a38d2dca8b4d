#include "parallel/gradient_buckets.h"

#include <utility>

#include "parallel/weight_shards.h"

namespace sinew {

GradientBuckets::GradientBuckets(const std::vector<Unit>& units, c10::Device device,
                                 bool is_sharded)
    : units_(&units), device_(device), is_sharded_(is_sharded), buckets_(units.size()) {}

std::int64_t GradientBuckets::whole_size(std::size_t unit) const {
  return (*units_)[unit].part_size * world().size();
}

void GradientBuckets::add(std::size_t unit, std::int64_t offset, const at::Tensor& gradient) {
  Bucket& bucket = buckets_[unit];
  const bool is_first = bucket.written.emplace(offset, offset + gradient.numel()).second;
  if (is_first && gradient.numel() == whole_size(unit) && gradient.is_contiguous()) {
    bucket.own = gradient.view(-1);
    return;
  }
  if (!bucket.own.defined()) bucket.own = flat_tensor(whole_size(unit), at::kFloat, device_);
  const at::Tensor place = bucket.own.narrow(0, offset, gradient.numel()).view_as(gradient);
  if (is_first) {
    place.copy_(gradient);
  } else {
    place.add_(gradient);
  }
}

at::Tensor GradientBuckets::take_own(std::size_t unit) {
  Bucket& bucket = buckets_[unit];
  const std::int64_t size = whole_size(unit);
  if (!bucket.own.defined()) bucket.own = flat_tensor(size, at::kFloat, device_);
  bucket.written.emplace(size, size);
  std::int64_t gap = 0;
  for (const auto& [begin, end] : std::exchange(bucket.written, {})) {
    if (gap < begin) bucket.own.slice(0, gap, begin).zero_();
    gap = end;
  }
  return std::exchange(bucket.own, {});
}

void GradientBuckets::reduce(std::size_t unit) {
  Reduction reduction{.unit = unit, .sent = take_own(unit)};
  if (is_sharded_) {
    reduction.received = flat_tensor((*units_)[unit].part_size, at::kFloat, device_);
    reduction.pending = world().reduce_scatter(reduction.received, reduction.sent);
  } else {
    reduction.received = reduction.sent;
    reduction.pending = world().all_reduce(reduction.sent);
  }
  under_way_.push_back(std::move(reduction));
}

void GradientBuckets::wait(std::size_t left) {
  for (; under_way_.size() > left; under_way_.pop_front()) {
    Reduction& reduction = under_way_.front();
    reduction.pending.wait();
    at::Tensor& sum = buckets_[reduction.unit].sum;
    if (sum.defined()) {
      sum.add_(reduction.received);
    } else {
      sum = reduction.received;
    }
  }
}

void GradientBuckets::clear() {
  for (Bucket& bucket : buckets_) bucket = {};
}

}  // namespace sinew
