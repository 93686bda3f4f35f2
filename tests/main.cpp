#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "support.h"

namespace {

std::string reason_to_skip;
bool nothing_ran = false;

// doctest can only skip a case before it starts, and would count one that gives up as passed.
struct Reporter : doctest::ConsoleReporter {
  using ConsoleReporter::ConsoleReporter;
  unsigned skipped = 0;

  void test_case_start(const doctest::TestCaseData& test) override {
    ConsoleReporter::test_case_start(test);
    reason_to_skip.clear();
    vt::manual_seed(0);
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    ConsoleReporter::test_case_end(stats);
    if (reason_to_skip.empty() || stats.failure_flags != 0) return;
    ++skipped;
    s << "skipped: " << tc->m_name << " (" << reason_to_skip << ")\n";
  }
  void test_run_end(const doctest::TestRunStats& all) override {
    doctest::TestRunStats stats = all;
    stats.numTestCases = all.numTestCasesPassingFilters;  // Without those of other suites.
    stats.numTestCasesPassingFilters -= skipped;
    ConsoleReporter::test_run_end(stats);
    nothing_ran = stats.numTestCasesPassingFilters == 0 || stats.numAsserts == 0;
  }
};

}  // namespace

DOCTEST_REGISTER_REPORTER("vistape", 1, Reporter);

void skip(const std::string& reason) { reason_to_skip = reason; }

int main(int argc, char** argv) {
  if (switched_on("VISTAPE_REQUIRE_GPU") && vt::cuda_device_count() == 0) {
    std::cerr << "VISTAPE_REQUIRE_GPU is set, but " << vt::why_no_cuda() << '\n';
    return 1;
  }
  vt::memory_options() = {.poison = true,
                          .exact = kSanitized || switched_on("VISTAPE_EXACT_MEMORY")};
  vt::mode().precision = vt::Precision::f32;
  doctest::Context tests(argc, argv);
  tests.addFilter("reporters", "vistape");
  const int status = tests.run();
  constexpr int kSkipped = 77;
  return status == 0 && nothing_ran ? kSkipped : status;
}
