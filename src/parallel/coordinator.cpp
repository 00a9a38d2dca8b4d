#include "parallel/coordinator.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "parallel/rendezvous.h"

namespace sinew {
namespace {

/// How long an error or a warning is held back, to see whether the other ranks have it too.
constexpr double kCompareS = 1;
constexpr double kQuietJoinS = 5;
constexpr std::size_t kMostErrorsShown = 8;

}  // namespace

double heartbeat_period_s(const Launch& launch) {
  return std::min({launch.rank_timeout_s / 8, launch.stall_timeout_s / 8, 0.5});
}

Coordinator::Coordinator(Launch launch, Descriptor own)
    : launch_(std::move(launch)), listener_(open_meeting(launch_)), members_(launch_.size) {
  greet(std::move(own));
  thread_ = std::thread([this] { run(); });
}

Coordinator::~Coordinator() {
  is_closing_ = true;
  // This wakes the thread.
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

void Coordinator::run() {
  AwakeClock clock;
  double beat_s = 0;
  while (!is_closing_) {
    try {
      listen();
      now_s_ = clock.seconds();
      if (has_ended_) continue;
      if (now_s_ >= beat_s) {
        send_to_all({{"is", "beat"}});
        beat_s = now_s_ + heartbeat_period_s(launch_);
      }
      print_warnings(kCompareS);
      judge();
    } catch (const std::exception& error) {
      end({1, fmt::format("Rank 0 cannot coordinate the job: {}", error.what())});
    }
  }
}

void Coordinator::listen() {
  std::vector<pollfd> interests;
  interests.reserve(members_.size() + strangers_.size() + 1);
  for (const Member& member : members_) interests.push_back(member.channel.interest());
  for (const auto& [channel, since_s] : strangers_) interests.push_back(channel.interest());
  interests.push_back({.fd = listener_.get(), .events = POLLIN});
  poll(interests.data(), interests.size(), AwakeClock::kTickMs);

  for (auto& [channel, since_s] : strangers_) {
    channel.transfer();
    if (const auto hello = channel.receive()) admit(std::exchange(channel, {}), *hello);
  }
  std::erase_if(strangers_, [this](const auto& stranger) {
    return stranger.first.is_closed() || now_s_ - stranger.second > launch_.rank_timeout_s;
  });
  for (int rank = 0; rank < launch_.size; ++rank) {
    Channel& channel = members_[rank].channel;
    if (interests[rank].revents != 0) channel.transfer();
    while (const auto message = channel.receive()) hear(rank, *message);
  }
  if (interests.back().revents == 0) return;
  while (Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    // A node that has been restarted calls again, until rank 0 has been too.
    if (!has_ended_) greet(std::move(socket));
  }
}

void Coordinator::greet(Descriptor socket) {
  Channel& channel = strangers_.emplace_back(Channel(std::move(socket)), now_s_).first;
  channel.send({{"is", "greeting"},
                {"version", kProtocolVersion},
                {"job", launch_.job},
                {"is_open", !has_started_},
                {"rank_timeout_s", launch_.rank_timeout_s},
                {"stall_timeout_s", launch_.stall_timeout_s}});
}

void Coordinator::admit(Channel channel, const Json& hello) {
  const auto has_number = [&](const char* key) {
    return hello.contains(key) && hello[key].is_number_unsigned();
  };
  if (has_started_ || hello["is"] != "hello" || !has_number("rank") || !has_number("size")) return;
  const int rank = hello["rank"];
  const int size = hello["size"];
  std::string problem;
  if (size != launch_.size || rank >= size) {
    problem = fmt::format(
        "The ranks disagree on their number: rank 0 expects {}, and rank {} on {} expects {}. Give "
        "every node the same --nproc and --nnodes.",
        launch_.size, rank, hello.value("host", ""), size);
  } else if (const Json& earlier = members_[rank].hello; !earlier.is_null()) {
    problem = fmt::format(
        "Two processes claim to be rank {}, on {} and on {}. Give each node its own --node_rank, "
        "and each job its own --master_port.",
        rank, earlier.value("host", ""), hello.value("host", ""));
  } else if (!has_ended_) {
    members_[rank] = {.channel = std::move(channel), .hello = hello, .heard_s = now_s_};
    return;
  }
  if (problem.empty()) return;
  channel.send({{"is", "end"}, {"status", 1}, {"text", problem}, {"speak", !launch_.has_one_log}});
  // Rank 0 must be there to hear it, and its link may still be on its way.
  if (!refusal_) refusal_ = problem;
}

void Coordinator::start() {
  // A rank beside rank 0 may have come through the loopback interface. The other nodes reach it
  // where they have reached rank 0.
  std::string address;
  Json roster = Json::array();
  for (const Member& member : members_) {
    if (auto outward = member.channel.outward_address(); !outward.empty()) address = outward;
    roster.push_back(member.hello);
  }
  close_meeting(launch_);
  send_to_all({{"is", "start"}, {"roster", roster}, {"address", address}});
  has_started_ = true;
  progress_s_ = now_s_;
}

void Coordinator::hear(int rank, const Json& message) {
  Member& member = members_[rank];
  member.heard_s = now_s_;
  const Json& kind = message["is"];
  if (kind == "beat" || kind == "done") {
    const std::int64_t calls = message.at("calls");
    const std::int64_t activity = message.at("activity");
    if (calls != member.calls || activity != member.activity) progress_s_ = now_s_;
    member.calls = calls;
    member.activity = activity;
    member.is_done = member.is_done || kind == "done";
    member.is_waiting = member.is_done || message.at("is_waiting") == true;
    member.is_on_card = message.at("is_on_card");
  } else if (kind == "failed") {
    member.failure = {.status = message.at("status"), .message = message.at("text")};
    if (!first_failure_s_) {
      first_failure_s_ = now_s_;
      first_failed_ = rank;
    }
  } else if (kind == "warning") {
    held_warnings_.try_emplace(message.at("text"), Warning{.first_s = now_s_})
        .first->second.ranks.insert(rank);
  } else if (kind == "notice") {
    members_.front().channel.send(message);
  } else {
    send_to_all(message);
  }
}

void Coordinator::send_to_all(const Json& message) {
  for (Member& member : members_) member.channel.send(message);
}

bool Coordinator::is_new_warning(std::string_view text) {
  const std::scoped_lock lock(warnings_mutex_);
  return printed_warnings_.try_emplace(std::string(text), true).first->second;
}

void Coordinator::print_warnings(double older_than_s) {
  std::erase_if(held_warnings_, [&](const auto& held) {
    const auto& [text, warning] = held;
    if (now_s_ - warning.first_s < older_than_s) return false;
    std::unique_lock lock(warnings_mutex_);
    const bool is_new = printed_warnings_.try_emplace(text, false).second;
    lock.unlock();
    const std::vector<int> ranks(warning.ranks.begin(), warning.ranks.end());
    if (is_new) log::warn("On {}: {}", name_ranks(ranks), text);
    return true;
  });
}

void Coordinator::judge() {
  const std::vector<int> lost = ranks_where(
      [](const Member& member) { return !member.hello.is_null() && member.channel.is_closed(); });
  const std::vector<int> silent = ranks_where([this](const Member& member) {
    return !member.hello.is_null() && now_s_ - member.heard_s > launch_.rank_timeout_s;
  });
  if (!lost.empty()) {
    end({1, lost_message(introduce(lost))}, lost);
  } else if (!silent.empty()) {
    end({1, silent_message(introduce(silent), launch_.rank_timeout_s)}, silent);
  } else if (!has_started_) {
    judge_joining();
  } else if (first_failure_s_) {
    judge_failures();
  } else {
    judge_progress();
  }
}

void Coordinator::judge_joining() {
  const auto missing = ranks_where([](const Member& member) { return member.hello.is_null(); });
  const auto place = [this] { return fmt::format("{}:{}", host_name(), port_of(listener_)); };
  if (refusal_) {
    if (!members_.front().hello.is_null()) end({1, *refusal_});
  } else if (missing.empty()) {
    start();
  } else if (now_s_ > launch_.join_timeout_s && missing.front() != 0) {
    end({1, fmt::format("Of {} ranks, {} did not join rank 0 at {} within {:g} s. Check that every "
                        "node runs the command, and the address, the port and the firewall; or "
                        "raise --join_timeout.",
                        launch_.size, name_ranks(missing), place(), launch_.join_timeout_s)});
  } else if (now_s_ > kQuietJoinS && !std::exchange(has_told_of_waiting_, true)) {
    log::info("Waiting up to {:g} s at {} for {}.", launch_.join_timeout_s, place(),
              name_ranks(missing));
  }
}

void Coordinator::judge_failures() {
  const bool are_all_heard = std::ranges::all_of(
      members_, [](const Member& member) { return member.failure || member.is_done; });
  if (!are_all_heard && now_s_ - *first_failure_s_ < kCompareS) return;
  Outcome outcome = *members_[first_failed_].failure;
  std::map<std::string, std::vector<int>> ranks_by_error;
  for (int rank = 0; rank < launch_.size; ++rank) {
    if (const auto& failure = members_[rank].failure)
      ranks_by_error[failure->message].push_back(rank);
  }
  // The first one leads, since it may be the cause of the others.
  const std::vector<int> alike = ranks_by_error.extract(outcome.message).mapped();
  if (alike.size() < members_.size()) {
    outcome.message = fmt::format("{} failed: {}", introduce(alike), outcome.message);
  }
  std::size_t shown = 1;
  for (const auto& [error, ranks] : ranks_by_error) {
    if (shown++ == kMostErrorsShown) {
      outcome.message += "\nMore ranks have failed. Their log files say why.";
      break;
    }
    outcome.message += fmt::format("\n{} failed: {}", introduce(ranks), error);
  }
  end(outcome);
}

void Coordinator::judge_progress() {
  if (std::ranges::all_of(members_, &Member::is_done)) {
    end({});
    return;
  }
  const std::int64_t most = std::ranges::max_element(members_, {}, &Member::calls)->calls;
  const std::int64_t fewest = std::ranges::min_element(members_, {}, &Member::calls)->calls;
  const auto early =
      ranks_where([&](const Member& member) { return member.is_done && member.calls < most; });
  if (!early.empty()) {
    end({1, fmt::format("{} finished while the others still wait for an answer. Check that all "
                        "ranks run the same command.",
                        introduce(early))});
    return;
  }
  // On a card it is the card that waits, which the host cannot tell from its working.
  const bool is_held_up = std::ranges::any_of(
      members_, [](const Member& member) { return member.is_waiting || member.is_on_card; });
  if (!is_held_up) progress_s_ = now_s_;
  if (now_s_ - progress_s_ <= launch_.stall_timeout_s) return;
  const auto behind = ranks_where(
      [&](const Member& member) { return member.calls == fewest && !member.is_waiting; });
  if (behind.empty() || behind.size() == members_.size()) {
    end({1, fmt::format("The ranks have waited {:g} s for each other without any progress. Check "
                        "the network between them, or raise --stall_timeout.",
                        launch_.stall_timeout_s)});
  } else {
    end({1,
         fmt::format("{} got stuck, and kept the others waiting for {:g} s without any progress. "
                     "Check that node's disks and cards, or raise --stall_timeout.",
                     introduce(behind), launch_.stall_timeout_s)});
  }
}

void Coordinator::end(const Outcome& outcome, const std::vector<int>& gone) {
  if (std::exchange(has_ended_, true)) return;
  close_meeting(launch_);
  print_warnings(0);
  Json frozen = Json::array();
  for (const int rank : gone) {
    if (!members_[rank].channel.is_closed()) frozen.push_back(members_[rank].hello);
  }
  std::set<std::string> logs;
  for (int rank = 0; rank < launch_.size; ++rank) {
    Member& member = members_[rank];
    if (member.hello.is_null()) continue;
    const bool speaks = !std::ranges::binary_search(gone, rank) &&
                        logs.insert(member.hello.value("log", "")).second;
    member.channel.send({{"is", "end"},
                         {"status", outcome.status},
                         {"text", outcome.message},
                         {"speak", speaks},
                         {"frozen", frozen}});
  }
}

std::vector<int> Coordinator::ranks_where(
    const std::function<bool(const Member&)>& condition) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < launch_.size; ++rank) {
    if (condition(members_[rank])) ranks.push_back(rank);
  }
  return ranks;
}

std::string Coordinator::introduce(const std::vector<int>& ranks) const {
  const Json& first = members_[ranks.front()].hello;
  return fmt::format("R{} ({}on {}, process {})", name_ranks(ranks).substr(1),
                     ranks.size() > 1 ? "the first " : "", first.value("host", ""),
                     first.value("pid", 0));
}

std::string lost_message(std::string_view who) {
  return fmt::format(
      "{} died without a word, so the job ends. Look for a kill, a crash or a lack of memory in "
      "that node's log.",
      who);
}

std::string silent_message(std::string_view who, double seconds) {
  return fmt::format(
      "{} gave no sign of life for {:g} s, so the job ends. Look for a frozen process or a broken "
      "network, or raise --rank_timeout.",
      who, seconds);
}

}  // namespace sinew
