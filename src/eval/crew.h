#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

namespace sinew {

/// Shares work among ATen's threads. It starts none of its own: beside a team that spins at its
/// barriers, even one more busy thread would slow the policy down. Thread-safe.
class Crew {
 public:
  using Job = std::function<void()>;

  /// Chores that run in order, one at a time, on threads that have no job.
  class Chores {
    friend Crew;
    std::deque<Job> waiting_;
    bool is_running_ = false;
  };

  void post(Job job);
  /// Ahead of those that are waiting.
  void post_first(Job job);

  /// Whoever adds one to a long backlog works part of it off, which bounds its memory. `chores`
  /// must live until it has been drained, or until the last `run` has returned.
  void defer(Chores& chores, Job chore);
  /// Does what is left of them on this thread.
  void drain(Chores& chores);

  /// Works until every job is done, and throws what the first that failed threw. This thread
  /// begins with `lead`, if there is one. Tensor operations within any job use one thread.
  void run(const Job& lead = {});
  /// For `lead`: does jobs until `is_done`, which only a job's work may make true.
  void help_until(const std::function<bool()>& is_done);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void work();
  void do_job(Lock& lock, Job job);
  void do_next_job(Lock& lock);
  void do_chore(Lock& lock, Chores& chores);
  void attempt(Lock& lock, Job job);
  void shorten(Lock& lock, Chores& chores, std::size_t most);

  std::mutex mutex_;
  /// Wakes the threads that have nothing to do.
  std::condition_variable offered_;
  /// Wakes those that wait for a certain job or chore.
  std::condition_variable progressed_;
  std::deque<Job> jobs_;
  /// Waiting or running.
  std::int64_t unfinished_jobs_ = 0;
  /// Those with a chore waiting and none running.
  std::deque<Chores*> ready_;
  std::exception_ptr error_;
};

}  // namespace sinew
