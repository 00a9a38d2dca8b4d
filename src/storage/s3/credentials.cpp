#include "storage/s3/credentials.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/secrets.h"
#include "base/text.h"
#include "base/variables.h"

namespace sinew::s3 {
namespace {

using Clock = std::chrono::system_clock;
constexpr Clock::duration kShortestUse = std::chrono::seconds(1);
constexpr Clock::duration kLongestUse = std::chrono::minutes(15);

struct KeyVariables {
  const char* access;
  const char* secret;
  const char* token;
};

std::vector<KeyVariables> variables_for(const Endpoint& endpoint) {
  const KeyVariables of_aws{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
  if (endpoint.is_aws()) return {of_aws};
  std::vector<KeyVariables> names{
      {"OBS_ACCESS_KEY_ID", "OBS_SECRET_ACCESS_KEY", "OBS_SECURITY_TOKEN"},
      {"HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK", "HUAWEICLOUD_SDK_SECURITY_TOKEN"}};
  // As ModelArts's jobs name them for MoXing. Elsewhere these could mean anything.
  if (endpoint.is_obs) names.push_back({"ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SECURITY_TOKEN"});
  names.insert(endpoint.is_obs ? names.end() : names.begin(), of_aws);
  return names;
}

/// A secret that is mounted from a file often ends in a newline.
std::string trimmed_variable(const char* name) { return std::string(trim(first_variable({name}))); }

}  // namespace

Keys keys_in_variables(const Endpoint& endpoint) {
  for (const KeyVariables& names : variables_for(endpoint)) {
    Keys keys{.access = trimmed_variable(names.access),
              .secret = trimmed_variable(names.secret),
              .token = trimmed_variable(names.token),
              .source = names.access};
    if (keys.access.empty() != keys.secret.empty()) {
      throw StoreError(StoreFault::kCredentials,
                       fmt::format("The credentials are incomplete: only one of {} and {} is set.",
                                   names.access, names.secret));
    }
    if (!keys.access.empty()) return keys;
  }
  return {};
}

Credentials::Credentials(Endpoint endpoint, std::string profile)
    : endpoint_(std::move(endpoint)), profile_(std::move(profile)) {}

Keys Credentials::current() {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() >= renewal_) renew();
  return keys_;
}

bool Credentials::replace(const Keys& refused) {
  const auto differ = [&] {
    return keys_.access != refused.access || keys_.secret != refused.secret ||
           keys_.token != refused.token;
  };
  const std::scoped_lock lock(mutex_);
  if (!differ()) renew();
  return differ();
}

void Credentials::renew() {
  Keys found = profile_.empty() ? keys_in_variables(endpoint_) : Keys();
  if (found.access.empty()) {
    found = find_in_aws_chain(
        {.profile = profile_,
         .asks_instance = !endpoint_.is_obs && !variable_is_on({"AWS_EC2_METADATA_DISABLED"})});
  }
  for (const std::string& secret : {found.access, found.secret, found.token}) {
    register_secret(secret);
  }
  // A source that is away for a moment must not end the use of keys that may still be good.
  if (!found.access.empty()) keys_ = std::move(found);
  const Clock::time_point now = Clock::now();
  renewal_ = now + std::clamp((keys_.expiry - now) / 2, kShortestUse, kLongestUse);
}

}  // namespace sinew::s3
