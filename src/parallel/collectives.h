#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <string>

#include "parallel/world.h"

namespace c10d {
class Store;
}

namespace sinew {

class Link;

/// The collectives of `World` for tensors of one kind of device. Tensors are flat.
class Collectives {
 public:
  Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  /// "NCCL".
  [[nodiscard]] virtual std::string name() const = 0;
  virtual Pending all_reduce(const at::Tensor& values) = 0;
  virtual Pending reduce_scatter(const at::Tensor& part, const at::Tensor& whole) = 0;
  virtual Pending all_gather(const at::Tensor& whole, const at::Tensor& part) = 0;
  virtual Pending broadcast(const at::Tensor& values, int from) = 0;
};

/// Those of the host, which also carry its own values.
class HostCollectives : public Collectives {
 public:
  virtual bool any(bool condition) = 0;
};

/// Connects to all other ranks through Gloo.
std::unique_ptr<HostCollectives> connect_hosts(const c10::intrusive_ptr<c10d::Store>& store,
                                               const Link& link);

/// Connects this rank's card to the others' through its vendor's library. Null for a kind of
/// device that has none.
std::unique_ptr<Collectives> connect_cards(const c10::intrusive_ptr<c10d::Store>& store,
                                           const Link& link, c10::Device device);

}  // namespace sinew
