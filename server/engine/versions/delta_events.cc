#include "server/engine/versions/delta_events.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <thread>

#include "common/base/list_folder.h"
#include "common/formats/tensor_file.h"

namespace embag {
namespace {

// A file that is written in place gets its first write within this pause. It is then left to the
// polls, which wait for it to settle.
constexpr auto kEventPause = std::chrono::milliseconds(20);
// The exporter publishes by a hard link, which shows as a creation with no write after it.
constexpr uint32_t kEvents = IN_MOVED_TO | IN_CREATE | IN_MODIFY | IN_ONLYDIR;

}  // namespace

DeltaEvents::DeltaEvents()
    : inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)), wake_(eventfd(0, EFD_CLOEXEC)) {}

DeltaEvents::~DeltaEvents() {
  close(inotify_);
  close(wake_);
}

std::shared_ptr<DeltaEvents::Watch> DeltaEvents::Add(const std::filesystem::path& version) {
  auto watch = std::make_shared<Watch>();
  watch->deltas = version / "deltas";
  const std::lock_guard lock(mutex_);
  watch->version_descriptor = inotify_add_watch(inotify_, version.c_str(), kEvents);
  watch->deltas_descriptor = inotify_add_watch(inotify_, watch->deltas.c_str(), kEvents);
  return watches_.emplace_back(std::move(watch));
}

bool DeltaEvents::Wait(std::chrono::steady_clock::time_point deadline,
                       const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(wake_, 1); });
  DropUnusedWatches();
  while (!stop.stop_requested()) {
    const auto left = deadline - std::chrono::steady_clock::now();
    if (left <= left.zero()) break;
    if (ReadEvents() && left > kEventPause) {
      std::this_thread::sleep_for(kEventPause);
      if (ReadEvents()) return true;
      continue;
    }
    std::array<pollfd, 2> either = {{{inotify_, POLLIN}, {wake_, POLLIN}}};
    poll(either.data(), either.size(),
         static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()));
  }
  return false;
}

bool DeltaEvents::ReadEvents() {
  alignas(inotify_event) std::array<char, 1 << 16> buffer;  // NOLINT(*-member-init)
  const ssize_t bytes = read(inotify_, buffer.data(), buffer.size());
  const std::lock_guard lock(mutex_);
  for (ssize_t at = 0; at < bytes;) {
    const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
    at += static_cast<ssize_t>(sizeof event + event.len);
    const std::string name = event.len == 0 ? "" : event.name;
    if (name != "deltas" && (IsHidden(name) || !HasTensorFileExtension(name))) continue;
    for (const std::shared_ptr<Watch>& watch : watches_) {
      if (name != "deltas") {
        if (event.wd == watch->deltas_descriptor) watch->has_arrival = event.mask != IN_MODIFY;
      } else if (event.wd == watch->version_descriptor) {
        watch->deltas_descriptor = inotify_add_watch(inotify_, watch->deltas.c_str(), kEvents);
        watch->has_arrival = true;  // The first file may be there by now.
      }
    }
  }
  return std::ranges::any_of(watches_, [](const auto& watch) { return watch->has_arrival.load(); });
}

// Two watches of one folder share a descriptor.
void DeltaEvents::DropUnusedWatches() {
  const std::lock_guard lock(mutex_);
  std::set<int> unused;
  std::erase_if(watches_, [&](const std::shared_ptr<Watch>& watch) {
    if (watch.use_count() > 1) return false;
    unused.insert({watch->version_descriptor, watch->deltas_descriptor});
    return true;
  });
  for (const std::shared_ptr<Watch>& watch : watches_) {
    unused.erase(watch->version_descriptor);
    unused.erase(watch->deltas_descriptor);
  }
  for (const int descriptor : unused) inotify_rm_watch(inotify_, descriptor);
}

}  // namespace embag
