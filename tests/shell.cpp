#include "shell.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

Shell::Shell() {
  for (const char* name : {"a \"1\".png", "a.png", "b.png"})
    write_image(folder / name, rand({3, 21, 30}));
}

int Shell::start(const std::string& arguments) const {
  const Path program = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "vistape";
  std::string words[] = {"sh", "-c",
                         text("cd ", folder / ".", " && ", prologue, " exec ", launcher, " ",
                              program, " ", arguments, " >out 2>err")};
  char* list[] = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  // Under nohup the program would inherit the order to ignore this.
  const auto before = std::signal(SIGHUP, SIG_DFL);
  pid_t process = 0;
  REQUIRE(posix_spawnp(&process, "sh", nullptr, nullptr, list, environ) == 0);
  std::signal(SIGHUP, before);
  return process;
}

Outcome Shell::finish(int process) const {
  int status = 0;
  waitpid(process, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder / "out"),
          read_file(folder / "err")};
}

Outcome Shell::run(const std::string& arguments) const { return finish(start(arguments)); }

std::string Shell::succeeds(const std::string& arguments) const {
  const Outcome outcome = run(arguments);
  CHECK_MESSAGE(outcome.status == 0, arguments, ": ", outcome.err);
  return outcome.out;
}

void Shell::fails(const std::string& arguments, std::string_view cause) const {
  const Outcome outcome = run(arguments);
  CHECK_MESSAGE((outcome.status > 0 && has(outcome.err, cause)), arguments, ": ", outcome.err);
}

Outcome Shell::interrupt(const std::string& arguments, int signal, const std::string& file,
                         const std::string& text) const {
  std::filesystem::remove(folder / "out");
  const int process = start(arguments);
  const auto is_time = [&] {
    return exists(folder / file) && (text.empty() || has(read_file(folder / file), text));
  };
  siginfo_t ended = {};
  while (!is_time() && ended.si_pid == 0) {
    usleep(500);
    waitid(P_PID, process, &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  kill(process, signal);
  return finish(process);
}
