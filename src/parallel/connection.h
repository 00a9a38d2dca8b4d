#pragma once

#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/collectives.h"
#include "parallel/link.h"
#include "parallel/world.h"

namespace sinew {

/// All that ties a rank to the others.
class World::Connection {
 public:
  /// Returns when all ranks have joined. Collectives need `connect_hosts` too.
  explicit Connection(const Launch& launch);

  void connect_hosts();
  /// Returns the name of the library that carries the device's tensors.
  std::string connect_device(c10::Device device);
  /// Returns when all ranks have finished.
  void finish();

  Link& link() { return link_; }
  HostCollectives& hosts() { return *hosts_; }
  Collectives& for_device_of(const at::Tensor& tensor);

  /// Counts a call that hands over `bytes`, in that field of the traffic.
  void count(std::int64_t Traffic::* field, std::int64_t bytes);
  /// Calls `wait`, and lets the heartbeats and the traffic tell of it.
  void wait_in(const std::function<void()>& wait);
  Traffic traffic();

 private:
  class SharedStore;

  c10::intrusive_ptr<c10d::Store> store_;
  Link link_;
  std::unique_ptr<HostCollectives> hosts_;
  std::unique_ptr<Collectives> cards_;
  std::mutex traffic_mutex_;
  Traffic traffic_;
};

/// Makes `world()` give `joined`, or this process alone if it is null.
void set_world(const World* joined);

}  // namespace sinew
