sinew_library(storage
  SOURCES cached_repository.cpp environment.cpp hub.cpp hub_cache.cpp hub_client.cpp
          hub_download.cpp hub_repository.cpp locate.cpp wheel.cpp
  USES base formats)

if(SINEW_WITH_CURL)
  find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
  find_library(CURL_LIBRARY curl REQUIRED)
  find_path(CRYPTO_INCLUDE_DIR openssl/evp.h REQUIRED)
  find_library(CRYPTO_LIBRARY crypto REQUIRED)
  target_sources(sinew_storage PRIVATE checksum.cpp http.cpp)
  target_include_directories(sinew_storage SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${CRYPTO_INCLUDE_DIR})
  target_link_libraries(sinew_storage PRIVATE ${CURL_LIBRARY} ${CRYPTO_LIBRARY})
else()
  target_sources(sinew_storage PRIVATE no_curl.cpp)
endif()
