#include "parallel/connection.h"

#include <c10/util/ScopeExit.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "device/ranges.h"

namespace sinew {
namespace {

/// For a card without a library of its own: its tensors travel as copies on the host.
class ThroughHost final : public Collectives {
 public:
  explicit ThroughHost(Collectives& hosts) : hosts_(&hosts) {}

  [[nodiscard]] std::string name() const override { return hosts_->name() + ", through the host"; }

  Pending all_reduce(const at::Tensor& values) override {
    const at::Tensor copy = values.cpu();
    return copy_back(hosts_->all_reduce(copy), copy, values);
  }

  Pending reduce_scatter(const at::Tensor& part, const at::Tensor& whole) override {
    const at::Tensor copy = at::empty(part.sizes(), part.scalar_type());
    return copy_back(hosts_->reduce_scatter(copy, whole.cpu()), copy, part);
  }

  Pending all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    const at::Tensor copy = at::empty(whole.sizes(), whole.scalar_type());
    return copy_back(hosts_->all_gather(copy, part.cpu()), copy, whole);
  }

  Pending broadcast(const at::Tensor& values, int from) override {
    const at::Tensor copy = values.cpu();
    return copy_back(hosts_->broadcast(copy, from), copy, values);
  }

 private:
  static Pending copy_back(Pending pending, const at::Tensor& copy, const at::Tensor& target) {
    return Pending([pending = std::move(pending), copy, target]() mutable {
      pending.wait();
      target.copy_(copy);
    });
  }

  Collectives* hosts_;
};

}  // namespace

/// Where Gloo and NCCL leave their addresses for each other. Every rank holds all of it, so no
/// second server is needed, and a lost rank is the link's business alone.
class World::Connection::SharedStore final : public c10d::HashStore {
 public:
  explicit SharedStore(Link* link) : link_(link) { setTimeout(kNoTimeout); }

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override {
    link_->publish(key, std::string(value.begin(), value.end()));
  }

  void multiSet(const std::vector<std::string>& keys,
                const std::vector<std::vector<std::uint8_t>>& values) override {
    for (std::size_t i = 0; i < keys.size(); ++i) set(keys[i], values[i]);
  }

  void keep(const std::string& key, const std::string& bytes) {
    HashStore::set(key, std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
  }

 private:
  Link* link_;
};

World::Connection::Connection(const Launch& launch)
    : store_(c10::make_intrusive<SharedStore>(&link_)),
      link_(launch, [this](const std::string& key, const std::string& bytes) {
        static_cast<SharedStore&>(*store_).keep(key, bytes);
      }) {}

void World::Connection::connect_hosts() {
  ++link_.pulse().calls;
  wait_in([this] { hosts_ = sinew::connect_hosts(store_, link_); });
}

std::string World::Connection::connect_device(c10::Device device) {
  if (device.is_cpu()) return hosts_->name();
  link_.pulse().is_on_card = true;
  if (!cards_) cards_ = connect_cards(store_, link_, device);
  if (!cards_) cards_ = std::make_unique<ThroughHost>(*hosts_);
  return cards_->name();
}

void World::Connection::finish() {
  cards_.reset();
  link_.finish();
}

Collectives& World::Connection::for_device_of(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return *hosts_;
  if (!cards_) connect_device(tensor.device());
  return *cards_;
}

void World::Connection::count(std::int64_t Traffic::* field, std::int64_t bytes) {
  ++link_.pulse().calls;
  const std::scoped_lock lock(traffic_mutex_);
  ++traffic_.calls;
  traffic_.*field += bytes;
}

void World::Connection::wait_in(const std::function<void()>& wait) {
  const ProfileRange range(phase::kCommunication);
  const Stopwatch clock;
  ++link_.pulse().waiting;
  const auto stop_waiting = c10::make_scope_exit([&] {
    --link_.pulse().waiting;
    const std::scoped_lock lock(traffic_mutex_);
    traffic_.wait_s += clock.seconds();
  });
  wait();
}

Traffic World::Connection::traffic() {
  const std::scoped_lock lock(traffic_mutex_);
  return traffic_;
}

}  // namespace sinew
