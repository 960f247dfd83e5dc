#include "server/process.h"

#include <sys/resource.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <latch>
#include <new>
#include <system_error>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "google/protobuf/stubs/common.h"
#include "server/telemetry/log.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif

namespace embag {
namespace {

// Describes an uncaught exception that means a lack of memory or threads. Null for any other.
const char* ShortageOf(const std::exception_ptr& thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    return "out of memory; raise `ulimit -v` or the container's limit";
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) return nullptr;
    return "cannot start a thread; lower --threads, or raise `ulimit -v`, `ulimit -u` or the "
           "container's limit on processes";
  } catch (...) {
    return nullptr;
  }
  return nullptr;
}

void ExitOnShortage() {
  static const std::terminate_handler otherwise = std::set_terminate([] {
    const char* shortage = ShortageOf(std::current_exception());
    if (shortage == nullptr) return otherwise();
    std::fprintf(stderr, "embag-server: %s\n", shortage);
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

// Most shells and service managers start with a soft limit of 1,024, and a far higher hard one.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void ConfigureProcess() {
  ExitOnShortage();
  RaiseDescriptorLimit();
  // Debian's abseil tracks the order of gRPC's locks even in a release build.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#if GOOGLE_PROTOBUF_VERSION < 4022000  // Later releases share gRPC's log.
  // Else it logs a line for each reflection request that has a name which is not UTF-8.
  google::protobuf::SetLogHandler(nullptr);
#endif
  // By default CUDA loads each kernel, and allocates for it, during the first call that needs it.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);
  // A log reader that goes away must not take the server with it.
  std::signal(SIGPIPE, SIG_IGN);
  // Exceeding a file size limit should fail the update, as a full disk does, and not kill the
  // server.
  std::signal(SIGXFSZ, SIG_IGN);
}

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
  FlushLog();
  std::fflush(nullptr);
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::quick_exit(status);
}

}  // namespace embag
