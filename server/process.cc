#include "server/process.h"

#include <malloc.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <latch>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "google/protobuf/stubs/logging.h"
#include "spdlog/spdlog.h"

namespace embag {

void ConfigureProcess() {
  // By default glibc maps a large reply afresh and unmaps it once sent, and those page faults cost
  // more than the lookup. 32 MiB is the highest threshold that it takes.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  // Debian's abseil tracks the order of gRPC's locks even in a release build.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Else it logs a line for each request that has a name which is not UTF-8.
  google::protobuf::SetLogHandler(nullptr);
  // By default CUDA loads each kernel, and allocates for it, during the first call that needs it.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);
  // A log reader that goes away must not take the server with it.
  std::signal(SIGPIPE, SIG_IGN);
  // A limit on the size of files is to fail an update, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
}

void ShareFreedMemory(int working_threads) { mallopt(M_ARENA_MAX, working_threads + 2); }

std::stop_source StopOnSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // Threads that start later inherit this.
  std::stop_source stop;
  std::thread([signals, stop] {
    int received = 0;
    sigwait(&signals, &received);
    stop.request_stop();
  }).detach();
  return stop;
}

void WaitUntilStopped(const std::stop_token& stop) {
  std::latch stopped(1);
  const std::stop_callback on_stop(stop, [&] { stopped.count_down(); });
  stopped.wait();
}

void ExitNow(int status) {
  std::fflush(nullptr);
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::quick_exit(status);
}

}  // namespace embag
