#include "support/s3.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/variables.h"
#include "storage/mock_hub.h"
#include "storage/s3/client.h"
#include "support/support.h"

namespace sinew::test {
namespace {

constexpr const char* kServerName = "obs.localhost";

fs::path minio_program() {
  const std::string named = first_variable({"SINEW_S3_ENV"});
  const fs::path environment = named.empty() ? fixture("../../build/s3-env") : fs::path(named);
  if (!fs::exists(environment / "bin/minio")) {
    fail("{} has no bin/minio. `./run test` installs it; or name another with SINEW_S3_ENV.",
         environment);
  }
  return environment / "bin/minio";
}

std::vector<char*> as_arguments(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

/// MinIO, without its console, its look for updates and its calls home.
class S3Server {
 public:
  S3Server() : placeholder_(bind_loopback(0)), port_(port_of(placeholder_)) {
    std::vector<std::string> words{minio_program(), "server", "--quiet",
                                   fmt::format("--address=127.0.0.1:{}", port_), folder_ / "data"};
    std::vector<std::string> variables{
        fmt::format("HOME={}", folder_.path()),
        fmt::format("MINIO_ROOT_USER={}", TestBucket::kAccessKey),
        fmt::format("MINIO_ROOT_PASSWORD={}", TestBucket::kSecretKey),
        fmt::format("MINIO_DOMAIN={}", kServerName),
        "MINIO_SITE_REGION=us-east-1",
        "MINIO_BROWSER=off",
        "MINIO_UPDATE=off",
        "MINIO_CALLHOME_ENABLE=off",
        "MINIO_CI_CD=1",
        "MINIO_API_ODIRECT=off",
        "AWS_EC2_METADATA_DISABLED=true"};
    const std::vector<char*> arguments = as_arguments(words);
    const std::vector<char*> environment = as_arguments(variables);
    const fs::path log = folder_ / "log";
    pid_ = fork();
    if (pid_ < 0) fail("Cannot start {}.", words.front());
    if (pid_ > 0) return;
    // It must not outlive a test that crashes.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int output = open(log.c_str(), O_WRONLY | O_CREAT, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execve(arguments.front(), arguments.data(), environment.data());
    _exit(1);
  }
  ~S3Server() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    ::close(placeholder_);
  }
  S3Server(const S3Server&) = delete;
  S3Server& operator=(const S3Server&) = delete;

  [[nodiscard]] int port() const { return port_; }

 private:
  TemporaryFolder folder_;
  int placeholder_;
  int port_;
  pid_t pid_ = 0;
};

int server_port() {
  static const S3Server server;
  return server.port();
}

std::string new_bucket_name() {
  static int count = 0;
  return fmt::format("bucket-{}", ++count);
}

}  // namespace

struct TestBucket::State {
  std::string name = new_bucket_name();
  TemporaryFolder home;
  ScopedVariables variables;
  FaultProxy proxy{server_port()};
  std::unique_ptr<ObjectStore> store;
};

TestBucket::TestBucket() : state_(std::make_unique<State>()) {
  ScopedVariables& variables = state_->variables;
  for (const char* name : {"AWS_SESSION_TOKEN",
                           "AWS_PROFILE",
                           "AWS_DEFAULT_PROFILE",
                           "AWS_REGION",
                           "AWS_DEFAULT_REGION",
                           "AWS_ENDPOINT_URL_S3",
                           "AWS_WEB_IDENTITY_TOKEN_FILE",
                           "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                           "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                           "S3_ENDPOINT",
                           "S3_REGION",
                           "S3_USE_HTTPS",
                           "S3_VERIFY_SSL",
                           "OBS_ACCESS_KEY_ID",
                           "OBS_SECRET_ACCESS_KEY",
                           "HUAWEICLOUD_SDK_AK",
                           "HUAWEICLOUD_SDK_SK",
                           "ACCESS_KEY_ID",
                           "SECRET_ACCESS_KEY",
                           "http_proxy",
                           "HTTP_PROXY",
                           "https_proxy",
                           "HTTPS_PROXY",
                           "all_proxy",
                           "ALL_PROXY"}) {
    variables.set(name, "");
  }
  variables.set("AWS_EC2_METADATA_DISABLED", "true");
  variables.set("AWS_ENDPOINT_URL", endpoint());
  variables.set("AWS_ACCESS_KEY_ID", kAccessKey);
  variables.set("AWS_SECRET_ACCESS_KEY", kSecretKey);
  variables.set("AWS_CONFIG_FILE", state_->home / "config");
  variables.set("AWS_SHARED_CREDENTIALS_FILE", state_->home / "credentials");
  variables.set("XDG_CACHE_HOME", state_->home / "cache");
  store_options() = {};

  const ObjectUrl bucket{"s3", name()};
  const StoreOptions direct{.endpoint = fmt::format("http://127.0.0.1:{}", server_port()),
                            .retry_s = 60};
  s3::Client(bucket, direct).send({{"PUT"}}, {});
  state_->store = std::make_unique<ObjectStore>(bucket, direct);
  // Now, so that it has its credentials before a test changes the variables.
  state_->store->check("", StoreAccess::kRead);
}

TestBucket::~TestBucket() { store_options() = {}; }

const std::string& TestBucket::name() const { return state_->name; }

std::string TestBucket::url(const std::string& key) const {
  return ObjectUrl{"s3", name(), key}.text();
}

std::string TestBucket::endpoint() const {
  return fmt::format("http://127.0.0.1:{}", state_->proxy.port());
}

std::string TestBucket::named_endpoint() const {
  return fmt::format("http://{}:{}", kServerName, state_->proxy.port());
}

const ObjectStore& TestBucket::store() const { return *state_->store; }

std::vector<std::string> TestBucket::keys(const std::string& prefix) const {
  std::vector<std::string> found;
  for (const ObjectInfo& object : store().list(prefix)) found.push_back(object.key);
  return found;
}

void TestBucket::set_faults(std::function<Fault(const ProxiedRequest&)> choose) {
  state_->proxy.set_faults(std::move(choose));
}

void TestBucket::set_away(bool away) { state_->proxy.set_away(away); }

std::vector<ProxiedRequest> TestBucket::requests() const { return state_->proxy.requests(); }

}  // namespace sinew::test
