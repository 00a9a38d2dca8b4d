#include "storage/s3/sdk.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/auth/SSOCredentialsProvider.h>
#include <aws/core/client/ClientConfiguration.h>
#include <aws/core/config/ConfigAndCredentialsCacheManager.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/xml/XmlSerializer.h>
#include <aws/crt/auth/Credentials.h>
#include <aws/crt/auth/Sigv4Signing.h>
#include <aws/crt/http/HttpRequestResponse.h>
#include <aws/identity-management/auth/STSProfileCredentialsProvider.h>

#include <limits>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace sinew::s3 {
namespace {

/// It is never shut down: a mirror may use it until the process ends. Arrow would start it only for
/// its own S3 file system, which Sinew does not use.
void start_sdk() {
  static std::once_flag once;
  std::call_once(once, [] {
    Aws::SDKOptions options;
    options.httpOptions.installSigPipeHandler = false;
    Aws::InitAPI(options);
  });
}

/// The name that applies, with the files read anew.
std::string load_profiles(const std::string& name) {
  start_sdk();
  Aws::Config::ReloadCachedConfigFile();
  Aws::Config::ReloadCachedCredentialsFile();
  return name.empty() ? Aws::Auth::GetConfigProfileName() : name;
}

Aws::Auth::AWSCredentials ask_profile(const std::string& name) {
  auto found = Aws::Auth::ProfileConfigFileAWSCredentialsProvider(name.c_str()).GetAWSCredentials();
  if (found.IsEmpty()) found = Aws::Config::GetCachedConfigProfile(name).GetCredentials();
  if (found.IsEmpty()) found = Aws::Auth::ProcessCredentialsProvider(name).GetAWSCredentials();
  if (found.IsEmpty()) found = Aws::Auth::SSOCredentialsProvider(name).GetAWSCredentials();
  return found;
}

Aws::Auth::AWSCredentials ask_default_chain(bool asks_instance) {
  const Aws::Client::ClientConfiguration client({.shouldDisableIMDS = true});
  auto settings = client.ResolveCredentialProviderConfig();
  settings.imdsConfig.disableImds = !asks_instance;
  return Aws::Auth::DefaultAWSCredentialsProviderChain(settings).GetAWSCredentials();
}

Aws::Crt::ByteCursor cursor(const std::string& text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

std::string text_at(const Aws::Crt::ByteCursor& bytes) {
  return {bytes.ptr, bytes.ptr + bytes.len};
}

/// The parser limits the depth.
XmlElement to_element(const Aws::Utils::Xml::XmlNode& node) {
  XmlElement element{.name = node.GetName()};
  for (auto child = node.FirstChild(); !child.IsNull(); child = child.NextNode()) {
    element.children.push_back(to_element(child));
  }
  if (element.children.empty())
    element.text = Aws::Utils::Xml::DecodeEscapedXmlText(node.GetText());
  return element;
}

}  // namespace

Profile read_profile(const std::string& name) {
  const std::string chosen = load_profiles(name);
  if (chosen != "default" && !Aws::Config::HasCachedConfigProfile(chosen) &&
      !Aws::Config::HasCachedCredentialsProfile(chosen)) {
    fail_usage("There is no profile \"{}\" in {} or {}. Check --remote.profile and AWS_PROFILE.",
               chosen, Aws::Auth::GetConfigProfileFilename(),
               Aws::Auth::ProfileConfigFileAWSCredentialsProvider::GetCredentialsProfileFilename());
  }
  const Aws::Config::Profile profile = Aws::Config::GetCachedConfigProfile(chosen);
  const std::string for_s3 = profile.GetServices().GetEndpoints()["S3"];
  return {.endpoint = for_s3.empty() ? profile.GetValue("endpoint_url") : for_s3,
          .region = profile.GetRegion(),
          .addressing = profile.GetValue("addressing_style"),
          .ca_bundle = profile.GetValue("ca_bundle")};
}

Keys find_in_aws_chain(const KeySearch& search) {
  const std::string name = load_profiles(search.profile);
  // The SDK's default chain passes over a role that another profile's keys assume.
  const bool has_role = !Aws::Config::GetCachedConfigProfile(name).GetSourceProfile().empty();
  auto found = has_role ? Aws::Auth::STSProfileCredentialsProvider(name).GetAWSCredentials()
                        : ask_profile(name);
  std::string source = fmt::format("the profile \"{}\"", name);
  if (found.IsEmpty() && search.profile.empty() && !has_role) {
    found = ask_default_chain(search.asks_instance);
    source = "this machine's role";
  }
  return {.access = found.GetAWSAccessKeyId(),
          .secret = found.GetAWSSecretKey(),
          .token = found.GetSessionToken(),
          .source = source,
          .expiry = found.GetExpiration().UnderlyingTimestamp()};
}

void sign(HttpMessage& message, const std::string& target, const std::string& body_sha256,
          const Keys& keys, const std::string& region) {
  namespace auth = Aws::Crt::Auth;
  start_sdk();
  const auto request = std::make_shared<Aws::Crt::Http::HttpRequest>();
  request->SetMethod(cursor(message.method));
  request->SetPath(cursor(target));
  for (const auto& [name, value] : message.headers) {
    request->AddHeader({.name = cursor(name), .value = cursor(value)});
  }
  auth::AwsSigningConfig config;
  config.SetService("s3");
  config.SetRegion({region.begin(), region.end()});
  config.SetUseDoubleUriEncode(false);
  config.SetShouldNormalizeUriPath(false);
  config.SetSignedBodyValue({body_sha256.begin(), body_sha256.end()});
  config.SetSignedBodyHeader(auth::SignedBodyHeaderType::XAmzContentSha256);
  config.SetCredentials(std::make_shared<auth::Credentials>(
      cursor(keys.access), cursor(keys.secret), cursor(keys.token),
      std::numeric_limits<std::uint64_t>::max()));
  // With the credentials at hand, the signer is done before it returns.
  bool is_signed = false;
  auth::Sigv4HttpRequestSigner().SignRequest(
      request, config, [&](const auto&, int error) { is_signed = error == 0; });
  if (!is_signed) fail("The credentials from {} cannot sign a request. Check them.", keys.source);
  for (std::size_t i = 0; i < request->GetHeaderCount(); ++i) {
    const auto header = request->GetHeader(i);
    message.headers[lower_case(text_at(header->name))] = text_at(header->value);
  }
}

std::string hex_to_base64(const std::string& hex) {
  return Aws::Utils::HashingUtils::Base64Encode(Aws::Utils::HashingUtils::HexDecode(hex));
}

XmlElement parse_xml(std::string_view text) {
  start_sdk();
  const auto document = Aws::Utils::Xml::XmlDocument::CreateFromXmlString(std::string(trim(text)));
  if (!document.WasParseSuccessful() || document.GetRootElement().IsNull()) return {};
  return to_element(document.GetRootElement());
}

}  // namespace sinew::s3
