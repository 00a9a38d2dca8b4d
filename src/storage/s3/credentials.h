#pragma once

#include <mutex>
#include <string>

#include "storage/s3/endpoint.h"
#include "storage/s3/sdk.h"

namespace sinew::s3 {

/// The keys in the environment's variables, if there are any for this server. OBS's own come first
/// for OBS, and are never used for AWS.
Keys keys_in_variables(const Endpoint& endpoint);

/// A bucket's keys: those of a named profile, or else of the variables, or else of the AWS chain.
/// All of them are registered as secrets. Thread-safe.
class Credentials {
 public:
  Credentials(Endpoint endpoint, std::string profile);

  /// They are looked for again half way to their expiry, and at least every quarter of an hour.
  Keys current();
  /// Looks again because the server has refused these. Returns whether there are others now.
  bool replace(const Keys& refused);

 private:
  void renew();

  Endpoint endpoint_;
  std::string profile_;
  std::mutex mutex_;
  Keys keys_;
  std::chrono::system_clock::time_point renewal_;
};

}  // namespace sinew::s3
