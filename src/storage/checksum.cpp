#include "storage/checksum.h"

#include <openssl/evp.h>

#include <array>
#include <span>

#include "base/error.h"

namespace sinew {

Checksum::Checksum(Kind kind) : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  auto* context = static_cast<EVP_MD_CTX*>(state_.get());
  const EVP_MD* algorithm = kind == Kind::kSha1 ? EVP_sha1() : EVP_sha256();
  if (kind == Kind::kMd5) algorithm = EVP_md5();
  if (context == nullptr || EVP_DigestInit_ex(context, algorithm, nullptr) != 1) {
    fail("OpenSSL refuses to compute {}, which downloads are checked with. See its openssl.cnf.",
         EVP_MD_get0_name(algorithm));
  }
}

void Checksum::add(std::string_view bytes) {
  EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(state_.get()), bytes.data(), bytes.size());
}

std::string Checksum::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  EVP_DigestFinal_ex(static_cast<EVP_MD_CTX*>(state_.get()), hash.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(hash).first(size), ""));
}

}  // namespace sinew
