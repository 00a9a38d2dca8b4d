#include "serve/scheduler.h"

#include <utility>

namespace sinew {

Scheduler::Admission Scheduler::submit(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    if (last_start_) return Admission::kStopping;
    if (std::ssize(waiting_) >= options_->max_queue) return Admission::kFull;
    waiting_.push_back(std::move(job));
  }
  changed_.notify_one();
  return Admission::kQueued;
}

std::int64_t Scheduler::length() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(waiting_);
}

void Scheduler::run(Policy& policy) {
  for (std::vector<Job> jobs = next_batch(); !jobs.empty(); jobs = next_batch()) {
    const bool is_too_late = is_past_grace();
    std::vector<Job> wanted;
    for (Job& job : jobs) {
      if (is_too_late || *job.is_abandoned) {
        job.done({});
      } else {
        wanted.push_back(std::move(job));
      }
    }
    if (!wanted.empty()) compute(policy, wanted);
  }
}

void Scheduler::stop(Clock::duration grace) {
  {
    const std::scoped_lock lock(mutex_);
    last_start_ = Clock::now() + grace;
  }
  changed_.notify_one();
}

std::vector<Scheduler::Job> Scheduler::next_batch() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !waiting_.empty() || last_start_; });
  if (!waiting_.empty() && options_->batch_wait_ms > 0) {
    const std::chrono::duration<double, std::milli> patience(options_->batch_wait_ms);
    changed_.wait_until(
        lock, waiting_.front().queued + std::chrono::ceil<Clock::duration>(patience),
        [&] { return std::ssize(waiting_) >= options_->batch_size || last_start_; });
  }
  std::vector<Job> jobs;
  for (auto job = waiting_.begin();
       job != waiting_.end() && std::ssize(jobs) < options_->batch_size;) {
    if (jobs.empty() || fit_together(*jobs.front().query, *job->query)) {
      jobs.push_back(std::move(*job));
      job = waiting_.erase(job);
    } else {
      ++job;
    }
  }
  return jobs;
}

void Scheduler::compute(Policy& policy, const std::vector<Job>& jobs) {
  using Seconds = std::chrono::duration<double>;
  std::vector<const Query*> queries;
  queries.reserve(jobs.size());
  for (const Job& job : jobs) queries.push_back(job.query);
  const Clock::time_point start = Clock::now();
  std::vector<Prediction> predictions = predict_together(policy, queries);
  const double inference_s = Seconds(Clock::now() - start).count();
  metrics_->observe_batch(std::ssize(jobs), inference_s);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].done({.prediction = std::move(predictions[i]),
                  .queue_s = Seconds(start - jobs[i].queued).count(),
                  .inference_s = inference_s,
                  .batch_size = std::ssize(jobs)});
  }
}

bool Scheduler::is_past_grace() const {
  const std::scoped_lock lock(mutex_);
  return last_start_ && Clock::now() >= *last_start_;
}

}  // namespace sinew
