#include "parallel/last_task.h"

#include <fcntl.h>
#include <unistd.h>

#include <mutex>
#include <utility>

namespace sinew {
namespace {

std::mutex last_task_mutex;
std::function<void()> last_task;

struct flock whole_file_lock(short type) {
  struct flock lock{};
  lock.l_type = type;
  return lock;
}

}  // namespace

LastTask::LastTask(std::function<void()> task) {
  const std::scoped_lock lock(last_task_mutex);
  last_task = std::move(task);
}

LastTask::~LastTask() {
  const std::scoped_lock lock(last_task_mutex);
  last_task = nullptr;
}

void LastTask::run(int report) {
  const std::scoped_lock lock(last_task_mutex);
  if (!last_task) return;
  // The system drops this lock when the process ends, however it does.
  struct flock busy = whole_file_lock(F_RDLCK);
  if (report >= 0) fcntl(report, F_SETLK, &busy);
  const unsigned alarm_s = alarm(0);
  last_task();
  alarm(alarm_s);
}

bool LastTask::is_running(int report) {
  struct flock probe = whole_file_lock(F_WRLCK);
  return fcntl(report, F_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

}  // namespace sinew
