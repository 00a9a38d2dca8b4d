#include "base/error.h"
#include "storage/s3/sdk.h"

namespace sinew::s3 {
namespace {

[[noreturn]] void fail_without_sdk() {
  fail(
      "This build cannot use buckets: it was configured with -DSINEW_WITH_S3=OFF. Build with that "
      "option on, or copy the files with another program.");
}

}  // namespace

Profile read_profile(const std::string&) { fail_without_sdk(); }
Keys find_in_aws_chain(const KeySearch&) { fail_without_sdk(); }
void sign(HttpMessage&, const std::string&, const std::string&, const Keys&, const std::string&) {
  fail_without_sdk();
}
std::string hex_to_base64(const std::string&) { fail_without_sdk(); }
XmlElement parse_xml(std::string_view) { fail_without_sdk(); }

}  // namespace sinew::s3
