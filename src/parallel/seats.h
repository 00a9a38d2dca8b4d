#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace sinew {

/// What a rank has been given by its launcher and its machine.
struct Allotment {
  /// Together they name its machine.
  std::string host;
  std::string boot;
  /// Its affinity mask, ascending.
  std::vector<int> cores;
  /// How many of them its container lets it keep busy.
  int usable_cores = 1;
  /// The PCI address of its card, if it has one, and the NUMA node of that if it is known.
  std::string card;
  int card_node = -1;
};

/// A rank's share of its machine.
struct Seat {
  std::vector<int> cores;
  /// The NUMA nodes that it is bound to. Empty if it keeps its whole mask.
  std::vector<int> nodes;
  int threads = 1;
};

struct NumaNode {
  int id = 0;
  std::vector<int> cores;
};

/// This process's. `system` is the kernel's /sys.
Allotment own_allotment(std::string card, const fs::path& system = "/sys");
std::vector<NumaNode> numa_nodes(const fs::path& system = "/sys");

/// Fails if two ranks have one card.
void require_own_cards(std::span<const Allotment> ranks);

/// A rank goes to the NUMA node of its card. Ranks without cards spread over the nodes, if that
/// comes out even. Nobody leaves its mask, and those with the same cores divide them as threads.
Seat choose_seat(std::span<const Allotment> ranks, int rank, std::span<const NumaNode> nodes);

/// For every thread of this process.
void bind_to_cores(std::span<const int> cores);

/// The kernel's notation: "0-3,8".
std::vector<int> parse_core_list(std::string_view list);
std::string format_core_list(std::span<const int> cores);

}  // namespace sinew
