#include <ATen/ATen.h>
#include <ATen/ThreadLocalState.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "device/ranges.h"
#include "parallel/collectives.h"
#include "parallel/link.h"

// LibTorch exports ProcessGroupGloo, but not the headers of Gloo that its own header includes.
// CMake supplies empty ones, and these declarations are all that it needs of them. No object of
// these types is made or used here.
// NOLINTBEGIN
namespace gloo {
class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};
namespace transport {
class Device;
class UnboundBuffer {
 public:
  virtual ~UnboundBuffer() = 0;
};
}  // namespace transport
namespace rendezvous {
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const std::vector<std::string>&) = 0;
  virtual void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) = 0;
};
}  // namespace rendezvous
}  // namespace gloo
// NOLINTEND

#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace sinew {
namespace {

/// The coordinator decides when a wait is too long, since it can name the rank at fault.
constexpr std::chrono::milliseconds kEndless = std::chrono::days(20);
/// What a rank receives at once is summed while it is still in the cache.
constexpr std::int64_t kRoundBytes = 1 << 20;
constexpr std::int64_t kLeastChunkBytes = 64 << 10;

struct Bytes {
  char* data = nullptr;
  std::int64_t size = 0;

  /// As much of that range as there is.
  [[nodiscard]] Bytes piece(std::int64_t first, std::int64_t most) const {
    first = std::min(first, size);
    return {.data = data + first, .size = std::min(most, size - first)};
  }
};

Bytes bytes_of(const at::Tensor& tensor) {
  return {.data = static_cast<char*>(tensor.data_ptr()),
          .size = static_cast<std::int64_t>(tensor.nbytes())};
}

/// Not ATen's, which would start a second team of threads. `sum` may be either term.
template <class T>
void add_as(Bytes sum, const char* left, const char* right) {
  auto* out = reinterpret_cast<T*>(sum.data);
  const auto* a = reinterpret_cast<const T*>(left);
  const auto* b = reinterpret_cast<const T*>(right);
  const auto count = static_cast<std::int64_t>(sum.size / sizeof(T));
  if constexpr (std::is_same_v<T, float>) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(a[i] + b[i]);
  }
}

using Adder = void (*)(Bytes sum, const char* left, const char* right);

Adder adder_for(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return add_as<float>;
    case at::kDouble:
      return add_as<double>;
    case at::kBFloat16:
      return add_as<at::BFloat16>;
    case at::kHalf:
      return add_as<at::Half>;
    case at::kLong:
      return add_as<std::int64_t>;
    case at::kInt:
      return add_as<std::int32_t>;
    case at::kByte:
      return add_as<std::uint8_t>;
    case at::kBool:
      return add_as<bool>;
    default:
      fail("Ranks cannot sum values of the type {}.", c10::toString(type));
  }
}

/// Gloo's own reduce-scatter is an all-reduce of a whole copy, and its all-gather fills a whole
/// copy first. These are made of its sends and receives, in place, on one thread in the order of
/// the calls. Every sum is taken in the order of the ranks, whatever a value's place in a tensor.
class GlooCollectives final : public HostCollectives {
 public:
  explicit GlooCollectives(c10::intrusive_ptr<c10d::Backend> group)
      : group_(std::move(group)),
        rank_(group_->getRank()),
        size_(group_->getSize()),
        chunk_(std::max(kRoundBytes / std::max(size_ - 1, 1) / 64 * 64, kLeastChunkBytes)),
        thread_([this] { work(); }) {}

  ~GlooCollectives() override {
    enqueue({});
    thread_.join();
  }

  [[nodiscard]] std::string name() const override { return "Gloo"; }

  Pending all_reduce(const at::Tensor& values) override {
    return submit("gloo:all_reduce", [this, values, add = adder_for(values.scalar_type())] {
      const Bytes all = bytes_of(values);
      if (all.size * size_ <= kLeastChunkBytes) {
        // One round, in which everybody sums everything.
        sum_chunk(all, [&](int) { return all; }, add);
        return;
      }
      const std::int64_t part = ((all.size / size_) + 64) / 64 * 64;
      Transfers gathers;
      for (std::int64_t at = 0; at < part; at += chunk_) {
        const auto chunk_of = [&](int rank) {
          return all.piece(rank * part, part).piece(at, chunk_);
        };
        sum_chunk(chunk_of(rank_), chunk_of, add);
        finish(gathers);
        gathers = swap_with_all([&](int) { return chunk_of(rank_); }, chunk_of);
      }
      finish(gathers);
    });
  }

  Pending reduce_scatter(const at::Tensor& part, const at::Tensor& whole) override {
    return submit("gloo:reduce_scatter", [this, part, whole, add = adder_for(part.scalar_type())] {
      const Bytes own = bytes_of(part);
      const Bytes all = bytes_of(whole);
      for (std::int64_t at = 0; at < own.size; at += chunk_) {
        sum_chunk(
            own.piece(at, chunk_),
            [&](int rank) { return all.piece(rank * own.size, own.size).piece(at, chunk_); }, add);
      }
    });
  }

  Pending all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    return submit("gloo:all_gather", [this, part, whole] {
      const Bytes own = bytes_of(part);
      const auto part_of = [&](int rank) {
        return bytes_of(whole).piece(rank * own.size, own.size);
      };
      Transfers transfers = swap_with_all([&](int) { return own; }, part_of);
      if (char* place = part_of(rank_).data; place != own.data && own.size > 0) {
        std::memcpy(place, own.data, own.size);
      }
      finish(transfers);
    });
  }

  Pending broadcast(const at::Tensor& values, int from) override {
    return submit("gloo:broadcast", [this, values, from] {
      if (values.numel() == 0) return;
      std::vector<at::Tensor> tensors = as_tensors(bytes_of(values));
      c10d::BroadcastOptions options;
      options.rootRank = from;
      options.timeout = kEndless;
      group_->broadcast(tensors, options)->wait();
    });
  }

  /// In each round the news travels twice as far, so that hundreds of ranks can ask at every step.
  bool any(bool condition) override {
    char known = condition ? 1 : 0;
    submit("gloo:any", [this, &known] {
      for (int distance = 1; distance < size_; distance *= 2) {
        char heard = 0;
        Transfers transfers;
        receive({&heard, 1}, (rank_ + size_ - distance) % size_, transfers);
        send({&known, 1}, (rank_ + distance) % size_, transfers);
        next_tag();
        finish(transfers);
        known = std::max(known, heard);
      }
    }).wait();
    return known != 0;
  }

 private:
  using Transfers = std::vector<c10::intrusive_ptr<c10d::Work>>;
  using BytesByRank = std::function<Bytes(int rank)>;

  static std::vector<at::Tensor> as_tensors(Bytes bytes) {
    return {at::from_blob(bytes.data, {bytes.size}, at::kByte)};
  }

  void send(Bytes bytes, int to, Transfers& transfers) {
    if (bytes.size == 0) return;
    std::vector<at::Tensor> tensors = as_tensors(bytes);
    transfers.push_back(group_->send(tensors, to, tag_));
  }

  void receive(Bytes bytes, int from, Transfers& transfers) {
    if (bytes.size == 0) return;
    std::vector<at::Tensor> tensors = as_tensors(bytes);
    transfers.push_back(group_->recv(tensors, from, tag_));
  }

  void next_tag() { tag_ = (tag_ + 1) % (1 << 30); }

  static void finish(Transfers& transfers) {
    for (const auto& transfer : transfers) transfer->wait(kEndless);
    transfers.clear();
  }

  /// Each rank begins with another peer, so that they do not all queue at one.
  Transfers swap_with_all(const BytesByRank& outgoing, const BytesByRank& incoming) {
    Transfers transfers;
    for (int step = 1; step < size_; ++step) {
      const int from = (rank_ + size_ - step) % size_;
      const int to = (rank_ + step) % size_;
      receive(incoming(from), from, transfers);
      send(outgoing(to), to, transfers);
    }
    next_tag();
    return transfers;
  }

  /// Gives each rank this one's term of its sum, and adds up the terms of this one's.
  void sum_chunk(Bytes sum, const BytesByRank& term_for, Adder add) {
    scratch_.resize(chunk_ * size_);
    const auto term_from = [&](int rank) {
      return rank == rank_ ? term_for(rank) : Bytes{scratch_.data() + (rank * chunk_), sum.size};
    };
    Transfers transfers = swap_with_all(term_for, term_from);
    finish(transfers);
    const char* so_far = term_from(0).data;
    for (int rank = 1; rank < size_; ++rank) {
      // `sum` may be this rank's own term, which must last until it has been added.
      const Bytes target = rank == size_ - 1 ? sum : Bytes{scratch_.data(), sum.size};
      add(target, so_far, term_from(rank).data);
      so_far = target.data;
    }
  }

  Pending submit(const char* name, std::function<void()> job) {
    if (at::hasThreadLocalCallbacks()) {
      // The caller's profiler gets one range for the whole, and none for its messages.
      job = [name, caller = at::ThreadLocalState(), job = std::move(job)] {
        const at::ThreadLocalStateGuard watched(caller);
        const ProfileRange range(name);
        const at::DisableRecordFunctionGuard no_parts;
        job();
      };
    }
    auto done = std::make_shared<std::promise<void>>();
    Pending pending([future = done->get_future().share()] { future.get(); });
    enqueue([job = std::move(job), done]() mutable {
      try {
        // The job's tensors are let go before anybody learns that it is done.
        std::exchange(job, nullptr)();
        done->set_value();
      } catch (const std::exception& error) {
        const std::string_view text = error.what();
        done->set_exception(std::make_exception_ptr(Error(fmt::format(
            "The connection to another rank broke. Check the network between the nodes. Gloo "
            "says: {}",
            text.substr(0, text.find('\n'))))));
      }
    });
    return pending;
  }

  /// An empty job ends the thread.
  void enqueue(std::function<void()> job) {
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    has_job_.notify_one();
  }

  void work() {
    while (true) {
      std::unique_lock lock(mutex_);
      has_job_.wait(lock, [this] { return !jobs_.empty(); });
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      if (!job) return;
      job();
    }
  }

  c10::intrusive_ptr<c10d::Backend> group_;
  int rank_;
  int size_;
  std::int64_t chunk_;
  int tag_ = 0;
  std::vector<char> scratch_;
  std::mutex mutex_;
  std::condition_variable has_job_;
  std::deque<std::function<void()>> jobs_;
  std::thread thread_;
};

/// Threads that start while it lives take no core from another when they wake. Gloo's socket thread
/// spins while a sender holds a connection, so it would spin away a whole time slice on the very
/// core that the sender needs.
class PatientThreads {
 public:
  PatientThreads() : was_usual_(sched_getscheduler(0) == SCHED_OTHER) { choose(SCHED_BATCH); }
  ~PatientThreads() { choose(SCHED_OTHER); }
  PatientThreads(const PatientThreads&) = delete;
  PatientThreads& operator=(const PatientThreads&) = delete;

 private:
  void choose(int policy) const {
    const sched_param none{};
    if (was_usual_) sched_setscheduler(0, policy, &none);
  }

  bool was_usual_;
};

}  // namespace

std::unique_ptr<HostCollectives> connect_hosts(const c10::intrusive_ptr<c10d::Store>& store,
                                               const Link& link) {
  using Group = c10d::ProcessGroupGloo;
  const Launch& launch = link.launch();
  const std::chrono::duration<double> timeout(std::max(launch.join_timeout_s, 10.0));
  const auto options = Group::Options::create(std::chrono::ceil<std::chrono::seconds>(timeout));
  options->threads = 1;
  const std::string named = process_variable("GLOO_SOCKET_IFNAME");
  const std::string interface = named.substr(0, named.find(','));
  try {
    const PatientThreads patient;
    options->devices.push_back(interface.empty() ? Group::createDeviceForHostname(link.address())
                                                 : Group::createDeviceForInterface(interface));
    return std::make_unique<GlooCollectives>(
        c10::make_intrusive<Group>(store, launch.rank, launch.size, options));
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    fail(
        "The ranks have met, but cannot connect to each other through {}. Open the nodes' ports to "
        "each other, or name the right network interface in GLOO_SOCKET_IFNAME. Gloo says: {}",
        interface.empty() ? link.address() : interface, text.substr(0, text.find('\n')));
  }
}

}  // namespace sinew
