#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "support.h"

namespace {

int assertions = 0;

struct Listener : doctest::IReporter {
  explicit Listener(const doctest::ContextOptions&) {}
  void test_case_start(const doctest::TestCaseData&) override { vt::manual_seed(0); }
  void test_run_end(const doctest::TestRunStats& stats) override { assertions = stats.numAsserts; }

  void report_query(const doctest::QueryData&) override { assertions = 1; }
  void test_run_start() override {}
  void test_case_reenter(const doctest::TestCaseData&) override {}
  void test_case_end(const doctest::CurrentTestCaseStats&) override {}
  void test_case_exception(const doctest::TestCaseException&) override {}
  void subcase_start(const doctest::SubcaseSignature&) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData&) override {}
  void log_message(const doctest::MessageData&) override {}
  void test_case_skipped(const doctest::TestCaseData&) override {}
};

}  // namespace

DOCTEST_REGISTER_LISTENER("vistape", 1, Listener);

int main(int argc, char** argv) {
  if (switched_on("VISTAPE_REQUIRE_GPU") && vt::cuda_device_count() == 0) {
    std::cerr << "VISTAPE_REQUIRE_GPU is set, but " << vt::why_no_cuda() << '\n';
    return 1;
  }
  vt::memory_options() = {.poison = true,
                          .exact = kSanitized || switched_on("VISTAPE_EXACT_MEMORY")};
  vt::mode().precision = vt::Precision::f32;
  const int status = doctest::Context(argc, argv).run();
  constexpr int kSkipped = 77;
  return status == 0 && assertions == 0 ? kSkipped : status;
}
