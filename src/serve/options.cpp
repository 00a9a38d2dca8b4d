#include "serve/options.h"

namespace sinew {

void ServerOptions::describe(Options& options) {
  options.add("host", host, "the address to listen on; 0.0.0.0 lets other machines in");
  options.add("port", port, "0 takes any free one").at_least(0).at_most(65535);
  options.add("allowed_origins", allowed_origins,
              "web pages that may connect, such as [\"http://localhost:3000\"]");
  options.add("allowed_hosts", allowed_hosts,
              "names other than localhost by which a proxy or a tunnel reaches this server");
  options.add("default_prompt", default_prompt, "the instruction of requests that have none");
  options.add("seed", seed, "decides the noise of requests that have no `seed`");
  options.add("batch_size", batch_size, "the most requests computed at once").at_least(1);
  options.add("batch_wait_ms", batch_wait_ms, "how long a request waits for others to join it")
      .at_least(0)
      .at_most(1000);
  options.add("max_connections", max_connections, "more clients than this are refused").at_least(1);
  options.add("max_queue", max_queue, "more waiting requests than this are refused").at_least(1);
  options.add("max_request_mb", max_request_mb, "a larger request is refused")
      .at_least(1)
      .at_most(2047);
  options.add("timeout_s", timeout_s, "a client that shows no sign of life for so long is dropped")
      .at_least(0.1)
      .at_most(1e6);
}

}  // namespace sinew
