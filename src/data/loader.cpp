#include "data/loader.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/speedups.h"
#include "batch/mixed.h"
#include "data/augmentation.h"
#include "data/crop_and_jitter.h"
#include "data/fingerprint.h"
#include "data/sample_order.h"

namespace sinew {
namespace {

/// A batch is shared among threads in pieces of about this size.
constexpr std::int64_t kPieceBytes = 4'000'000;

}  // namespace

/// Batches wait in a queue in stream order. Each thread takes the next piece of the oldest batch
/// that has one left, and opens a new batch when there is none and the queue has room.
class Loader::Pipeline {
 public:
  Pipeline(const Dataset& dataset, std::span<const std::int64_t> episodes, LoaderSettings settings)
      : dataset_(dataset),
        settings_(std::move(settings)),
        augmentation_(settings_.image_transforms),
        episodes_(episodes.begin(), episodes.end()) {
    if (episodes.empty()) fail("There are no episodes of {} to load.", dataset.info().source);
    if (settings_.batch_size < 1 || settings_.start < 0) {
      fail("A loader needs a batch size of at least 1 and a start of at least 0.");
    }
    const std::int64_t largest_batch = choose_parts();
    dataset.verify(settings_.sample, episodes);
    if (!dataset.info().parts.empty()) std::ranges::sort(episodes_);
    list_samples(episodes_);
    list_sources();
    std::int64_t sample_bytes = 1;
    for (const auto& [name, tensor] : dataset.allocate(1, settings_.sample).tensors) {
      sample_bytes += static_cast<std::int64_t>(tensor.nbytes());
    }
    piece_size_ = std::clamp<std::int64_t>(kPieceBytes / sample_bytes, 1, largest_batch);
    const int threads = std::max(1, settings_.threads);
    depth_ = 2 + (threads * piece_size_ / largest_batch);
    for (int i = 0; i < threads; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }

  Batch next() {
    std::unique_lock lock(mutex_);
    ++asked_;
    if (!reads_ahead_) work_ready_.notify_all();
    batch_done_.wait(lock, [&] { return queue_.empty() ? at_end() : queue_.front().is_done(); });
    if (queue_.empty()) return {};
    Slot slot = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work_ready_.notify_all();
    if (slot.error) std::rethrow_exception(slot.error);
    for (auto& [name, tensor] : slot.batch.tensors) {
      if (tensor.scalar_type() == at::kDouble) tensor = tensor.to(at::kFloat);
    }
    return std::move(slot.batch);
  }

  [[nodiscard]] std::int64_t frame_count() const { return first_items_.back(); }

  [[nodiscard]] std::int64_t frame_at(std::int64_t position) const {
    const std::int64_t item = settings_.shuffle ? shuffled_at(position) : position % frame_count();
    const auto episode = std::ranges::upper_bound(first_items_, item) - first_items_.begin() - 1;
    return first_frames_[episode] + item - first_items_[episode];
  }

  [[nodiscard]] std::string fingerprint() const {
    return data_fingerprint(dataset_, settings_.sample, episodes_);
  }

 private:
  /// The items of one dataset, which are passed through in an order of their own.
  struct Source {
    std::size_t part = 0;
    std::int64_t first_item = 0;
    std::int64_t count = 0;
    std::uint64_t seed = 0;
  };

  struct Slot {
    std::int64_t position = 0;
    std::int64_t size = 0;
    std::int64_t claimed = 0;
    std::int64_t finished = 0;
    Batch batch;
    std::exception_ptr error;

    [[nodiscard]] bool is_done() const { return finished == size; }
  };

  /// Returns the size of the largest batch.
  std::int64_t choose_parts() {
    if (settings_.stride <= 0) {
      settings_.stride = settings_.batch_size;
      settings_.parts = {{.offset = 0, .size = settings_.batch_size}};
    }
    std::int64_t largest = 1;
    std::int64_t reached = 0;
    for (const StreamPart& part : settings_.parts) {
      if (part.size == 0) continue;
      if (part.size < 0 || part.offset < reached || part.offset + part.size > settings_.stride) {
        fail("A loader's parts must ascend within its stride of {} samples.", settings_.stride);
      }
      reached = part.offset + part.size;
      largest = std::max(largest, part.size);
    }
    return largest;
  }

  void list_samples(std::span<const std::int64_t> episodes) {
    const std::int64_t dropped = settings_.dropped_last_frames;
    for (const std::int64_t index : episodes) {
      const Episode& episode = dataset_.info().episode(index);
      if (episode.length <= dropped) continue;
      const std::size_t part = dataset_.info().part_of_episode(index);
      if (sources_.empty() || sources_.back().part != part) {
        sources_.push_back(
            {.part = part, .first_item = first_items_.back(), .seed = settings_.seed});
      }
      sources_.back().count += episode.length - dropped;
      first_frames_.push_back(episode.first_frame);
      first_items_.push_back(first_items_.back() + episode.length - dropped);
    }
    if (first_frames_.empty()) {
      fail(
          "No episode of {} is longer than the {} frames that are dropped from its end. Lower "
          "--policy.drop_n_last_frames, or for OFT --policy.chunk_size.",
          dataset_.info().source, dropped);
    }
    if (const std::size_t lost = episodes.size() - first_frames_.size(); lost > 0) {
      log::warn(
          "{} of {} episodes give no sample, as the last {} frames of each are dropped "
          "(--policy.drop_n_last_frames, or OFT's chunk).",
          lost, episodes.size(), dropped);
    }
  }

  void list_sources() {
    const std::vector<DatasetPart>& parts = dataset_.info().parts;
    if (parts.empty()) return;
    std::vector<double> weights;
    for (Source& source : sources_) {
      source.seed = Random(settings_.seed, "dataset", source.part).bits();
      weights.push_back(parts[source.part].weight_for(source.count));
    }
    blend_.emplace(settings_.seed, weights);
  }

  [[nodiscard]] std::int64_t shuffled_at(std::int64_t position) const {
    const auto [number, ordinal] =
        blend_ ? blend_->at(position) : Blend::Draw{.source = 0, .ordinal = position};
    const Source& source = sources_[number];
    return source.first_item + shuffled_item(source.seed, source.count, ordinal);
  }

  [[nodiscard]] const StreamPart& next_part() const {
    return settings_.parts[opened_ % std::ssize(settings_.parts)];
  }

  [[nodiscard]] std::int64_t next_position() const {
    const std::int64_t strides = opened_ / std::ssize(settings_.parts);
    return settings_.start + (strides * settings_.stride) + next_part().offset;
  }

  [[nodiscard]] bool at_end() const {
    return settings_.parts.empty() || (settings_.end && next_position() >= *settings_.end);
  }

  [[nodiscard]] bool has_unclaimed_rows() const {
    return !queue_.empty() && queue_.back().claimed < queue_.back().size;
  }

  void open_slot() {
    Slot& slot = queue_.emplace_back();
    slot.position = next_position();
    slot.size = next_part().size;
    if (settings_.end) slot.size = std::min(slot.size, *settings_.end - slot.position);
    ++opened_;
    if (slot.size == 0) return;
    try {
      slot.batch = dataset_.allocate(slot.size, settings_.sample);
    } catch (...) {
      slot.error = std::current_exception();
    }
  }

  void work(const std::stop_token& stop) {
    // Each of these threads would otherwise start a team of its own for tensor operations.
    at::internal::lazy_init_num_threads();
    omp_set_num_threads(1);
    const auto has_work = [&] {
      const bool has_room = reads_ahead_ ? std::ssize(queue_) < depth_ : opened_ < asked_;
      return has_unclaimed_rows() || (has_room && !at_end());
    };
    std::unique_lock lock(mutex_);
    while (work_ready_.wait(lock, stop, has_work) && !stop.stop_requested()) {
      if (!has_unclaimed_rows()) open_slot();
      Slot& slot = queue_.back();
      if (slot.size == 0) {
        batch_done_.notify_all();
        continue;
      }
      const std::int64_t first = slot.claimed;
      const std::int64_t count = std::min(piece_size_, slot.size - first);
      slot.claimed += count;
      std::exception_ptr error = slot.error;
      lock.unlock();
      try {
        if (!error) fill(slot, first, count);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (!slot.error) slot.error = error;
      slot.finished += count;
      if (slot.is_done()) batch_done_.notify_all();
    }
  }

  void fill(Slot& slot, std::int64_t first, std::int64_t count) const {
    std::vector<std::int64_t> frames(count);
    for (std::int64_t i = 0; i < count; ++i) frames[i] = frame_at(slot.position + first + i);
    dataset_.read_into(slot.batch, first, frames, settings_.sample);
    if (!augmentation_.is_active() && !settings_.crops_and_jitters) return;
    for (const Feature& camera : dataset_.info().features) {
      if (!camera.is_camera()) continue;
      for (std::int64_t row = first; row < first + count; ++row) {
        const at::Tensor sample = pictures_of(slot.batch, camera.name, row);
        if (!sample.defined()) continue;
        // As in LeRobot, the frames of one history are changed alike.
        for (const at::Tensor& picture :
             sample.dim() == 3 ? std::vector{sample} : sample.unbind()) {
          Random random(settings_.seed, "augment " + camera.name, 0, slot.position + row);
          augmentation_.apply(picture, random);
          if (settings_.crops_and_jitters) CropAndJitter::draw(random).apply(picture);
        }
      }
    }
  }

  const Dataset& dataset_;
  LoaderSettings settings_;
  Augmentation augmentation_;
  std::vector<std::int64_t> episodes_;
  /// Per episode: its first frame in the dataset, and its first item in an unshuffled pass.
  std::vector<std::int64_t> first_frames_;
  std::vector<std::int64_t> first_items_{0};
  std::vector<Source> sources_;
  std::optional<Blend> blend_;
  bool reads_ahead_ = applies(Speedup::kPrefetch);
  std::int64_t piece_size_ = 1;
  std::int64_t depth_ = 2;

  std::mutex mutex_;
  std::condition_variable_any work_ready_;
  std::condition_variable batch_done_;
  std::deque<Slot> queue_;
  /// The number of batches that have entered the queue.
  std::int64_t opened_ = 0;
  /// The number of calls of `next`.
  std::int64_t asked_ = 0;
  /// Last, so that the threads end before anything that they use.
  std::vector<std::jthread> workers_;
};

Loader::Loader(const Dataset& dataset, std::span<const std::int64_t> episodes,
               LoaderSettings settings)
    : pipeline_(std::make_unique<Pipeline>(dataset, episodes, std::move(settings))) {}

Loader::~Loader() = default;

Batch Loader::next() { return pipeline_->next(); }

std::int64_t Loader::frame_count() const { return pipeline_->frame_count(); }

std::int64_t Loader::frame_at(std::int64_t position) const { return pipeline_->frame_at(position); }

std::string Loader::fingerprint() const { return pipeline_->fingerprint(); }

}  // namespace sinew
