#include "eval/crew.h"

#include <ATen/Parallel.h>

#include <utility>

namespace sinew {
namespace {

/// A chore holds about one frame of a video. This is more than the usual actions per call.
constexpr std::size_t kLongestBacklog = 16;

}  // namespace

void Crew::post(Job job) {
  const Lock lock(mutex_);
  jobs_.push_back(std::move(job));
  ++unfinished_jobs_;
  offered_.notify_one();
}

void Crew::post_first(Job job) {
  const Lock lock(mutex_);
  jobs_.push_front(std::move(job));
  ++unfinished_jobs_;
  offered_.notify_one();
}

void Crew::defer(Chores& chores, Job chore) {
  Lock lock(mutex_);
  if (chores.waiting_.empty() && !chores.is_running_) ready_.push_back(&chores);
  chores.waiting_.push_back(std::move(chore));
  offered_.notify_one();
  shorten(lock, chores, kLongestBacklog);
}

void Crew::drain(Chores& chores) {
  Lock lock(mutex_);
  shorten(lock, chores, 0);
}

void Crew::run(const Job& lead) {
  if (lead) ++unfinished_jobs_;
  at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t thread, std::int64_t) {
    if (thread == 0 && lead) {
      Lock lock(mutex_);
      do_job(lock, lead);
    }
    work();
  });
  if (error_) std::rethrow_exception(error_);
}

void Crew::help_until(const std::function<bool()>& is_done) {
  Lock lock(mutex_);
  while (!error_ && !is_done()) {
    if (jobs_.empty()) {
      progressed_.wait(lock);
    } else {
      do_next_job(lock);
    }
  }
  if (error_) std::rethrow_exception(error_);
}

void Crew::work() {
  Lock lock(mutex_);
  while (!error_ && unfinished_jobs_ > 0) {
    if (!jobs_.empty()) {
      do_next_job(lock);
    } else if (!ready_.empty()) {
      do_chore(lock, *ready_.front());
    } else {
      offered_.wait(lock);
    }
  }
}

void Crew::do_job(Lock& lock, Job job) {
  attempt(lock, std::move(job));
  if (--unfinished_jobs_ == 0) offered_.notify_all();
}

void Crew::do_next_job(Lock& lock) {
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  do_job(lock, std::move(job));
}

void Crew::do_chore(Lock& lock, Chores& chores) {
  std::erase(ready_, &chores);
  Job chore = std::move(chores.waiting_.front());
  chores.waiting_.pop_front();
  chores.is_running_ = true;
  attempt(lock, std::move(chore));
  chores.is_running_ = false;
  if (chores.waiting_.empty()) return;
  ready_.push_back(&chores);
  offered_.notify_one();
}

void Crew::attempt(Lock& lock, Job job) {
  lock.unlock();
  std::exception_ptr error;
  try {
    job();
  } catch (...) {
    error = std::current_exception();
  }
  job = {};  // Freeing what it holds can be slow, too.
  lock.lock();
  if (error && !error_) {
    error_ = error;
    offered_.notify_all();
  }
  progressed_.notify_all();
}

/// A running chore is waited for even after a failure, since the caller may then destroy `chores`.
void Crew::shorten(Lock& lock, Chores& chores, std::size_t most) {
  while (chores.waiting_.size() + (chores.is_running_ ? 1 : 0) > most) {
    if (chores.is_running_) {
      progressed_.wait(lock);
    } else if (error_) {
      break;
    } else {
      do_chore(lock, chores);
    }
  }
  if (!error_) return;
  if (!chores.is_running_) std::erase(ready_, &chores);
  std::rethrow_exception(error_);
}

}  // namespace sinew
