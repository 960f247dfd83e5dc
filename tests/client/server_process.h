#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

namespace embag::client {

// The real server, on a unix socket. It is started, but not yet serving.
class ServerProcess {
 public:
  ServerProcess(const std::string& socket_path, std::vector<std::string> arguments,
                const std::string& log_file = "")
      : address_("unix:" + socket_path) {
    arguments.insert(arguments.begin(), {EMBAG_SERVER, "--listen=" + address_,
                                         "--metrics-listen=none", "--device=cpu"});
    std::vector<char*> argv(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
    pid_ = fork();
    if (pid_ < 0) std::abort();
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!log_file.empty()) dup2(creat(log_file.c_str(), 0600), STDOUT_FILENO);
    execv(EMBAG_SERVER, argv.data());
    _exit(1);
  }

  ~ServerProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;

  const std::string& address() const { return address_; }

  void Freeze() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

  void Thaw() const { kill(pid_, SIGCONT); }

 private:
  std::string address_;
  pid_t pid_;
};

}  // namespace embag::client
