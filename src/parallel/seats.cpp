#include "parallel/seats.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "parallel/channel.h"
#include "parallel/launch.h"

namespace sinew {
namespace {

std::string first_word_of(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

bool share_a_machine(const Allotment& one, const Allotment& other) {
  return one.host == other.host && one.boot == other.boot;
}

/// The ranks that were given the same cores of the same machine as `own`.
std::vector<int> ranks_beside(std::span<const Allotment> ranks, const Allotment& own) {
  std::vector<int> beside;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (share_a_machine(ranks[rank], own) && ranks[rank].cores == own.cores) beside.push_back(rank);
  }
  return beside;
}

/// Of the `place`th of `count` ranks with one mask. `nodes` hold only the cores of that mask.
Seat bind_seat(const Allotment& own, std::size_t place, std::size_t count,
               const std::vector<NumaNode>& nodes) {
  Seat seat;
  for (std::size_t index = 0; index < nodes.size() && nodes.size() > 1; ++index) {
    bool is_own = false;
    if (!own.card.empty()) {
      is_own = nodes[index].id == own.card_node;
    } else if (count % nodes.size() == 0) {
      is_own = index == place / (count / nodes.size());
    } else if (count > 1 && nodes.size() % count == 0) {
      is_own = place == index / (nodes.size() / count);
    }
    if (!is_own) continue;
    seat.nodes.push_back(nodes[index].id);
    std::ranges::copy(nodes[index].cores, std::back_inserter(seat.cores));
  }
  if (seat.cores.empty()) seat.cores = own.cores;
  std::ranges::sort(seat.cores);
  return seat;
}

}  // namespace

Allotment own_allotment(std::string card, const fs::path& system) {
  Allotment own{.host = host_name(),
                .boot = boot_id(),
                .usable_cores = usable_cores(),
                .card = std::move(card)};
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &mask)) own.cores.push_back(core);
    }
  }
  if (own.card.empty()) return own;
  const auto node = first_word_of(system / "bus/pci/devices" / lower_case(own.card) / "numa_node");
  if (!node.empty()) own.card_node = std::stoi(node);
  return own;
}

std::vector<NumaNode> numa_nodes(const fs::path& system) {
  const fs::path folder = system / "devices/system/node";
  std::vector<NumaNode> nodes;
  for (const int id : parse_core_list(first_word_of(folder / "online"))) {
    const std::string list = first_word_of(folder / fmt::format("node{}", id) / "cpulist");
    nodes.push_back({.id = id, .cores = parse_core_list(list)});
  }
  return nodes;
}

void require_own_cards(std::span<const Allotment> ranks) {
  for (const Allotment& own : ranks) {
    std::set<std::string> cards;
    std::vector<int> sharers;
    int count = 0;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      if (ranks[rank].card.empty() || !share_a_machine(ranks[rank], own)) continue;
      ++count;
      cards.insert(ranks[rank].card);
      if (ranks[rank].card == own.card) sharers.push_back(rank);
    }
    if (sharers.size() <= 1) continue;
    fail(
        "{} has {} ranks for {} card{}, so {} would share one. Start one rank for each card, and "
        "use --policy.device=cuda without a number; or check CUDA_VISIBLE_DEVICES.",
        own.host, count, cards.size(), cards.size() == 1 ? "" : "s", name_ranks(sharers));
  }
}

Seat choose_seat(std::span<const Allotment> ranks, int rank, std::span<const NumaNode> nodes) {
  const Allotment& own = ranks[rank];
  std::vector<NumaNode> allowed;
  for (const NumaNode& node : nodes) {
    NumaNode within{.id = node.id};
    std::ranges::set_intersection(node.cores, own.cores, std::back_inserter(within.cores));
    if (!within.cores.empty()) allowed.push_back(std::move(within));
  }
  const std::vector<int> beside = ranks_beside(ranks, own);
  std::vector<Seat> seats;
  seats.reserve(beside.size());
  for (const int other : beside) {
    seats.push_back(bind_seat(ranks[other], seats.size(), beside.size(), allowed));
  }
  Seat seat = seats[std::ranges::find(beside, rank) - beside.begin()];
  const std::int64_t sharers = std::ranges::count(seats, seat.cores, &Seat::cores);
  const std::int64_t threads =
      std::min(std::ssize(seat.cores) / sharers, own.usable_cores / std::ssize(beside));
  seat.threads = static_cast<int>(std::max<std::int64_t>(threads, 1));
  return seat;
}

void bind_to_cores(std::span<const int> cores) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int core : cores) CPU_SET(core, &mask);
  std::error_code ignored;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof(mask), &mask);
  }
}

std::vector<int> parse_core_list(std::string_view list) {
  std::vector<int> cores;
  std::istringstream ranges{std::string(list)};
  for (std::string range; std::getline(ranges, range, ',');) {
    const int last = std::stoi(range.substr(range.find('-') + 1));
    for (int core = std::stoi(range); core <= last; ++core) cores.push_back(core);
  }
  return cores;
}

std::string format_core_list(std::span<const int> cores) {
  const std::string named = name_ranks(cores);
  return replace_all(named.substr(named.find(' ') + 1), " ", "");
}

}  // namespace sinew
